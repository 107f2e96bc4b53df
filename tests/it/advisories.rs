//! Messages that the server exhausts, which only an advisory tells of.

use crate::support::*;

#[tokio::test]
async fn a_last_delivery_held_by_a_killed_sidecar_is_copied() {
    let rig = Rig::with_consumer(json!({"max_deliver": 1, "ack_wait": nanos(1000)})).await;
    rig.app.answer(|_| Reply::hang());
    rig.js.publish(SUBJECT, &[("Tag", "one"), ("Tag", "two")], "held").await;
    let mut first = rig.sidecar().start().await;
    let request = rig.app.wait_for_requests(1).await.remove(0);
    first.kill().await;

    let _second = rig.sidecar().start().await;
    assert_fields(
        &rig.show(&rig.only_dead_letter().await).await,
        json!({
            "id": request.header("redrive-id"), "reason": "max-deliveries", "attempts": 1,
            "subject": SUBJECT, "data": "held", "headers": {"Tag": ["one", "two"]},
            "payload_missing": false,
        }),
    );
    assert_eq!(rig.app.requests().len(), 1);
}

#[tokio::test]
async fn what_a_native_worker_exhausts_is_copied_once_by_two_sidecars() {
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    rig.publish("theirs").await;
    let message = rig.js.pull(STREAM, CONSUMER).await;
    let mut sidecars = [rig.sidecar().start().await, rig.sidecar().start().await];
    rig.js.respond(&message, "-NAK").await;

    let entry = rig.only_dead_letter().await;
    assert_fields(&rig.show(&entry).await, json!({"reason": "max-deliveries", "data": "theirs"}));
    for sidecar in &mut sidecars {
        sidecar.stop().await;
    }
    assert_eq!(rig.dead_letters().await, [entry]);
    assert!(rig.app.requests().is_empty());
}

#[tokio::test]
async fn what_is_exhausted_while_no_sidecar_runs_is_copied_later() {
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    rig.sidecar().start().await.stop().await;
    rig.publish("theirs").await;
    rig.js.exhaust(STREAM, CONSUMER).await;

    let _sidecar = rig.sidecar().start().await;
    let entry = rig.only_dead_letter().await;
    assert_fields(&rig.show(&entry).await, json!({"reason": "max-deliveries", "data": "theirs"}));
}

#[tokio::test]
async fn a_message_that_is_already_gone_is_recorded_as_missing() {
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    rig.sidecar().start().await.stop().await;
    rig.publish("theirs").await;
    rig.js.exhaust(STREAM, CONSUMER).await;
    rig.js.api(&format!("STREAM.PURGE.{STREAM}"), Value::Null).await;

    let _sidecar = rig.sidecar().start().await;
    assert_fields(&rig.only_dead_letter().await, json!({"sequence": 1, "payload_missing": true}));
}

#[tokio::test]
async fn other_consumers_are_left_alone() {
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    rig.js.add_consumer(STREAM, "shipping", json!({"max_deliver": 1})).await;
    rig.publish("order").await;
    let ours = rig.js.pull(STREAM, CONSUMER).await;
    let _sidecar = rig.sidecar().start().await;
    rig.js.exhaust(STREAM, "shipping").await;
    rig.js.respond(&ours, "-NAK").await;
    assert_fields(&rig.only_dead_letter().await, json!({"consumer": CONSUMER}));
}
