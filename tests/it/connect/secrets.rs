//! A secret in the wrong place is not printed.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nkeys::KeyPair;

use super::keys::Operator;
use super::*;

/// What a command printed, whether or not it failed.
async fn printed(command: Redrive) -> String {
    let mut process = command.spawn();
    process.wait().await;
    process.stdout() + &process.stderr()
}

#[track_caller]
fn assert_no_part(secret: &str, output: &str) {
    let mut parts = secret.as_bytes().windows(secret.len().min(12)).map(String::from_utf8_lossy);
    assert!(!output.is_empty() && !parts.any(|part| output.contains(&*part)), "some of {secret} is in:\n{output}");
}

/// Every variable, the `_FILE` forms too.
async fn variables() -> Vec<String> {
    let table = Redrive::new(&["config"]).exits(0).await.stdout();
    let names = table.lines().skip(1).filter_map(|line| line.split(' ').next()).chain(["REDRIVE_CONFIG"]);
    let files = ["NATS_URL", "NATS_PASSWORD", "NATS_TOKEN", "NATS_JWT", "NATS_SEED", "REDRIVE_APP_TOKEN"];
    names.map(str::to_owned).chain(files.map(|name| format!("{name}_FILE"))).collect()
}

#[tokio::test]
async fn no_variable_shows_a_key_in_any_encoding() {
    let (operator, user) = (Operator::new(), KeyPair::new_user());
    let pem = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let variables = variables().await;
    for key in [user.seed().unwrap(), operator.user(&user, false), operator.creds(&user), pem] {
        let encoded = BASE64_STANDARD.encode(&key);
        let forms =
            [("", &*key), ("", &key[..key.len() - 3]), ("'", &key), ("", &encoded), ("data:;base64,", &encoded)];
        for (before, secret) in forms {
            for name in &variables {
                let config = Redrive::new(&["config", "--json"]).env(name, format!("{before}{secret}"));
                assert_no_part(secret, &printed(config).await);
            }
        }
    }
}

#[tokio::test]
async fn no_variable_repeats_a_password_that_it_refuses() {
    for name in variables().await {
        for value in [SECRET, "/etc/a.creds NATS_PASSWORD=s3cret", "nats://worker:s3cret"] {
            let mut config = Redrive::new(&["config"]).env(&name, value).spawn();
            config.wait().await;
            assert_no_secret(&config.stderr());
        }
    }
}

#[tokio::test]
async fn a_key_is_not_taken_for_a_name_or_a_host() {
    let seed = KeyPair::new_user().seed().unwrap();
    for name in ["REDRIVE_STREAM", "REDRIVE_JS_DOMAIN", "REDRIVE_INBOX_PREFIX", "NATS_URL"] {
        let config = Redrive::new(&["config"]).env(name, &seed).exits(2).await;
        assert_contains(&config.stderr(), &[name, "a key or a JWT", "NATS_NKEY"]);
    }
}

#[tokio::test]
async fn no_url_shows_its_password_and_no_user_its_token() {
    for url in [
        "nats://worker:s3cret:4222",
        "nats:/worker:s3cret@host",
        "nats//worker:s3cret@host",
        "nats://s3cret,x@host",
        "nats://worker:1,s3cret,x@host",
        "nats://worker:a@s3cret,x@host",
        "nats://worker:s3cret?x@host",
        "nats://worker:s3cret#x@host",
        "nats://worker:s3cret@a nats://b",
        "worker:s3cret@a,worker:s3cret@b",
        "host:4222?token=s3cret",
        "ws://a/?key=1,s3cret",
        "ws://a?key=s3cret,ws://b?key=s3cret",
    ] {
        assert_no_secret(&printed(Redrive::new(&["config"]).env("NATS_URL", url)).await);
    }
    Redrive::new(&["config"]).env("NATS_URL", "u:p@a,u:p@b,c,nats://v:q@d").exits(0).await;
    assert_no_secret(&printed(Redrive::new(&["config"]).env("NATS_USER", SECRET)).await);
}

#[tokio::test]
async fn a_mistyped_command_line_shows_the_flag_but_not_the_secret() {
    for args in [
        &["config", "--nats-pasword=s3cret"][..],
        &["config", "--nats-pasword", "s3cret"],
        &["config", "--nats-password s3cret"],
        &["config", "--nats-password:s3cret"],
        &["config", "--nats-passwordhush"],
        &["config", "--nats-password", "my", "s3cret"],
        &["config", "--nats-password=", "s3cret"],
        &["config", "--json=s3cret"],
        &["config", "--tls-first", "s3cret"],
        &["--nats-token", "my", "s3cret", "config"],
        &["dlq", "show", "NATS_PASSWORD=s3cret"],
        &["dlq", "show", "--s3cret"],
        &["dlq", "ls", "--since", "s3cret"],
        &["doctor", "--monitor-url", "https://admin:s3cret@host"],
        &["help", "s3cret"],
    ] {
        let output = Redrive::new(args).exits(2).await.stderr();
        assert!(!output.contains(SECRET) && !output.contains("hush"), "{output}");
    }
    for (args, typed) in [(&["config", "--nats-pasword=x"][..], "'--nats-pasword'"), (&["stats"], "'stats'")] {
        assert_contains(&Redrive::new(args).exits(2).await.stderr(), &[typed]);
    }
}

#[tokio::test]
async fn a_token_in_the_user_or_in_a_fragment_is_not_shown() {
    let quoted = format!("{SECRET:?}");
    let config = Redrive::new(&["config"]).env("NATS_USER", &quoted).env("NATS_URL", format!("ws://a/b#t={SECRET}"));
    let config = config.exits(0).await;
    assert_contains(&config.stderr(), &["NATS_USER", "quotes"]);
    assert_no_secret(&(config.stdout() + &config.stderr()));
}

#[tokio::test]
async fn values_that_only_look_like_slips_are_taken() {
    let config = Redrive::new(&["config"]).env("NATS_URL", format!("u:{SECRET}@a:4222,v:{SECRET}@b:4222"));
    let config = config.env("REDRIVE_JS_API_PREFIX", "$JS_shop.API").env("REDRIVE_INBOX_PREFIX", "$INBOX-billing.x");
    assert_no_secret(&config.exits(0).await.stdout());
}
