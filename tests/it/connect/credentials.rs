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
        fails(&rig, &[("NATS_NKEY", damaged)], 2, &["NATS_NKEY", "whole content"]).await;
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
async fn a_jwt_logs_in_with_its_seed_or_as_a_bearer_token() {
    let (operator, user, folder) = (Operator::new(), KeyPair::new_user(), tempfile::tempdir().unwrap());
    let rig = rig(&operator.config(&[]), ConnectOptions::with_credentials(&operator.creds(&user)).unwrap()).await;
    let (url, jwt, seed) = (rig.server.url(), operator.user(&user, false), user.seed().unwrap());
    works(&rig, &[("NATS_JWT", &jwt), ("NATS_SEED", &seed)]).await;
    works(&rig, &[("NATS_JWT", &operator.user(&user, true))]).await;
    let (jwt_file, seed_file) = (write(&folder, "jwt", &format!("{jwt}\n")), write(&folder, "seed", &seed));
    connects(&url, &[("NATS_JWT_FILE", &jwt_file), ("NATS_SEED_FILE", &seed_file)]).await;
    connects(&url, &[("NATS_JWT", &format!("file://{jwt_file}")), ("NATS_SEED", &seed_file)]).await;
    let toml = write(&folder, "redrive.toml", &format!("nats_jwt = {jwt:?}"));
    rig.redrive(&["setup", "--config", &toml, "--nats-seed", &seed]).exits(0).await;

    fails(&rig, &[("NATS_JWT", &jwt)], 1, &[REFUSED, "set NATS_SEED too"]).await;
    fails(&rig, &[("NATS_SEED", &seed)], 2, &["NATS_SEED signs for NATS_JWT"]).await;
    let stranger = KeyPair::new_user().seed().unwrap();
    fails(&rig, &[("NATS_JWT", &jwt), ("NATS_SEED", &stranger)], 1, &[REFUSED, "the seed of NATS_JWT"]).await;
    fails(&rig, &[("NATS_JWT", &seed), ("NATS_SEED", &jwt)], 1, &["NATS_JWT holds no JWT"]).await;
}

#[tokio::test]
async fn a_password_that_is_named_by_file_is_read_at_every_connection() {
    let (mut rig, folder) = (Rig::with_password(SECRET).await, tempfile::tempdir().unwrap());
    let file = format!("file://{}", write(&folder, "password", SECRET));
    let settings = [("NATS_USER", "worker"), ("NATS_PASSWORD", &file)];
    let _sidecar = with(rig.sidecar(), &settings).start().await;
    rig.server.stop().await;
    write(&folder, "password", "new-s3cret\n");
    rig.server.configure("authorization { user: worker, password: new-s3cret }");
    rig.server.start().await;
    let login = ConnectOptions::with_user_and_password("worker".into(), "new-s3cret".into());
    rig.js = JetStream::connect(&rig.server.url(), login).await;
    expect_main_job(&rig, &settings).await;
}

#[tokio::test]
async fn a_password_that_only_starts_like_a_scheme_is_taken_as_typed() {
    for password in ["data:s3cret,x", "file:s3cret", "~$HOME/s3cret", "https://s3cret"] {
        let server = Server::with_config(&format!("authorization {{ user: worker, password: {password:?} }}")).await;
        connects(&server.url(), &[("NATS_USER", "worker"), ("NATS_PASSWORD", password)]).await;
    }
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
