//! What is stored outlives the version that stored it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::*;

/// A DLQ as redrive 0.1.0 wrote it, and what `dlq show --json` said of it. Never write these again:
/// every later version must read them as they are.
const STORED: &str = include_str!("../fixtures/format-1.stored.jsonl");
const SHOWN: &str = include_str!("../fixtures/format-1.shown.jsonl");

/// Written by the binary of commit 23b808b on a server with a `max_payload` of 2 KiB: its streams and its replay queue's
/// consumer, their messages as `STREAM.MSG.GET` gave them, and `dlq export`. Never write these again either.
const RELEASED_CREATED: &str = include_str!("../fixtures/released-streams/created.jsonl");
const RELEASED_STORED: &str = include_str!("../fixtures/released-streams/stored.jsonl");
const RELEASED_EXPORT: &str = include_str!("../fixtures/released-streams/export.jsonl");

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn with_fixture() -> Rig {
    let rig = Rig::new().await;
    rig.js.add_stream(DLQ, "", json!({"subjects": ["redrive.dlq.>", "redrive.parts.dlq.>"]})).await;
    store(&rig, STORED).await;
    rig
}

async fn with_released_streams() -> Rig {
    let rig = Rig::new().await;
    for mut call in lines(RELEASED_CREATED) {
        let request = call["request"].take();
        rig.js.api(call["api"].as_str().unwrap(), request).await;
    }
    store(&rig, RELEASED_STORED).await;
    rig
}

async fn store(rig: &Rig, messages: &str) {
    let mut raw = RawClient::connect(&rig.server).await;
    for stored in lines(messages) {
        let text = |name: &str| stored[name].as_str().unwrap().as_bytes();
        raw.publish(text("subject"), text("headers"), &BASE64_STANDARD.decode(text("body_base64")).unwrap()).await;
    }
}

async fn expect_fixture(rig: &Rig) {
    let expected = lines(SHOWN);
    for (entry, mut expected) in rig.wait_for_dead_letters(expected.len()).await.iter().zip(expected) {
        // The number is a place in the stream, and the replay left a gap in the original.
        expected["entry"] = entry["entry"].clone();
        assert_fields(&rig.show(entry).await, expected);
    }
}

#[tokio::test]
async fn format_1_is_read() {
    expect_fixture(&with_fixture().await).await;
}

/// Every field that the release gave has its value, and no field is new.
async fn expect_released_export(rig: &Rig) {
    let unnumbered = |mut entries: Vec<Value>| {
        entries.iter_mut().for_each(|entry| entry["entry"] = Value::Null);
        entries
    };
    let exported = rig.redrive(&["dlq", "export"]).exits(0).await.json_lines();
    assert_eq!(unnumbered(exported), unnumbered(lines(RELEASED_EXPORT)));
}

#[tokio::test]
async fn the_dead_letters_of_the_release_open_whole() {
    expect_released_export(&with_released_streams().await).await;
}

#[tokio::test]
async fn an_export_of_the_release_is_imported_whole() {
    let rig = Rig::new().await;
    let export = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/released-streams/export.jsonl");
    rig.redrive(&["dlq", "import", export]).exits(0).await;
    expect_released_export(&rig).await;
}

#[tokio::test]
async fn what_the_release_left_in_a_replay_queue_is_delivered() {
    let rig = with_released_streams().await;
    let _sidecar = rig.sidecar().start().await;
    rig.wait_for_empty_replay_queues().await;

    let requests = rig.app.requests();
    let mut delivered: Vec<_> = requests
        .iter()
        .map(|it| [it.header("Redrive-Id"), it.header("Redrive-Replays"), it.header("Tag"), it.text()])
        .collect();
    delivered.sort_unstable();
    let expected = [
        ["ORDERS.billing.6.1798313374509317597", "1", "queued", "queued"],
        ["ORDERS.billing.7.1798313374531394160", "1", "edited", "after the edit"],
        ["ORDERS.billing.9.1798313375699955847", "0", "rescued", "rescued"],
    ];
    assert_eq!(delivered, expected);
    // The original of the edited one has gone.
    let left = rig.wait_for_dead_letters(6).await;
    assert!(left.iter().all(|entry| entry["sequence"] != 7));
}

#[tokio::test]
async fn a_newer_format_and_a_foreign_message_are_reported_and_left_alone() {
    let rig = with_fixture().await;
    let part = |key: &str| format!("redrive.parts.dlq.ORDERS.billing.{key}.1-old.0");
    rig.js.publish(&part("90.0"), &[], "a part of the newer entry").await;
    let newer = rig.js.publish("redrive.dlq.ORDERS.billing.90.0", &[("Redrive-Format", "2")], "newer").await;
    let foreign = rig.js.publish("redrive.dlq.ORDERS.billing.91.0", &[], "foreign").await;
    let count = rig.js.message_count(DLQ).await;

    // An orphan part that sorts last: once it is gone, the sidecar has been through all the parts.
    rig.js.publish(&part("99.0"), &[], "orphan").await;
    let mut sidecar = rig.sidecar().start().await;
    eventually("the orphan part to go", async || rig.js.message_count(DLQ).await <= count).await;
    sidecar.stop().await;

    let listing = rig.redrive(&["dlq", "ls", "--json"]).exits(0).await;
    for (number, why) in [(newer, "upgrade redrive"), (foreign, "not written by redrive")] {
        assert_contains(&listing.stderr(), &[why]);
        assert_contains(&rig.redrive(&["dlq", "show", &number.to_string()]).exits(1).await.stderr(), &[why]);
    }
    assert_eq!(rig.js.message_count(DLQ).await, count);
    expect_fixture(&rig).await;
}
