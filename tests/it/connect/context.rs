//! The `nats` CLI's contexts.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nkeys::KeyPair;
use tempfile::TempDir;

use super::keys::{Authority, Operator};
use super::*;

const NO_URL: (&str, &str) = ("NATS_URL", "");

/// A home folder in which the context `shop` is selected.
fn home_with(context: Value) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    write(&home, ".config/nats/context/shop.json", &context.to_string());
    write(&home, ".config/nats/context.txt", "shop");
    home
}

fn login(rig: &Rig, password: &str) -> Value {
    json!({"url": rig.server.url(), "user": "worker", "password": password, "token": "", "tls_first": false})
}

#[tokio::test]
async fn a_named_context_gives_the_server_the_login_and_the_ca() {
    let authority = Authority::new();
    let config = authority.block("") + "\nauthorization { user: worker, password: s3cret }";
    let rig = rig(&config, authority.login().user_and_password("worker".into(), SECRET.into())).await;
    let mut context = login(&rig, SECRET);
    context["ca"] = "~/ca.pem".into();
    let folder = home_with(json!({"url": rig.server.url()}));
    write(&folder, "ca.pem", &std::fs::read_to_string(&authority.ca).unwrap());
    let path = write(&folder, ".config/nats/context/billing.json", &context.to_string());
    let home = ("HOME", folder.path().to_str().unwrap());
    works(&rig, &[NO_URL, home, ("NATS_CONTEXT", "billing")]).await;
    works(&rig, &[NO_URL, home, ("NATS_CONTEXT", &path)]).await;
    fails(&rig, &[home, ("NATS_CONTEXT", "biling")], 2, &["NATS_CONTEXT", "nats/context", "nats context ls"]).await;
}

#[tokio::test]
async fn the_selected_context_is_followed_unless_a_url_is_set() {
    let rig = Rig::with_password(SECRET).await;
    let folder = home_with(login(&rig, SECRET));
    let home = ("HOME", folder.path().to_str().unwrap());
    works(&rig, &[NO_URL, home]).await;
    works(&rig, &[NO_URL, ("XDG_CONFIG_HOME", &format!("{}/.config", home.1))]).await;
    fails(&rig, &[home], 1, &["no credentials are set", "NATS_CONTEXT"]).await;
}

#[tokio::test]
async fn a_variable_overrides_one_field_of_a_context() {
    let rig = Rig::with_password(SECRET).await;
    let folder = home_with(login(&rig, "old-s3cret"));
    let home = ("HOME", folder.path().to_str().unwrap());
    fails(&rig, &[NO_URL, home], 1, &["Authorization Violation", "NATS_PASSWORD", "context shop"]).await;
    works(&rig, &[NO_URL, home, ("NATS_PASSWORD", SECRET)]).await;
}

/// With `text` in `~/secret` and in `$HELD`, the context logs in.
async fn follows(server: &Server, mut context: Value, text: &str) {
    context["url"] = server.url().into();
    let home = home_with(context);
    write(&home, "secret", &format!("{text}\n"));
    connects("", &[("HOME", home.path().to_str().unwrap()), ("HELD", text), ("NAME", "secret")]).await;
}

/// The ways to name `text` that every secret of a context has.
fn references(text: &str) -> Vec<String> {
    let data = format!("data:text/plain;base64,{}", BASE64_STANDARD.encode(text));
    vec!["file://~/secret".into(), "FILE://$HOME/${NAME}".into(), "env://HELD".into(), data]
}

#[tokio::test]
async fn a_password_or_a_token_may_be_in_a_file_a_variable_or_base64() {
    let by_password = Server::with_config("authorization { user: worker, password: s3cret }").await;
    let by_token = Server::with_config("authorization { token: s3cret }").await;
    for reference in references(SECRET) {
        follows(&by_password, json!({"User": "worker", "password": reference}), SECRET).await;
        follows(&by_token, json!({"token": reference}), SECRET).await;
    }
}

#[tokio::test]
async fn a_key_may_be_in_a_file_a_variable_or_base64() {
    let (operator, user) = (Operator::new(), KeyPair::new_user());
    let (creds, jwt, seed) = (operator.creds(&user), operator.user(&user, false), user.seed().unwrap());
    let by_jwt = Server::with_config(&operator.config(&[])).await;
    let by_nkey = Server::with_config(&format!("authorization {{ users: [{{ nkey: {} }}] }}", user.public_key())).await;
    for (server, field, text, others) in [
        (&by_jwt, "creds", &creds, json!({})),
        (&by_nkey, "nkey", &seed, json!({})),
        (&by_jwt, "user_jwt", &jwt, json!({"user_seed": seed})),
        (&by_jwt, "user_seed", &seed, json!({"user_jwt": jwt})),
    ] {
        for reference in references(text).into_iter().chain(["~/secret".into(), "$HOME/$NAME".into()]) {
            let mut context = others.clone();
            context[field] = reference.into();
            follows(server, context, text).await;
        }
    }
}

#[tokio::test]
async fn the_paths_of_certificates_are_expanded() {
    let authority = Authority::new();
    let (server, (cert, key)) =
        (Server::with_config(&authority.block("verify: true")).await, authority.issue("worker"));
    let context = json!({"ca": "$HOME/secret", "cert": format!("file://{cert}"), "key": format!("${{UNSET}}{key}")});
    follows(&server, context, &std::fs::read_to_string(&authority.ca).unwrap()).await;
}

#[tokio::test]
async fn the_login_that_wins_is_the_one_that_wins_in_the_cli() {
    let (operator, user) = (Operator::new(), KeyPair::new_user());
    let stranger = KeyPair::new_user().seed().unwrap();
    let users = format!("[{{ user: worker, password: s3cret }}, {{ nkey: {} }}]", user.public_key());
    let server = Server::with_config(&format!("authorization {{ users: {users} }}")).await;
    follows(&server, json!({"user": "worker", "password": SECRET, "creds": "/gone", "nkey": stranger}), "").await;
    follows(&server, json!({"nkey": "~/secret", "user_jwt": "env://UNSET"}), &user.seed().unwrap()).await;
    let folder = home_with(json!({"url": server.url(), "nkey": stranger}));
    let home = ("HOME", folder.path().to_str().unwrap());
    connects("", &[home, ("NATS_USER", "worker"), ("NATS_PASSWORD", SECRET), ("NATS_JWT", "env://UNSET")]).await;

    let server = Server::with_config(&operator.config(&[])).await;
    let context = json!({"creds": "~/secret", "nkey": "/gone", "user_jwt": "env://UNSET"});
    follows(&server, context, &operator.creds(&user)).await;
}

#[tokio::test]
async fn what_cannot_be_followed_is_refused_by_name() {
    let rig = Rig::new().await;
    for (field, value, parts) in [
        ("nsc", json!("nsc://shop/shop/worker"), ["uses nsc", "NATS_CREDS"]),
        ("socks_proxy", json!("socks5://a:s3cret@127.0.0.1:1"), ["uses socks_proxy", "needs no proxy"]),
        ("windows_cert_store", json!("user"), ["uses windows_cert_store", "NATS_CERT"]),
        ("jetstream_event_prefix", json!("shop.EVENT"), ["uses jetstream_event_prefix", "$JS.EVENT"]),
        ("creds", json!("nsc://shop/shop/worker"), ["creds in context shop", "cannot look up nsc://"]),
        ("token", json!("op://vault/nats/token"), ["token in context shop", "cannot look up op://"]),
        ("token", json!("env://UNSET"), ["UNSET", "not set"]),
        ("token", json!("file:///etc/gone"), ["token in context shop", "cannot read"]),
        ("token", json!(1234), ["token is not text", "quotes"]),
        ("nkey", json!("data:;base64,s3cret!"), ["nkey in context shop", "not text in base64"]),
        ("ca", json!("env://HOME"), ["ca in context shop", "give a file's path"]),
    ] {
        let folder = home_with(json!({"url": rig.server.url(), "password": SECRET, field: value}));
        fails(&rig, &[NO_URL, ("HOME", folder.path().to_str().unwrap())], 2, &parts).await;
    }
    fails(&rig, &[("NATS_SOCKS_PROXY", "socks5://a:s3cret@127.0.0.1:1")], 2, &["NATS_SOCKS_PROXY", "unset it"]).await;
}
