//! Staying up while the server or the consumer goes away.

use crate::support::*;

#[tokio::test]
async fn work_resumes_after_each_restart_of_the_server() {
    let mut rig = Rig::new().await;
    rig.app.answer(|request| Reply::status(if request.body == "bad" { 422 } else { 200 }));
    let mut sidecar = rig.sidecar().start().await;
    for round in 1..=2 {
        rig.server.stop().await;
        sidecar.wait_for_log("WARN").await;
        rig.start_server().await;
        let good = format!("good {round}");
        rig.publish(good.clone()).await;
        rig.publish("bad").await;
        rig.wait_for_dead_letters(round).await;
        rig.wait_until_drained().await;
        assert_eq!(rig.app.attempts(&good).len(), 1);
    }
    sidecar.stop().await;
}

#[tokio::test]
async fn answers_given_while_the_server_is_away_are_settled_when_it_returns() {
    // With an hour's `ack_wait`, no redelivery can make up for an answer that was dropped.
    let mut rig = Rig::with_consumer(json!({"ack_wait": nanos(3_600_000)})).await;
    let gate = Gate::default();
    let held = gate.clone();
    rig.app.answer(move |request| Reply::status(if request.body == "bad" { 422 } else { 200 }).when(&held));
    rig.publish("good").await;
    rig.publish("bad").await;
    let mut sidecar = rig.sidecar().start().await;
    rig.app.wait_for_requests(2).await;

    rig.server.stop().await;
    sidecar.wait_for_log("WARN").await;
    gate.open();
    eventually("the app to answer", async || rig.app.counts().in_flight == 0).await;
    rig.start_server().await;

    assert_fields(&rig.only_dead_letter().await, json!({"sequence": 2, "reason": "rejected"}));
    assert_eq!(rig.app.requests().len(), 2);
}

#[tokio::test]
async fn advisories_are_still_captured_after_a_restart_of_the_server() {
    let mut rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    rig.publish("theirs").await;
    let message = rig.js.pull(STREAM, CONSUMER).await;
    let _sidecar = rig.sidecar().start().await;
    rig.server.stop().await;
    rig.start_server().await;
    rig.js.respond(&message, "-NAK").await;
    assert_fields(&rig.only_dead_letter().await, json!({"reason": "max-deliveries"}));
}

#[tokio::test]
async fn a_deleted_consumer_is_reported_and_its_successors_limits_are_used() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(500));
    let mut sidecar = rig.sidecar().start().await;
    rig.js.api(&format!("CONSUMER.DELETE.{STREAM}.{CONSUMER}"), Value::Null).await;
    assert_contains(&sidecar.wait_for_log("ERROR").await, &["consumer", "no longer exists"]);

    rig.js.add_consumer(STREAM, CONSUMER, json!({"max_deliver": 2, "max_batch": 1})).await;
    rig.publish("bad").await;
    assert_fields(&rig.only_dead_letter().await, json!({"reason": "failed", "attempts": 2}));
}
