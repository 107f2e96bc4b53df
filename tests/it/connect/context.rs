//! The `nats` CLI's contexts.

use tempfile::TempDir;

use super::keys::Authority;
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
    fails(&rig, &[home, ("NATS_CONTEXT", "biling")], 2, &["NATS_CONTEXT", "biling.json", "nats context ls"]).await;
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

#[tokio::test]
async fn a_context_that_cannot_be_followed_is_refused() {
    let rig = Rig::new().await;
    let folder = home_with(json!({"url": rig.server.url(), "nsc": "nsc://shop/shop/worker", "password": SECRET}));
    fails(&rig, &[NO_URL, ("HOME", folder.path().to_str().unwrap())], 2, &["uses nsc", "NATS_CREDS"]).await;
}
