//! Logging in.

use nkeys::KeyPair;

use super::keys::Operator;
use super::*;

const REFUSED: &str = "Authorization Violation";

#[tokio::test]
async fn a_user_and_password_log_in_from_variables_or_the_url() {
    let rig = Rig::with_password("s3cret/,@").await;
    let url = |login: &str| rig.server.url().replace("//", &format!("//{login}@"));
    works(&rig, &[("NATS_USER", "worker"), ("NATS_PASSWORD", "s3cret/,@")]).await;
    works(&rig, &[("NATS_URL", &url("worker:s3cret%2F%2C%40"))]).await;

    fails(&rig, &[], 1, &[REFUSED, "no credentials are set", "NATS_USER"]).await;
    fails(&rig, &[("NATS_USER", "worker"), ("NATS_PASSWORD", SECRET)], 1, &[REFUSED, "NATS_PASSWORD"]).await;
    fails(&rig, &[("NATS_USER", "worker")], 1, &[REFUSED, "set NATS_PASSWORD"]).await;
    fails(&rig, &[("NATS_PASSWORD", SECRET)], 1, &[REFUSED, "set NATS_USER"]).await;
    fails(&rig, &[("NATS_URL", &url("worker:s3cret"))], 1, &[REFUSED, "in NATS_URL"]).await;
    fails(&rig, &[("NATS_URL", &url("worker:s3cret/,@"))], 2, &["percent-encode"]).await;
}

#[tokio::test]
async fn a_token_logs_in_from_a_variable_or_the_url() {
    let rig = rig(r#"authorization { token: "s3cret" }"#, ConnectOptions::with_token(SECRET.into())).await;
    works(&rig, &[("NATS_TOKEN", SECRET)]).await;
    works(&rig, &[("NATS_URL", &rig.server.url().replace("//", "//s3cret@"))]).await;
    fails(&rig, &[("NATS_TOKEN", "old-s3cret")], 1, &[REFUSED, "check NATS_TOKEN"]).await;
}

#[tokio::test]
async fn an_nkey_logs_in_from_a_file_or_as_the_seed_itself() {
    let (user, folder) = (KeyPair::new_user(), tempfile::tempdir().unwrap());
    let seed = user.seed().unwrap();
    let config = format!("authorization {{ users: [{{ nkey: {} }}] }}", user.public_key());
    let rig = rig(&config, ConnectOptions::with_nkey(seed.clone())).await;
    let file = write(&folder, "user.nk", &format!("{seed}\n"));
    works(&rig, &[("NATS_NKEY", &file)]).await;
    works(&rig, &[("NATS_NKEY", &seed)]).await;

    let stranger = KeyPair::new_user().seed().unwrap();
    fails(&rig, &[("NATS_NKEY", &stranger)], 1, &[REFUSED, "public key of NATS_NKEY"]).await;
    let public = write(&folder, "user.pub", &user.public_key());
    fails(&rig, &[("NATS_NKEY", &public)], 1, &["NATS_NKEY", "starts with SU"]).await;
    for damaged in [&seed[..40], &format!("{seed:?}")] {
        fails(&rig, &[("NATS_NKEY", damaged)], 2, &["NATS_NKEY", "whole seed"]).await;
        assert_no_secret(&rig.redrive(&["config"]).env("NATS_NKEY", damaged).exits(2).await.stdout());
    }
    fails(&rig, &[("NATS_CREDS", &file)], 1, &["no JWT", "use NATS_NKEY"]).await;
}

#[tokio::test]
async fn jwt_credentials_log_in_from_a_file_or_as_its_content() {
    let (operator, user, folder) = (Operator::new(), KeyPair::new_user(), tempfile::tempdir().unwrap());
    let creds = operator.creds(&user);
    let rig = rig(&operator.config(&[]), ConnectOptions::with_credentials(&creds).unwrap()).await;
    let file = write(&folder, "user.creds", &creds);
    works(&rig, &[("NATS_CREDS", &file)]).await;
    works(&rig, &[("NATS_CREDS", &creds)]).await;

    fails(&rig, &[("NATS_CREDS", &Operator::new().creds(&user))], 1, &[REFUSED, "another operator"]).await;
    fails(&rig, &[("NATS_NKEY", &file)], 1, &[REFUSED, "belongs in NATS_CREDS"]).await;
    fails(&rig, &[("NATS_CREDS", &format!("{file}.gone"))], 2, &["NATS_CREDS", "cannot read"]).await;
}

#[tokio::test]
async fn a_sidecar_whose_user_is_revoked_resumes_once_the_file_is_rotated() {
    let (operator, folder) = (Operator::new(), tempfile::tempdir().unwrap());
    let (old, new) = (KeyPair::new_user(), KeyPair::new_user());
    let login = || ConnectOptions::with_credentials(&operator.creds(&new)).unwrap();
    let mut rig = rig(&operator.config(&[]), login()).await;
    let file = write(&folder, "user.creds", &operator.creds(&old));
    let settings = [("NATS_CREDS", &*file)];
    let mut sidecar = with(rig.sidecar(), &settings).start().await;
    expect_main_job(&rig, &settings).await;

    rig.server.stop().await;
    sidecar.wait_for_log("waiting for NATS").await;
    rig.server.configure(&operator.config(&[&old]));
    rig.server.start().await;
    rig.js = JetStream::connect(&rig.server.url(), login()).await;
    assert_contains(&sidecar.wait_for_log(REFUSED).await, &["check NATS_CREDS"]);

    write(&folder, "user.creds", &operator.creds(&new));
    expect_main_job(&rig, &settings).await;
    assert_no_secret(&sidecar.stderr());
}

#[tokio::test]
async fn a_user_who_may_hear_only_a_private_inbox_sets_its_prefix() {
    let config = r#"authorization { users: [
        { user: admin, password: admin }
        { user: worker, password: s3cret, permissions: {
            subscribe: ["_INBOX_billing.>", "redrive.>", "$JS.EVENT.>", "$SRV.>"]
        } }
    ] }"#;
    let rig = rig(config, ConnectOptions::with_user_and_password("admin".into(), "admin".into())).await;
    let (user, password) = (("NATS_USER", "worker"), ("NATS_PASSWORD", SECRET));
    for prefix in ["_INBOX_billing", "_INBOX_billing.>"] {
        works(&rig, &[user, password, ("REDRIVE_INBOX_PREFIX", prefix)]).await;
    }
    fails(&rig, &[user, password], 1, &["may not subscribe to _INBOX.>", "REDRIVE_INBOX_PREFIX"]).await;
}
