//! How many attempts a message gets, and the waits between them.

use std::time::Duration;

use crate::support::*;

async fn attempts_until_death(max_deliver: i64, max_attempts: &str) -> usize {
    let rig = Rig::with_consumer(json!({"max_deliver": max_deliver})).await;
    rig.app.answer(|_| Reply::status(500));
    rig.publish("bad").await;
    let _sidecar = rig.sidecar().env("REDRIVE_MAX_ATTEMPTS", max_attempts).start().await;
    let dead = rig.only_dead_letter().await;
    let attempts = rig.app.requests().len();
    assert_fields(&dead, json!({"reason": "failed", "attempts": attempts}));
    attempts
}

#[tokio::test]
async fn max_deliver_1_is_one_attempt() {
    assert_eq!(attempts_until_death(1, "5").await, 1);
}

#[tokio::test]
async fn max_deliver_0_is_no_limit_from_the_server() {
    assert_eq!(attempts_until_death(0, "7").await, 7);
}

#[tokio::test]
async fn max_attempts_wins_where_it_is_lower() {
    assert_eq!(attempts_until_death(10, "2").await, 2);
}

#[tokio::test]
async fn max_attempts_0_leaves_the_limit_to_the_consumer() {
    assert_eq!(attempts_until_death(7, "0").await, 7);
}

#[tokio::test]
async fn with_no_limit_anywhere_a_message_is_retried_until_it_succeeds() {
    let rig = Rig::new().await;
    rig.app.answer(|request| Reply::status(if request.nth < 12 { 500 } else { 200 }));
    rig.publish("stubborn").await;
    let _sidecar = rig.sidecar().env("REDRIVE_MAX_ATTEMPTS", "0").start().await;
    rig.expect_all_processed().await;
    assert_eq!(rig.app.attempts("stubborn"), Vec::from_iter(1..=12));
}

#[tokio::test]
async fn attempts_survive_a_restart_of_the_sidecar() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(500));
    rig.publish("bad").await;
    let sidecar = || rig.sidecar().env("REDRIVE_MAX_ATTEMPTS", "2").env("REDRIVE_BACKOFF", "3s");
    let mut first = sidecar().start().await;
    rig.app.wait_for_requests(1).await;
    first.stop().await;
    let _second = sidecar().start().await;
    assert_fields(&rig.only_dead_letter().await, json!({"attempts": 2}));
    assert_eq!(rig.app.attempts("bad"), [1, 2]);
}

/// A wait that is too short fails the assertion. One that took the consumer's hour
/// would outlast the test.
async fn waits_are_the_configured_ones(consumer: Value) {
    let rig = Rig::with_consumer(consumer).await;
    rig.app.answer(|_| Reply::status(500));
    rig.publish("bad").await;
    let sidecar = rig.sidecar().env("REDRIVE_MAX_ATTEMPTS", "4");
    let _sidecar = sidecar.env("REDRIVE_BACKOFF", "200ms,600ms").start().await;
    assert_fields(&rig.only_dead_letter().await, json!({"reason": "failed", "attempts": 4}));
    assert_eq!(rig.app.attempts("bad"), [1, 2, 3, 4]);

    for (pair, millis) in rig.app.requests().windows(2).zip([200, 600, 600]) {
        let waited = pair[1].at - pair[0].at;
        let least = Duration::from_millis(millis).mul_f64(0.8);
        assert!(waited >= least, "waited {waited:?} for a step of {millis} ms");
    }
}

const HOUR: u64 = 3_600_000;

#[tokio::test]
async fn the_last_backoff_step_repeats() {
    waits_are_the_configured_ones(json!({"ack_wait": nanos(HOUR)})).await;
}

#[tokio::test]
async fn a_consumers_rising_backoff_does_not_lengthen_the_waits() {
    let backoff = [2000, HOUR, 2 * HOUR].map(nanos);
    waits_are_the_configured_ones(json!({"max_deliver": 10, "backoff": backoff})).await;
}

#[tokio::test]
async fn a_consumers_falling_backoff_does_not_shorten_the_waits() {
    let backoff = [HOUR, 2000].map(nanos);
    waits_are_the_configured_ones(json!({"max_deliver": 10, "backoff": backoff})).await;
}

#[tokio::test]
async fn a_waiting_retry_does_not_hold_up_other_messages() {
    let rig = Rig::new().await;
    rig.app.answer(|request| Reply::status(if request.body == "bad" { 500 } else { 200 }));
    rig.publish("bad").await;
    rig.publish("good").await;
    let sidecar = rig.sidecar().env("REDRIVE_CONCURRENCY", "1");
    let _sidecar = sidecar.env("REDRIVE_BACKOFF", "1h").start().await;
    let requests = rig.app.wait_for_requests(2).await;
    assert_eq!([requests[0].text(), requests[1].text()], ["bad", "good"]);
}
