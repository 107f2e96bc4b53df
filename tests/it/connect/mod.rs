//! Every way to reach NATS, each against a server that is set up that way, and its likeliest mistakes.

mod certificates;
mod context;
mod credentials;
pub mod keys;
mod leaf;
mod limits;
mod raw_link;
mod refusals;
mod secrets;
mod strays;
mod topology;
mod transport;

use std::path::Path;

use async_nats::ConnectOptions;

use crate::support::*;

/// Is in every password and token, right or wrong.
const SECRET: &str = "s3cret";

/// Variables on top of the rig's. An empty `NATS_URL` unsets it.
type Settings<'a> = &'a [(&'a str, &'a str)];

/// The usual stream and consumer, on a server with `config`.
async fn rig(config: &str, login: ConnectOptions) -> Rig {
    let rig = Rig::empty(config, login).await;
    rig.create(json!({}), json!({})).await;
    rig
}

fn with(command: Redrive, settings: Settings) -> Redrive {
    settings.iter().fold(command.env("REDRIVE_LOG", "trace"), |command, (name, value)| command.env(name, value))
}

/// Writes a file, and returns its path.
fn write(folder: impl AsRef<Path>, name: &str, text: &str) -> String {
    let path = folder.as_ref().join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, text).unwrap();
    path.display().to_string()
}

#[track_caller]
fn assert_no_secret(output: &str) {
    // Then the starts of a user's seed, of a JWT and of a PEM key.
    for secret in [SECRET, "SUA", "eyJ0eXAi", "PRIVATE KEY"] {
        assert!(!output.contains(secret), "{secret} is in:\n{output}");
    }
}

/// With a sidecar running: a good message is processed, and `dlq ls` shows a bad one.
async fn expect_main_job(rig: &Rig, settings: Settings<'_>) {
    rig.app.answer(|request| Reply::status(if request.body.starts_with(b"bad") { 422 } else { 200 }));
    let good = format!("good {}", rig.app.requests().len());
    rig.publish(good.clone()).await;
    let bad = rig.publish("bad").await;
    rig.wait_until_drained().await;
    assert_eq!(rig.app.attempts(&good).len(), 1);
    let list = with(rig.redrive(&["dlq", "ls", "--json"]), settings).exits(0).await;
    let dead = list.json_lines();
    let dead = dead.iter().find(|entry| entry["sequence"] == bad).expect("the dead letter");
    assert_fields(dead, json!({"reason": "rejected"}));
    assert_no_secret(&(list.stdout() + &list.stderr()));
}

/// A sidecar with these settings does its job with no other warning, and no command shows a secret.
async fn works(rig: &Rig, settings: Settings<'_>) {
    let mut sidecar = with(rig.sidecar(), settings).start().await;
    expect_main_job(rig, settings).await;
    sidecar.stop().await;
    assert!(rig.app.requests().iter().all(|request| request.header("redrive-attempt") == "1"));
    let is_warning =
        |log: &Value| (log["level"] == "WARN" || log["level"] == "ERROR") && log["message"] != "dead letter";
    assert!(!sidecar.logs().iter().any(is_warning));
    let config = with(rig.redrive(&["config"]), settings).exits(0).await;
    assert_no_secret(&(sidecar.stderr() + &config.stdout() + &config.stderr()));
}

/// The server takes this login. Quicker than [`works`], for the many ways to spell one.
async fn connects(url: &str, settings: Settings<'_>) {
    for command in ["setup", "config"] {
        let done = with(Redrive::new(&[command]).env("NATS_URL", url), settings).exits(0).await;
        assert_no_secret(&(done.stdout() + &done.stderr()));
    }
}

/// A sidecar with these settings exits with `code`, and says all of `parts`.
async fn fails(rig: &Rig, settings: Settings<'_>, code: i32, parts: &[&str]) {
    let sidecar = with(rig.sidecar(), settings).exits(code).await;
    assert_contains(&sidecar.stderr(), parts);
    assert_no_secret(&(sidecar.stdout() + &sidecar.stderr()));
}

/// The mistake looks like an outage, so a sidecar waits, with a warning that has all of `parts`.
async fn waits(rig: &Rig, settings: Settings<'_>, parts: &[&str]) {
    let mut sidecar = with(rig.sidecar().env("NATS_TIMEOUT", "1s"), settings).spawn();
    assert_contains(&sidecar.wait_for_log(parts[0]).await, parts);
    sidecar.stop().await;
    assert_no_secret(&sidecar.stderr());
}
