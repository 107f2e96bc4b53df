//! Messages that redrive did not write, in its own streams, and files that are too large.

use crate::support::*;

const TERMINATED: &str = "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.ORDERS.billing";
const HUGE: &str = "18446744073709551615";

/// Publishes a well-formed head for this sequence, with a body of 4 bytes, but for `changes`.
pub async fn forge(rig: &Rig, subject: &str, sequence: &str, changes: &[(&str, &str)]) -> u64 {
    let usual = [
        ("Redrive-Format", "1"),
        ("Redrive-Reason", "failed"),
        ("Redrive-Group", "00000000"),
        ("Redrive-Died", "2026-03-01T09:30:00Z"),
        ("Redrive-Attempts", "1"),
        ("Redrive-Replays", "0"),
        ("Redrive-Stream", STREAM),
        ("Redrive-Consumer", CONSUMER),
        ("Redrive-Sequence", sequence),
        ("Redrive-Subject", SUBJECT),
        ("Redrive-Size", "4"),
    ];
    let kept = usual.iter().filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
    let block: String = kept.chain(changes).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let block = format!("NATS/1.0\r\n{block}\r\n");
    RawClient::connect(&rig.server).await.publish(subject.as_bytes(), block.as_bytes(), b"fake").await
}

/// Fills `dlq` or `replay` with messages that are not entries, and returns how many.
async fn publish_foreign(rig: &Rig, store: &str) -> usize {
    let subject = |sequence: &str| format!("redrive.{store}.ORDERS.billing.{sequence}.0");
    rig.js.publish(&subject("1"), &[], "on the subject of a real entry").await;
    forge(rig, &subject("50"), "1", &[]).await;
    let changes = [
        ("Redrive-Format", "2"),
        ("Redrive-Size", HUGE),
        ("Redrive-Size", "200000000"),
        ("Redrive-Subject", "a%0D%0APUB b"),
        ("Redrive-Parts", "* 1 1 1"),
        ("Redrive-Parts", &format!("1-a {HUGE} 1 1")),
        ("Redrive-Parts", &format!("1-a 1 {HUGE} {HUGE}")),
    ];
    for (index, change) in changes.iter().enumerate() {
        let sequence = (60 + index).to_string();
        forge(rig, &subject(&sequence), &sequence, &[*change]).await;
    }
    changes.len() + 2
}

#[tokio::test]
async fn bad_advisories_are_reported_and_copy_or_delete_nothing() {
    let rig = Rig::with(json!({"retention": "workqueue"}), json!({"max_deliver": 1})).await;
    rig.js.add_stream("SECRETS", "secrets.>", json!({})).await;
    rig.js.publish("secrets.one", &[], "secret").await;
    rig.publish("bystander").await;
    let _held = rig.js.pull(STREAM, CONSUMER).await;
    rig.publish("real").await;
    let mut watcher = rig.watcher().args(&["--clear-source"]).start().await;

    let now = jiff::Timestamp::now().to_string();
    for (field, value) in [
        ("type", json!("io.nats.jetstream.advisory.v1.nak")),
        ("type", json!("io.nats.jetstream.advisory.v1.max_deliver")),
        ("stream", json!("SECRETS")),
        ("consumer", json!("*")),
        ("stream_seq", json!(0)),
        ("stream_seq", json!(1e30)),
        ("stream_seq", json!(u64::MAX)),
        ("stream_seq", json!(1000)),
        ("timestamp", json!("9999-01-01T00:00:00Z")),
        ("domain", json!("x".repeat(100_000))),
    ] {
        let mut advisory = json!({
            "type": "io.nats.jetstream.advisory.v1.terminated", "timestamp": now,
            "stream": STREAM, "consumer": CONSUMER, "stream_seq": 1, "deliveries": 1,
        });
        advisory[field] = value;
        rig.js.publish(TERMINATED, &[], advisory.to_string()).await;
    }
    for body in ["", "not JSON", &"[".repeat(100_000)] {
        rig.js.publish(TERMINATED, &[], body.to_owned()).await;
    }
    rig.js.exhaust(STREAM, CONSUMER).await;

    watcher.wait_for_log("is ignored: it is of an unknown type").await;
    watcher.wait_for_log("ORDERS has never had a message").await;
    let readers = rig.js.api("CONSUMER.NAMES.REDRIVE_ADVISORIES", Value::Null).await;
    for reader in readers["consumers"].as_array().unwrap() {
        rig.js.wait_until_drained("REDRIVE_ADVISORIES", reader.as_str().unwrap()).await;
    }
    assert_fields(&rig.wait_for_dead_letters(1).await[0], json!({"stream": STREAM, "sequence": 2}));
    rig.js.api("STREAM.MSG.GET.ORDERS", json!({"seq": 1})).await;
    assert_eq!(rig.js.message_count("SECRETS").await, 1);
}

#[tokio::test]
async fn foreign_messages_in_the_dlq_are_reported_and_left_alone() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(2).await;
    let foreign = publish_foreign(&rig, "dlq").await;

    for command in ["ls", "stats", "export"] {
        let done = rig.redrive(&["dlq", command]).exits(0).await;
        assert_eq!(done.stderr().matches("is left alone").count(), foreign, "{command}");
    }
    assert_eq!(rig.dead_letters().await.len(), 2);
    rig.redrive(&["dlq", "rm", "--yes", "4"]).exits(1).await;
    rig.replay(&["1"]).exits(0).await;
    assert_eq!(rig.replayed(), ["order 0"]);
    rig.redrive(&["dlq", "rm", "--yes", "--all"]).exits(0).await;
    assert_eq!(rig.js.message_count(DLQ).await, foreign as u64);
}

#[tokio::test]
async fn foreign_messages_in_a_replay_queue_hold_up_neither_replays_nor_live_work() {
    let rig = Rig::new().await;
    let sidecar = rig.dead_letter_orders(2).await;
    let before = rig.app.requests().len();
    let foreign = publish_foreign(&rig, "replay").await;
    eventually("each to be reported", async || sidecar.stderr().matches("is left alone").count() == foreign).await;
    assert_eq!(rig.dead_letters().await.len(), 2);

    rig.replay(&["--all"]).exits(0).await;
    rig.publish("live").await;
    rig.expect_all_processed().await;
    assert_eq!(rig.replayed(), ["order 0", "order 1"]);
    assert_eq!(rig.app.requests().len(), before + 3);
    eventually("only the foreign ones to stay", async || rig.js.message_count(REPLAY_STREAM).await == foreign as u64)
        .await;
}

#[tokio::test]
async fn a_flood_of_foreign_messages_does_not_block_a_replay_queue() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    for _ in 0..1100 {
        rig.js.publish("redrive.replay.ORDERS.billing.7.0", &[], "foreign").await;
    }
    rig.replay(&["--all"]).exits(0).await;
    assert_eq!(rig.replayed(), ["order 0"]);
}

#[tokio::test]
async fn foreign_messages_among_the_parts_are_reported_and_left_alone() {
    let rig = Rig::new().await;
    rig.redrive(&["setup"]).exits(0).await;
    rig.js.publish("redrive.parts.dlq.stray", &[], "foreign").await;
    // The warning comes before any deletion. Once this orphan part is gone, the deleting has been done.
    rig.js.publish("redrive.parts.dlq.zz.billing.1.0.1-old.0", &[], "orphan").await;
    let mut sidecar = rig.sidecar().start().await;
    assert_contains(&sidecar.wait_for_log("left alone").await, &[DLQ, "redrive.parts.dlq.stray"]);
    eventually("the orphan part to go", async || rig.js.message_count(DLQ).await < 2).await;
    let left = rig.js.api(&format!("STREAM.MSG.GET.{DLQ}"), json!({"seq": 1})).await;
    assert_eq!(left["message"]["subject"], "redrive.parts.dlq.stray");
    assert_eq!(rig.js.message_count(DLQ).await, 1);
}

#[tokio::test]
async fn an_entry_keeps_its_parts_whoever_else_claims_them() {
    let rig = Rig::new().await;
    let body = "x".repeat((1 << 20) - 100);
    rig.app.answer(|_| Reply::status(422));
    rig.publish(body.clone()).await;
    let _sidecar = rig.dead_letter_published().await;
    let entry = rig.only_dead_letter().await;

    let first = rig.js.api("STREAM.MSG.GET.REDRIVE_DLQ", json!({"seq": 1})).await;
    let part = first["message"]["subject"].as_str().unwrap();
    rig.js.publish(part, &[], "a later message on the subject of a part").await;
    let claim = format!("{} 2 10 0", part.rsplit('.').nth(1).unwrap());
    for sequence in ["1", "2"] {
        let subject = format!("redrive.dlq.ORDERS.billing.{sequence}.0");
        let changes = [("Redrive-Parts", &*claim), ("nats-expected-last-subject-sequence", "0")];
        let number = forge(&rig, &subject, sequence, &changes).await;
        assert_fields(&rig.show(&json!({"entry": number})).await, json!({"payload_missing": true}));
        rig.redrive(&["dlq", "rm", "--yes", &number.to_string()]).exits(0).await;
    }
    assert!(rig.show(&entry).await["data"] == body);
}

#[tokio::test]
async fn a_file_past_its_limit_is_refused() {
    let rig = Rig::new().await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("input");
    let fields: String = (0..2000).map(|number| format!("\"f{number}\":0,")).collect();
    let import = ["dlq", "import"];
    for (command, content, code, refusal) in [
        (["config", "--config"], "#".repeat(2 << 20), 2, "larger than 1 MiB"),
        (["config", "--config"], format!("[{}]\na = 1", "k".repeat(300)), 2, "longer than 256 bytes"),
        (["doctor", "--verify"], " ".repeat(33 << 20), 1, "larger than 32 MiB"),
        (import, format!("{{{fields}\"last\":0}}"), 1, "more than 1000 fields"),
    ] {
        std::fs::write(&path, content).unwrap();
        let refused = Redrive::within_mib(128, &command)
            .env("NATS_URL", rig.server.url())
            .args(&[path.to_str().unwrap()])
            .exits(code)
            .await;
        assert_contains(&refused.stderr(), &[refusal]);
    }
}

#[tokio::test]
async fn a_file_without_an_end_is_refused_under_a_cap_on_memory() {
    let rig = Rig::new().await;
    rig.dead_letter_orders(1).await.stop().await;
    let huge = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&huge, r#"{"data":""#).unwrap();
    huge.as_file().set_len(8 << 30).unwrap();
    for (command, code, refusal) in [
        (&["config", "--config"][..], 2, "larger than 1 MiB"),
        (&["dlq", "ls", "--nats-creds"], 2, "larger than 1 MiB"),
        (&["doctor", "--verify"], 1, "larger than 32 MiB"),
        (&["dlq", "replay", "1", "--yes", "--data"], 1, "larger than 64 MiB"),
        (&["dlq", "import"], 1, "100 MiB"),
    ] {
        let capped = Redrive::within_mib(400, command).env("NATS_URL", rig.server.url());
        assert_contains(&capped.args(&[huge.path().to_str().unwrap()]).exits(code).await.stderr(), &[refusal]);
    }
    assert_eq!(rig.dead_letters().await.len(), 1);
}
