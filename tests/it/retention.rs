//! The main job, on every retention policy, with a finite and an unlimited `max_deliver`.

use crate::support::*;

/// `REDRIVE_MAX_ATTEMPTS` is 4; `attempts` is the limit that should be in force.
async fn each_message_is_acked_or_dead_lettered(retention: &str, max_deliver: i64, attempts: u64) {
    let rig = Rig::with(json!({"retention": retention}), json!({"max_deliver": max_deliver})).await;
    rig.app.answer(|request| match request.text() {
        "invalid" => Reply::status(422).body("no such currency"),
        "broken" => Reply::status(500).body("division by zero"),
        "unrouted" => Reply::status(404),
        "routed late" if request.nth == 1 => Reply::status(404),
        _ => Reply::ok(),
    });
    for body in ["invalid", "broken", "unrouted", "routed late", "good 1", "good 2"] {
        rig.publish(body).await;
    }
    let mut sidecar = rig.sidecar().env("REDRIVE_MAX_ATTEMPTS", "4").start().await;
    rig.wait_for_dead_letters(3).await;
    rig.wait_until_drained().await;
    sidecar.stop().await;

    let every_attempt: Vec<u64> = (1..=attempts).collect();
    assert_eq!(rig.app.attempts("good 1"), [1]);
    assert_eq!(rig.app.attempts("good 2"), [1]);
    assert_eq!(rig.app.attempts("invalid"), [1]);
    assert_eq!(rig.app.attempts("routed late"), [1, 2]);
    assert_eq!(rig.app.attempts("broken"), every_attempt);
    assert_eq!(rig.app.attempts("unrouted"), every_attempt);
    for request in rig.app.requests() {
        assert_eq!(request.header("redrive-max-attempts"), attempts.to_string());
    }

    let mut dead = rig.wait_for_dead_letters(3).await;
    dead.sort_by_key(|entry| entry["sequence"].as_u64());
    assert_fields(
        &rig.show(&dead[0]).await,
        json!({"data": "invalid", "reason": "rejected", "status": 422, "attempts": 1, "error": "no such currency"}),
    );
    assert_fields(
        &rig.show(&dead[1]).await,
        json!({"data": "broken", "reason": "failed", "status": 500, "attempts": attempts, "error": "division by zero"}),
    );
    assert_fields(
        &rig.show(&dead[2]).await,
        json!({"data": "unrouted", "reason": "failed", "status": 404, "attempts": attempts}),
    );
    assert_eq!(sidecar.logged("dead letter").len(), 3);

    let kept = if retention == "limits" { 6 } else { 0 };
    eventually("the stream to keep only what its retention says", async || rig.js.message_count(STREAM).await == kept)
        .await;
}

#[tokio::test]
async fn limits_with_finite_max_deliver() {
    each_message_is_acked_or_dead_lettered("limits", 3, 3).await;
}

#[tokio::test]
async fn limits_with_unlimited_max_deliver() {
    each_message_is_acked_or_dead_lettered("limits", -1, 4).await;
}

#[tokio::test]
async fn interest_with_finite_max_deliver() {
    each_message_is_acked_or_dead_lettered("interest", 3, 3).await;
}

#[tokio::test]
async fn interest_with_unlimited_max_deliver() {
    each_message_is_acked_or_dead_lettered("interest", -1, 4).await;
}

#[tokio::test]
async fn work_queue_with_finite_max_deliver() {
    each_message_is_acked_or_dead_lettered("workqueue", 3, 3).await;
}

#[tokio::test]
async fn work_queue_with_unlimited_max_deliver() {
    each_message_is_acked_or_dead_lettered("workqueue", -1, 4).await;
}

#[tokio::test]
async fn a_pairing_that_can_lose_messages_is_warned_about() {
    let rig = Rig::with(json!({"retention": "workqueue"}), json!({"max_deliver": 3})).await;
    let mut sidecar = rig.sidecar().start().await;
    assert_contains(&sidecar.wait_for_log("WARN").await, &["max_deliver is 3", "ORDERS billing --max-deliver=-1"]);
}

#[tokio::test]
async fn two_consumers_of_one_stream_fail_independently() {
    let rig = Rig::with(json!({"retention": "interest"}), json!({})).await;
    rig.js.add_consumer(STREAM, "shipping", json!({})).await;
    let shipping = App::unix().await;
    for (app, accepted) in [(&rig.app, "billable"), (&shipping, "shippable")] {
        app.answer(move |request| Reply::status(if request.body == accepted { 200 } else { 422 }));
    }
    for body in ["billable", "shippable", "neither"] {
        rig.publish(body).await;
    }
    let _billing = rig.sidecar().start().await;
    let second = rig.sidecar().env("REDRIVE_CONSUMER", "shipping");
    let _shipping = second.env("REDRIVE_APP", shipping.url()).start().await;

    let dead = rig.wait_for_dead_letters(4).await;
    let mut deaths: Vec<_> =
        dead.iter().map(|entry| (entry["consumer"].as_str().unwrap(), entry["sequence"].as_u64().unwrap())).collect();
    deaths.sort();
    assert_eq!(deaths, [("billing", 2), ("billing", 3), ("shipping", 1), ("shipping", 3)]);
    let ids: std::collections::HashSet<_> = dead.iter().map(|entry| &entry["id"]).collect();
    assert_eq!(ids.len(), 4);

    rig.wait_until_drained().await;
    rig.js.wait_until_drained(STREAM, "shipping").await;
    assert_eq!((rig.app.requests().len(), shipping.requests().len()), (3, 3));
}
