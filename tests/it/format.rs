//! What is stored outlives the version that stored it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::*;

/// A DLQ as redrive 0.1.0 wrote it, and what `dlq show --json` said of it. Never write these again:
/// every later version must read them as they are.
const STORED: &str = include_str!("../fixtures/format-1.stored.jsonl");
const SHOWN: &str = include_str!("../fixtures/format-1.shown.jsonl");

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn with_fixture() -> Rig {
    let rig = Rig::new().await;
    rig.js.add_stream(DLQ, "", json!({"subjects": ["redrive.dlq.>", "redrive.parts.dlq.>"]})).await;
    let mut raw = RawClient::connect(&rig.server).await;
    for stored in lines(STORED) {
        let text = |name: &str| stored[name].as_str().unwrap().as_bytes();
        raw.publish(text("subject"), text("headers"), &BASE64_STANDARD.decode(text("body_base64")).unwrap()).await;
    }
    rig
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
