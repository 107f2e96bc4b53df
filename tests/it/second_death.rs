//! A message that dies again, after its consumer was rewound.

use crate::support::*;

async fn rewind(rig: &Rig) {
    rig.js.api(&format!("CONSUMER.DELETE.{STREAM}.{CONSUMER}"), Value::Null).await;
    rig.js.add_consumer(STREAM, CONSUMER, json!({})).await;
}

#[tokio::test]
async fn the_same_cause_is_logged_and_another_replaces_the_entry() {
    let rig = Rig::new().await;
    let mut sidecar = rig.dead_letter_orders(1).await;
    rig.app.answer(|_| Reply::status(422).body("old bug"));
    rewind(&rig).await;
    sidecar.wait_for_log("died again").await;
    assert_eq!(rig.only_dead_letter().await["entry"], 1);

    rig.app.answer(|_| Reply::status(422).body("new bug"));
    rewind(&rig).await;
    let entry = rig.show(&rig.only_dead_letter().await).await;
    assert_fields(&entry, json!({"entry": 2, "error": "new bug", "data": "order 0"}));
    assert_eq!(entry["first_cause"]["error"], "old bug");
}

#[tokio::test]
async fn a_watcher_notices_too() {
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    let _watcher = rig.watcher().start().await;
    rig.publish("order").await;
    rig.js.exhaust(STREAM, CONSUMER).await;
    rig.wait_for_dead_letters(1).await;
    rewind(&rig).await;
    rig.js.terminate(STREAM, CONSUMER).await;
    let reasons = async || Value::from_iter(rig.dead_letters().await.iter().map(|entry| entry["reason"].clone()));
    eventually("the new death", async || reasons().await == json!(["terminated"])).await;
}
