//! The key reaches the app, the entry, the export and the commands.

use super::*;

#[tokio::test]
async fn the_key_follows_a_message_from_the_app_to_an_import() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422));
    let mut sidecar = rig.sidecar().env("REDRIVE_KEY_FROM", "json:/order/id").start().await;
    for body in
        [r#"{"order":{"id":4711}}"#, r#"{"order":{"id":"4711"}}"#, r#"{"order":{"id":"Müller\n"}}"#, "no", "none"]
    {
        rig.publish(body).await;
    }
    rig.wait_for_dead_letters(5).await;
    let mut sent: Vec<_> = rig.app.requests().iter().filter_map(|it| it.headers.get("redrive-key").cloned()).collect();
    sent.sort();
    assert_eq!(sent, ["4711", "4711", "M%C3%BCller%0A"]);
    assert_eq!(sidecar.logged("a message has no key at json:/order/id").len(), 1);
    assert_eq!(statuses(&rig).await[0]["without_key"], 2);
    assert_contains(&rig.redrive(&["dlq", "ls"]).exits(0).await.stdout(), &["KEY", "Müller\\n"]);
    assert_contains(&rig.redrive(&["dlq", "stats"]).exits(0).await.stdout(), &["4711 (2), Müller\\n (1)"]);
    sidecar.stop().await;

    let export = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&export, rig.redrive(&["dlq", "export", "--key", "4711"]).exits(0).await.stdout()).unwrap();
    rig.redrive(&["dlq", "rm", "--all", "--yes"]).exits(0).await;
    rig.redrive(&["dlq", "import", export.path().to_str().unwrap()]).exits(0).await;
    assert!(rig.wait_for_dead_letters(2).await.iter().all(|entry| entry["key"] == "4711"));
}

#[tokio::test]
async fn settings_that_cannot_be_kept_are_refused() {
    let rig = Rig::with_consumer(json!({"max_deliver": 5})).await;
    for (run, code, words) in [
        (rig.sidecar().env("REDRIVE_ORDER", "key"), 2, "with REDRIVE_KEY_FROM"),
        (rig.sidecar().env("REDRIVE_KEY_FROM", "json:order.id"), 2, "json:/order/id"),
        (ordered(&rig, "key").env("REDRIVE_RETRY_QUEUE", "off"), 2, "unset REDRIVE_RETRY_QUEUE"),
        (ordered(&rig, "key").env("REDRIVE_KEY_CONCURRENCY", "2"), 2, "one request in flight"),
        (ordered(&rig, "key"), 1, "nats consumer edit ORDERS billing --max-deliver=-1"),
    ] {
        assert_contains(&run.exits(code).await.stderr(), &[words]);
    }
    let rig = Rig::with_consumer(json!({"backoff": [nanos(5000)], "max_deliver": 9})).await;
    assert_contains(&ordered(&rig, "strict").exits(1).await.stderr(), &["a backoff of its own", "--backoff=none"]);
}

#[tokio::test]
async fn strict_order_needs_only_what_setup_creates_and_prints() {
    let flags = ["--key-from", "subject:2", "--order", "strict", "--stream", STREAM, "--consumer", CONSUMER];
    let printed =
        Redrive::new(&["setup", "--print", "permissions", "--role", "run"]).args(&flags).exits(0).await.stdout();
    let users =
        format!("authorization {{ users: [{{user: admin, password: a}}, {{user: run, password: r\n{printed}}}] }}");
    let rig = Rig::empty(&users, async_nats::ConnectOptions::with_user_and_password("admin".into(), "a".into())).await;
    rig.create(json!({}), json!({})).await;
    let admin = |args: &[&str]| rig.redrive(args).env("NATS_USER", "admin").env("NATS_PASSWORD", "a");
    assert_contains(&admin(&["setup"]).args(&flags).exits(0).await.stdout(), &["REDRIVE_ORDER: created"]);
    assert_contains(
        &admin(&["setup", "--print", "nack"]).args(&flags).exits(0).await.stdout(),
        &["maxMsgsPerSubject: 1"],
    );

    let ledger = Ledger::serve(&rig.app, |body| (body == "a 0").then(|| Reply::status(422)));
    let mut sidecar = ordered(&rig, "strict").env("NATS_USER", "run").env("NATS_PASSWORD", "r").start().await;
    publish(&rig, "a", 0..3).await;
    wait_for_retries(&rig, 2).await;
    ledger.mend();
    admin(&["dlq", "replay", "--all", "--yes"]).exits(0).await;
    ledger.expect_in_order("a", 3).await;
    sidecar.stop().await;
    assert!(!rig.server.log().contains("Violation"), "{}", rig.server.log());
}
