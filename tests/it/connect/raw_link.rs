//! Why there is a second connection, and who opens it.

use std::time::Duration;

use async_nats::Event;
use futures_util::StreamExt;

use super::*;

/// When this fails, async-nats has learned to take such a message. The raw link can go once it also keeps the bytes.
#[tokio::test]
async fn async_nats_drops_its_connection_on_a_message_that_it_cannot_parse() {
    let odd: [(&[u8], &[u8]); 4] = [
        (b"orders.new", b"NATS/1.0\r\nName: \xff\r\n\r\n"),
        (b"orders.new", b"NATS/1.0\r\nOdd name: 1\r\n\r\n"),
        (b"orders.\xff", b""),
        ("orders.a\u{3000}b".as_bytes(), b"NATS/1.0\r\nName: 1\r\n\r\n"),
    ];
    let rig = Rig::new().await;
    for (subject, block) in odd {
        let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
        let options = ConnectOptions::new().event_callback(move |event| {
            let _ = sender.send(event);
            async {}
        });
        let js = JetStream::connect(&rig.server.url(), options).await;
        let mut messages = js.client.subscribe("orders.>").await.unwrap();
        js.stream(STREAM).await;
        RawClient::connect(&rig.server).await.publish(subject, block, b"body").await;
        let dropped = async { while events.recv().await != Some(Event::Disconnected) {} };
        tokio::select! {
            () = dropped => {}
            message = messages.next() => panic!("async-nats took {message:?}"),
            () = tokio::time::sleep(Duration::from_secs(20)) => panic!("nothing came of {subject:?} {block:?}"),
        }
    }
}

#[tokio::test]
async fn a_consumer_with_unicode_blanks_in_its_name_is_served_by_every_command() {
    let (rig, name) = (Rig::new().await, "one\u{3000}two\u{3000}three");
    rig.js.add_consumer(STREAM, name, json!({})).await;
    let command = |args: &[&str]| rig.redrive(args).env("REDRIVE_STREAM", STREAM).env("REDRIVE_CONSUMER", name);
    rig.publish("given up").await;
    let mut watcher = rig.watcher().start().await;
    RawClient::connect(&rig.server).await.work(STREAM, name, "+TERM").await;
    rig.wait_for_dead_letters(1).await;
    rig.app.answer(|_| Reply::status(422));
    rig.publish("rejected").await;
    let mut sidecar = rig.sidecar().env("REDRIVE_CONSUMER", name).start().await;
    assert!(rig.wait_for_dead_letters(2).await.iter().all(|entry| entry["consumer"] == name));

    rig.app.answer(|_| Reply::ok());
    let _traffic = rig.publisher(SUBJECT, 50);
    let mut doctor = command(&["doctor", "--window", "1s", "--json"]).spawn();
    let replay = command(&["dlq", "replay", "--all", "--yes", "--json"]).exits(0).await;
    assert_fields(&replay.totals(), json!({"processed": 2}));
    assert_eq!(command(&["status", "--json"]).exits(0).await.json_lines()[0]["consumer"], name);
    doctor.wait().await;
    assert_fields(&doctor.json_lines()[0], json!({"consumer": name, "skipped": []}));
    tokio::join!(sidecar.stop(), watcher.stop());
    for process in [sidecar, watcher, replay, doctor] {
        assert!(!process.stderr().contains("lost the connection"), "{}", process.stderr());
    }
}

/// The test's own client takes one place.
#[tokio::test]
async fn with_room_for_one_connection_the_commands_that_need_two_say_so() {
    let account = "accounts { A { jetstream: enabled, limits: { max_connections: 2 }, users: [{ user: a }] } }";
    for config in ["max_connections: 2".to_owned(), format!("{account}\nno_auth_user: a")] {
        let rig = rig(&config, ConnectOptions::new()).await;
        // The server may take a moment to see that the command before has gone.
        let ends = async |args: &[&str], code, stdout: &str| {
            eventually_some(&format!("{args:?} to end with {code}"), async || {
                let mut done = rig.redrive(args).spawn();
                (done.wait().await.code() == Some(code) && done.stdout().contains(stdout)).then_some(done)
            })
            .await
        };
        ends(&["setup"], 0, "").await;
        ends(&["status"], 0, "").await;
        ends(&["dlq", "import", "tests/fixtures/format-1.export.jsonl"], 0, "").await;
        ends(&["dlq", "show", "1"], 0, "").await;
        ends(&["doctor", "--window", "1s", "--json"], 0, "max_connections").await;
        let no_room = ["no room for a connection", "opens up to two", "max_connections"];
        assert_contains(&rig.redrive(&["dlq", "ls"]).exits(1).await.stderr(), &no_room);

        let admin = crate::admin::Admin::new();
        let mut sidecar = admin.on(rig.sidecar()).spawn();
        assert_contains(&sidecar.wait_for_log("waiting for NATS").await, &no_room);
        admin.wait_for(503, "not connected").await;
        let Rig { js, app: _app, server: _server } = rig;
        drop(js);
        admin.wait_for(200, "ready").await;
    }
}
