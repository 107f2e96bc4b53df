//! The findings that a setting fixes: the printed command, run by the real CLI, clears each.

use super::*;

async fn apply_fix(rig: &Rig, finding: &Value) {
    assert_contains(text(finding, "fix"), &[text(finding, "command")]);
    run_printed(rig, text(finding, "command")).await;
}

async fn wait_for_redeliveries_to_end(rig: &Rig) {
    eventually("redeliveries to end", async || rig.consumer().await["num_redelivered"] == 0).await;
}

#[tokio::test]
async fn a_higher_cap_clears_a_stall() {
    let rig = Rig::with_consumer(json!({"max_ack_pending": 3, "ack_wait": nanos(600_000)})).await;
    let _workers = fill_max_ack_pending(&rig).await;
    apply_fix(&rig, diagnose(&rig).await.expect("stalled", "critical")).await;
    let _publisher = rig.publisher(SUBJECT, 20);
    rig.wait_for_more_deliveries(20).await;
    diagnose(&rig).await.expect_no_alarm();
}

#[tokio::test]
async fn a_higher_cap_clears_too_slow_when_the_cap_holds_workers_back() {
    let rig = Rig::with_consumer(json!({"max_ack_pending": 2})).await;
    rig.publish_many("order", 5).await;
    let _traffic = (rig.publisher(SUBJECT, 40), rig.workers().taking(250).start(40));
    rig.wait_for_more_deliveries(4).await;
    apply_fix(&rig, diagnose(&rig).await.expect("too-slow", "warning")).await;
    diagnose(&rig).await.expect_no_alarm();
}

/// Handlers take four times as long as the consumer waits for them.
async fn clears_a_short_wait(consumer: Value) {
    let rig = Rig::with_consumer(consumer).await;
    let _traffic = (rig.publisher(SUBJECT, 4), rig.workers().taking(800).start(40));
    rig.wait_for_more_deliveries(15).await;
    let found = diagnose(&rig).await;
    found.expect_no("over-fetching");
    found.expect_no("endless-retry");
    apply_fix(&rig, found.expect("ack-wait-too-short", "warning")).await;
    let config = rig.consumer().await["config"].take();
    assert!(config["ack_wait"].as_f64().unwrap() > 1.6e9 && config["backoff"].is_null(), "{config}");
    wait_for_redeliveries_to_end(&rig).await;
    rig.wait_for_more_deliveries(5).await;
    diagnose(&rig).await.expect_no_alarm();
}

#[tokio::test]
async fn a_longer_ack_wait_ends_repeated_work() {
    clears_a_short_wait(json!({"ack_wait": nanos(200)})).await;
}

#[tokio::test]
async fn a_backoff_that_overrides_ack_wait_goes_too() {
    clears_a_short_wait(json!({"backoff": [nanos(200), nanos(200)], "max_deliver": 50})).await;
}

#[tokio::test]
async fn a_lower_cap_and_fetch_size_clear_over_fetching() {
    let rig = Rig::with_consumer(json!({"ack_wait": nanos(1000)})).await;
    rig.publish_many("order", 1000).await;
    let greedy = rig.workers().fetching(200).taking(30).start(1);
    eventually("redeliveries", async || rig.consumer().await["ack_floor"]["stream_seq"].as_u64() > Some(35)).await;
    apply_fix(&rig, diagnose(&rig).await.expect("over-fetching", "warning")).await;
    greedy.stop().await;
    let cap = rig.consumer().await["config"]["max_ack_pending"].as_u64().unwrap();
    assert!((1..33).contains(&cap), "{cap} cannot be cleared in one ack_wait");

    let _modest = rig.workers().fetching(cap as usize).taking(30).start(1);
    eventually("the surplus to clear", async || rig.consumer().await["num_ack_pending"].as_u64() <= Some(cap)).await;
    wait_for_redeliveries_to_end(&rig).await;
    diagnose(&rig).await.expect_no_alarm();
}

#[tokio::test]
async fn a_delivery_limit_ends_an_endless_retry() {
    let rig = Rig::new().await;
    let _workers = poison(&rig, SUBJECT).await;
    rig.wait_for_more_deliveries(3).await;
    let found = diagnose(&rig).await;
    assert_eq!(found.alarms(), ["endless-retry"]);
    let _watcher = rig.watcher().start().await;
    apply_fix(&rig, found.expect("endless-retry", "warning")).await;
    let found = diagnose(&rig).await;
    // The message's end may fall into the window.
    assert!(found.alarms().iter().all(|alarm| *alarm == "exhausting"), "{:?}", found.alarms());
    assert!(found.number("/rates/redeliveries") < 1.0);
}

#[tokio::test]
async fn lifting_max_deliver_makes_a_sidecar_on_an_interest_stream_safe() {
    let rig = Rig::with(json!({"retention": "interest"}), json!({"max_deliver": 3})).await;
    let _sidecar = rig.sidecar().start().await;
    apply_fix(&rig, diagnose(&rig).await.expect("unsafe-config", "warning")).await;
    diagnose(&rig).await.expect_no("unsafe-config");
}

#[tokio::test]
async fn an_inactive_threshold_can_be_removed() {
    let rig = Rig::with_consumer(json!({"inactive_threshold": nanos(600_000)})).await;
    apply_fix(&rig, diagnose(&rig).await.expect("unsafe-config", "info")).await;
    diagnose(&rig).await.expect_no("unsafe-config");
}

#[tokio::test]
async fn resuming_clears_paused() {
    let rig = Rig::new().await;
    let version = rig.js.client.server_info().version;
    // Older servers cannot pause.
    if !version.starts_with("2.9.") && !version.starts_with("2.10.") {
        let pause = json!({"pause_until": "2099-01-01T00:00:00Z"});
        rig.js.api(&format!("CONSUMER.PAUSE.{STREAM}.{CONSUMER}"), pause).await;
        rig.publish_many("order", 5).await;
        let found = diagnose(&rig).await;
        assert_eq!(found.alarms(), ["paused"]);
        apply_fix(&rig, found.expect("paused", "warning")).await;
    }
    let _workers = rig.workers().start(1);
    rig.wait_until_drained().await;
    diagnose(&rig).await.expect_no_alarm();
}
