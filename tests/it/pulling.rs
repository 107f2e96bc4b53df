//! Pulling only what there is room for, and keeping it alive.

use std::time::Duration;

use crate::support::*;

async fn publish_distinct(rig: &Rig, count: usize, size: usize) {
    for number in 0..count {
        let mut body = number.to_string().into_bytes();
        body.resize(size, b' ');
        rig.publish(body).await;
    }
}

async fn expect_each_delivered_once(rig: &Rig, count: usize) {
    rig.expect_all_processed().await;
    assert_eq!(rig.app.requests().len(), count);
    assert!(rig.app.requests().iter().all(|request| request.nth == 1));
    assert_eq!(rig.deliveries().await, count as u64);
}

#[tokio::test]
async fn a_handler_slower_than_ack_wait_gets_each_message_once() {
    let rig = Rig::with_consumer(json!({"ack_wait": nanos(1000)})).await;
    rig.app.answer(|_| Reply::ok().after(Duration::from_secs(3)));
    publish_distinct(&rig, 3, 10).await;
    let _sidecar = rig.sidecar().start().await;
    expect_each_delivered_once(&rig, 3).await;
}

#[tokio::test]
async fn only_free_slots_are_pulled_for() {
    let rig = Rig::with_consumer(json!({"ack_wait": nanos(2000)})).await;
    let gate = Gate::default();
    let reply = Reply::ok().when(&gate);
    rig.app.answer(move |_| reply.clone());
    publish_distinct(&rig, 50, 10).await;
    let _sidecar = rig.sidecar().env("REDRIVE_CONCURRENCY", "3").start().await;
    rig.app.wait_for_requests(3).await;
    rig.js.wait_for_progress_acks(2).await;
    assert_eq!(rig.deliveries().await, 3);

    gate.open();
    expect_each_delivered_once(&rig, 50).await;
    assert_eq!(rig.app.counts().max_in_flight, 3);
}

#[tokio::test]
async fn no_more_bytes_are_held_than_redrive_memory() {
    const SIZE: usize = 900 << 10;
    let rig = Rig::with_consumer(json!({"ack_wait": nanos(2000)})).await;
    let gate = Gate::default();
    let reply = Reply::ok().when(&gate).after(Duration::from_millis(30));
    rig.app.answer(move |_| reply.clone());
    publish_distinct(&rig, 12, SIZE).await;
    let _sidecar = rig.sidecar().env("REDRIVE_MEMORY", "2MiB").start().await;
    rig.js.wait_for_progress_acks(2).await;
    let held = rig.deliveries().await;
    assert!(held <= 2, "{held} messages of {SIZE} bytes are held");

    gate.open();
    expect_each_delivered_once(&rig, 12).await;
    assert!(rig.app.counts().max_in_flight <= 2);
}

#[tokio::test]
async fn a_message_larger_than_redrive_memory_still_gets_through() {
    let rig = Rig::empty("max_payload: 4MB", Default::default()).await;
    rig.create(json!({}), json!({})).await;
    publish_distinct(&rig, 2, 3 << 20).await;
    let _sidecar = rig.sidecar().env("REDRIVE_MEMORY", "2MiB").start().await;
    expect_each_delivered_once(&rig, 2).await;
}

#[tokio::test]
async fn the_rate_holds_from_the_first_second() {
    let rig = Rig::new().await;
    let _sidecar = rig.sidecar().env("REDRIVE_RATE", "20/s").start().await;
    // Timed from before the first publish: a slow machine can only add to it, and a slow start does not use it up.
    let start = std::time::Instant::now();
    publish_distinct(&rig, 40, 10).await;
    expect_each_delivered_once(&rig, 40).await;
    let requests = rig.app.requests();
    let early = requests.iter().filter(|request| request.at - start < Duration::from_secs(1));
    let early = early.count();
    assert!(early <= 22, "{early} requests in the first second");
}

/// Works off a backlog and then a trickle, with no pull refused and no warning. Returns the pull requests.
async fn pulls_of_a_sidecar(rig: &Rig) -> Vec<Value> {
    publish_distinct(rig, 30, 300).await;
    let mut pulls = rig.js.tap(&format!("$JS.API.CONSUMER.MSG.NEXT.{STREAM}.{CONSUMER}")).await;
    let mut replies = rig.js.tap("_INBOX.>").await;
    let sidecar = rig.sidecar().start().await;
    rig.wait_until_drained().await;
    // Each of these frees a slot while the pull that brought it is still open, which calls for a second pull.
    for number in 0..6 {
        rig.publish(format!("trickle {number}")).await;
        rig.wait_until_drained().await;
    }
    expect_each_delivered_once(rig, 36).await;

    let statuses = replies.drain(&rig.js).await.into_iter().filter_map(|reply| reply.description);
    let refusals: Vec<_> = statuses.filter(|status| status.starts_with("Exceeded")).collect();
    assert_eq!(refusals, [""; 0]);
    let logs = sidecar.logs();
    assert!(logs.iter().all(|log| log["level"] == "INFO"), "{logs:#?}");
    pulls.drain(&rig.js).await.iter().map(|pull| serde_json::from_slice(&pull.payload).unwrap()).collect()
}

/// Under this limit of the consumer, `field` of the pull requests reaches `max`, and is never above it or unset.
async fn pulls_stop_at(limit: &str, field: &str, max: u64) {
    let rig = Rig::with_consumer(json!({limit: max})).await;
    let asked = column(&pulls_of_a_sidecar(&rig).await, field);
    assert!(asked.contains(&max) && asked.iter().all(|value| (1..=max).contains(value)), "{field}: {asked:?}");
}

#[tokio::test]
async fn the_consumers_max_batch_is_respected() {
    pulls_stop_at("max_batch", "batch", 2).await;
}

#[tokio::test]
async fn the_consumers_max_expires_is_respected() {
    pulls_stop_at("max_expires", "expires", nanos(200) as u64).await;
}

/// The server lets a pull that sets no `max_bytes` take any amount, so only the requests can show this.
#[tokio::test]
async fn the_consumers_max_bytes_is_respected() {
    pulls_stop_at("max_bytes", "max_bytes", 1024).await;
}

#[tokio::test]
async fn the_consumers_max_waiting_is_respected() {
    pulls_of_a_sidecar(&Rig::with_consumer(json!({"max_waiting": 1})).await).await;
}

/// The server enforces the limit. The sidecar's part is to keep a failing message pending through its retries, and
/// then not to wait for a later message to show that the app works, since none can be delivered.
#[tokio::test]
async fn max_ack_pending_1_keeps_the_order_through_retries_and_a_dead_letter() {
    pulls_of_a_sidecar(&Rig::with_consumer(json!({"max_ack_pending": 1})).await).await;

    let rig = Rig::with_consumer(json!({"max_ack_pending": 1})).await;
    rig.app.answer(|request| Reply::status(if request.body == "bad" { 500 } else { 200 }));
    for body in ["first", "bad", "last"] {
        rig.publish(body).await;
    }
    let _sidecar = rig.sidecar().env("REDRIVE_MAX_ATTEMPTS", "3").env("REDRIVE_OUTAGE_GRACE", "1h").start().await;
    assert_fields(&rig.only_dead_letter().await, json!({"sequence": 2, "reason": "failed", "attempts": 3}));
    let requests = rig.app.requests();
    assert_eq!(Vec::from_iter(requests.iter().map(|request| request.text())), ["first", "bad", "bad", "bad", "last"]);
}

#[tokio::test]
async fn two_sidecars_share_a_consumer() {
    let rig = Rig::new().await;
    let gate = Gate::default();
    let reply = Reply::ok().when(&gate);
    rig.app.answer(move |_| reply.clone());
    publish_distinct(&rig, 100, 10).await;
    let _first = rig.sidecar().env("REDRIVE_CONCURRENCY", "1").start().await;
    let _second = rig.sidecar().env("REDRIVE_CONCURRENCY", "1").start().await;
    rig.app.wait_for_requests(2).await;
    gate.open();
    expect_each_delivered_once(&rig, 100).await;
}

#[tokio::test]
async fn a_small_max_bytes_still_lets_requests_overlap() {
    let rig = Rig::with_consumer(json!({"max_bytes": 1024})).await;
    rig.app.answer(|_| Reply::hang());
    publish_distinct(&rig, 3, 10).await;
    let _sidecar = rig.sidecar().start().await;
    assert_eq!(rig.app.wait_for_requests(3).await.len(), 3);
}
