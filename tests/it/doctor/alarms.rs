//! False alarms are faults.

use super::*;

#[tokio::test]
async fn a_healthy_consumer_raises_no_alarm() {
    let rig = Rig::new().await;
    let _traffic = (rig.publisher(SUBJECT, 50), rig.workers().taking(5).start(16));
    rig.wait_for_more_deliveries(10).await;
    let found = diagnose(&rig).await;
    found.expect_no_alarm();
    found.expect_rate("arrivals", 50.0);
    found.expect_rate("acks", 50.0);
    assert_fields(&found.0, json!({"stream": STREAM, "consumer": CONSUMER, "skipped": []}));
    assert_contains(text(&found.0, "verdict"), &["healthy"]);
}

#[tokio::test]
async fn an_idle_consumer_raises_no_alarm() {
    let rig = Rig::new().await;
    let found = diagnose(&rig).await;
    found.expect_no_alarm();
    assert_fields(&found.0["rates"], json!({"arrivals": 0.0, "acks": 0.0, "redeliveries": 0.0}));
}

#[tokio::test]
async fn a_narrow_filter_on_a_busy_stream_raises_no_alarm() {
    let rig = Rig::with_consumer(json!({"filter_subject": "orders.rare"})).await;
    let _traffic = (rig.publisher(SUBJECT, 300), rig.publisher("orders.rare", 1), rig.workers().start(1));
    rig.wait_for_more_deliveries(1).await;
    let found = diagnose(&rig).await;
    found.expect_no_alarm();
    assert!(found.number("/rates/arrivals") < 3.0);
}

#[tokio::test]
async fn draining_a_burst_raises_no_alarm() {
    let rig = Rig::new().await;
    rig.publish_many("burst", 2000).await;
    let _traffic = (rig.publisher(SUBJECT, 2), rig.workers().taking(50).start(4));
    rig.wait_for_more_deliveries(10).await;
    let found = diagnose(&rig).await;
    found.expect_no_alarm();
    assert!(found.number("/backlog/pending") > 0.0 && found.number("/rates/growth_per_minute") < 0.0);
    let drain = found.number("/backlog/pending") / (found.number("/rates/acks") - 2.0);
    assert!((0.8 * drain..1.25 * drain).contains(&found.number("/rates/drain_seconds")));
}

#[tokio::test]
async fn a_full_stream_that_was_already_read_raises_no_alarm() {
    let rig = Rig::with(json!({"max_msgs": 300}), json!({})).await;
    rig.publish_many("old", 300).await;
    let _workers = rig.workers().start(16);
    rig.wait_until_drained().await;
    let _publisher = rig.publisher(SUBJECT, 50);
    let found = diagnose(&rig).await;
    found.expect_no_alarm();
    found.expect_rate("arrivals", 50.0);
    found.expect_rate("acks", 50.0);
}
