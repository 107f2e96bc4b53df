//! Rates and times, where the obvious counters mislead.

use super::*;

#[tokio::test]
async fn a_stuck_message_pins_the_ack_floor_but_not_the_ack_rate() {
    let rig = Rig::with_consumer(json!({"ack_wait": nanos(600_000)})).await;
    rig.publish("stuck").await;
    rig.js.pull(STREAM, CONSUMER).await;
    let _traffic = (rig.publisher(SUBJECT, 50), rig.workers().start(16));
    let found = diagnose(&rig).await;
    assert_eq!(found.0["backlog"]["ack_floor"], 0);
    found.expect_rate("acks", 50.0);
    found.expect_no_alarm();
}

/// One message in six is the consumer's.
async fn with_gaps(stream: Value) -> (Rig, [Traffic; 2]) {
    let rig = Rig::with(stream, json!({"filter_subject": SUBJECT})).await;
    let publishers = [rig.publisher(SUBJECT, 40), rig.publisher("orders.other", 200)];
    (rig, publishers)
}

#[tokio::test]
async fn the_gaps_that_a_filter_leaves_are_not_counted() {
    let (rig, _publishers) = with_gaps(json!({})).await;
    let _workers = rig.workers().start(8);
    rig.wait_for_more_deliveries(10).await;
    let found = diagnose(&rig).await;
    found.expect_rate("arrivals", 40.0);
    found.expect_rate("acks", 40.0);
    found.expect_rate("redeliveries", 0.0);
}

#[tokio::test]
async fn redeliveries_do_not_hide_in_the_gaps_of_a_work_queue() {
    let (rig, _publishers) = with_gaps(json!({"retention": "workqueue"})).await;
    // The fifth token of an ack subject is the number of the delivery.
    let third_time = |message: &async_nats::Message| match message.reply.as_ref()?.split('.').nth(4)? {
        "1" | "2" => Some("-NAK"),
        _ => Some("+ACK"),
    };
    let _workers = rig.workers().answering(third_time).start(16);
    rig.wait_for_more_deliveries(30).await;
    let found = diagnose(&rig).await;
    found.expect_rate("arrivals", 40.0);
    found.expect_rate("acks", 40.0);
    found.expect_rate("redeliveries", 80.0);
    found.expect_no("endless-retry");
    found.expect_no("ack-wait-too-short");
}

#[tokio::test]
async fn one_message_that_circles_among_gaps_is_counted_as_redeliveries() {
    let (rig, _publishers) = with_gaps(json!({})).await;
    let _workers = poison(&rig, SUBJECT).await;
    rig.wait_for_more_deliveries(20).await;
    let found = diagnose(&rig).await;
    found.expect_rate("acks", 40.0);
    assert!((2.0..20.0).contains(&found.number("/rates/redeliveries")));
    found.expect("endless-retry", "warning");
}

#[tokio::test]
async fn messages_that_retention_discards_are_arrivals_and_not_acks() {
    let rig = Rig::with(json!({"max_msgs": 50}), json!({})).await;
    rig.publish_many("order", 50).await;
    let _traffic = overload(&rig).await;
    let found = diagnose(&rig).await;
    found.expect_rate("arrivals", 100.0);
    assert!(found.number("/rates/acks") < 25.0);
    found.expect_rate("redeliveries", 0.0);
    assert_contains(text(found.expect("retention-risk", "critical"), "evidence"), &["discarded"]);
}

/// The handler takes 100 ms.
#[track_caller]
fn expect_times(found: &Diagnosis, source: &str) {
    assert_eq!(found.0["times"]["handler"]["source"], source);
    for time in ["handler", "publish_to_ack"] {
        let [p50, p99] = ["p50", "p99"].map(|quantile| found.number(&format!("/times/{time}/{quantile}")));
        assert!(0.08 < p50 && p50 <= p99 && p99 < 30.0, "{time} is not in seconds: {p50}, {p99}");
    }
}

#[tokio::test]
async fn handler_times_come_from_a_sidecar() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::ok().after(std::time::Duration::from_millis(100)));
    let _sidecar = rig.sidecar().start().await;
    let _publisher = rig.publisher(SUBJECT, 5);
    rig.app.wait_for_requests(2).await;
    let found = diagnose(&rig).await;
    expect_times(&found, "sidecars");
    found.expect_no_alarm();
}

#[tokio::test]
async fn handler_times_come_from_ack_samples() {
    let rig = Rig::with_consumer(json!({"sample_freq": "100"})).await;
    let _traffic = (rig.publisher(SUBJECT, 20), rig.workers().taking(100).start(16));
    expect_times(&diagnose(&rig).await, "ack samples");
}

#[tokio::test]
async fn handler_times_are_otherwise_unknown() {
    let rig = Rig::new().await;
    let _traffic = (rig.publisher(SUBJECT, 20), rig.workers().taking(100).start(16));
    assert_eq!(diagnose(&rig).await.0["times"].get("handler"), Some(&Value::Null));
}
