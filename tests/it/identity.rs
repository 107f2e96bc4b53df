//! Telling messages apart, above all when a re-created stream reuses their sequences.

use crate::support::*;

async fn recreate_stream(rig: &Rig, consumer: Value) {
    rig.js.api(&format!("STREAM.DELETE.{STREAM}"), Value::Null).await;
    rig.create(json!({}), consumer).await;
}

#[tokio::test]
async fn the_id_is_the_same_on_every_attempt_and_differs_between_messages() {
    let rig = Rig::new().await;
    rig.app.answer(|request| Reply::status(if request.nth < 3 { 500 } else { 200 }));
    rig.publish("one").await;
    rig.publish("two").await;
    let _sidecar = rig.sidecar().start().await;
    let requests = rig.app.wait_for_requests(6).await;
    for a in &requests {
        for b in &requests {
            assert_eq!(a.header("redrive-id") == b.header("redrive-id"), a.body == b.body);
        }
    }
}

#[tokio::test]
async fn a_new_message_1_gets_an_id_and_an_entry_of_its_own() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422));
    rig.publish("old").await;
    let _sidecar = rig.sidecar().start().await;
    rig.only_dead_letter().await;

    recreate_stream(&rig, json!({})).await;
    rig.publish("new").await;
    let dead = rig.wait_for_dead_letters(2).await;
    assert_fields(&rig.show(&dead[0]).await, json!({"sequence": 1, "data": "old"}));
    assert_fields(&rig.show(&dead[1]).await, json!({"sequence": 1, "data": "new"}));
    assert_ne!(dead[0]["id"], dead[1]["id"]);
}

#[tokio::test]
async fn finishing_the_old_message_1_does_not_acknowledge_the_new_one() {
    let rig = Rig::new().await;
    let gate = Gate::default();
    let held = Reply::ok().when(&gate);
    rig.app.answer(move |request| match (request.text(), request.nth) {
        ("old", _) => held.clone(),
        (_, 1) => Reply::status(500),
        _ => Reply::ok(),
    });
    rig.publish("old").await;
    let _sidecar = rig.sidecar().env("REDRIVE_BACKOFF", "2s").start().await;
    rig.app.wait_for_requests(1).await;

    recreate_stream(&rig, json!({})).await;
    rig.publish("new").await;
    rig.app.wait_for_requests(2).await;
    gate.open();
    rig.expect_all_processed().await;
    assert_eq!(rig.app.attempts("new"), [1, 2]);
}

#[tokio::test]
async fn an_advisory_about_the_old_message_1_does_not_copy_the_new_one() {
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    rig.sidecar().start().await.stop().await;
    rig.publish("old").await;
    rig.js.exhaust(STREAM, CONSUMER).await;
    recreate_stream(&rig, json!({"max_deliver": 1})).await;
    rig.publish("new").await;

    let _sidecar = rig.sidecar().start().await;
    let shown = rig.show(&rig.only_dead_letter().await).await;
    assert_fields(&shown, json!({"sequence": 1, "payload_missing": true}));
    assert_ne!(shown["data"], "new");
    assert_eq!(rig.app.attempts("new"), [1]);
}

#[tokio::test]
async fn a_repeated_write_deletes_the_entry_without_a_payload_that_the_first_left() {
    leaves_only_the_whole_entry(json!({})).await;
}

#[tokio::test]
async fn a_repeated_write_deletes_it_from_a_full_dlq_too() {
    leaves_only_the_whole_entry(json!({"max_msgs": 2})).await;
}

async fn leaves_only_the_whole_entry(dlq_limits: Value) {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422));
    rig.publish("whole").await;
    let mut sidecar = rig.sidecar().start().await;
    let whole = rig.only_dead_letter().await;
    sidecar.stop().await;
    let died = jiff::Timestamp::now().to_string();
    let fields = [("Redrive-Died", died.as_str()), ("Redrive-Payload-Missing", "gone")];
    crate::bad_input::forge(&rig, "redrive.dlq.ORDERS.billing.1.0", "1", &fields).await;
    rig.wait_for_dead_letters(2).await;
    rig.js.update_stream(DLQ, dlq_limits).await;

    rig.js.api(&format!("CONSUMER.DELETE.{STREAM}.{CONSUMER}"), Value::Null).await;
    rig.js.add_consumer(STREAM, CONSUMER, json!({})).await;
    let _sidecar = rig.sidecar().start().await;
    rig.app.wait_for_requests(2).await;
    rig.wait_until_drained().await;
    assert_eq!(rig.only_dead_letter().await["entry"], whole["entry"]);
}
