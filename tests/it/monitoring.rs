//! Metrics, the alerts and the dashboard that use them, tracing headers and CloudEvents.

use std::collections::{BTreeMap, BTreeSet};

use crate::admin::Admin;
use crate::support::*;

const ALERTS: &str = include_str!("../../config/prometheus/alerts.yml");
const DASHBOARD: &str = include_str!("../../config/grafana/redrive.json");
const DOCS: &str = include_str!("../../docs/monitoring.md");

/// Each series, with its labels, and its value.
pub async fn scrape(admin: &Admin) -> BTreeMap<String, f64> {
    let text = admin.get("/metrics").await.1;
    let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

pub async fn wait_for(admin: &Admin, expected: &[(&str, u32)]) {
    for (series, value) in expected {
        let what = format!("{series} to be {value}");
        eventually(&what, async || scrape(admin).await.get(*series) == Some(&f64::from(*value))).await;
    }
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| word.starts_with("redrive_")).collect()
}

#[tokio::test]
async fn a_sidecar_counts_what_came_of_each_delivery() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    rig.app.answer(|request| match (request.text(), request.nth) {
        ("bad", _) => Reply::status(422),
        ("flaky", 1) => Reply::status(500),
        ("early", 1) => Reply::status(503),
        _ => Reply::ok(),
    });
    let _sidecar = admin.on(rig.sidecar()).args(&["--dlq-max-bytes", "1MiB"]).start().await;
    for body in ["fine", "bad", "flaky", "early"] {
        rig.publish(body).await;
    }
    let expected = [
        (r#"redrive_deliveries_total{outcome="accepted"}"#, 3),
        (r#"redrive_deliveries_total{outcome="rejected"}"#, 1),
        (r#"redrive_deliveries_total{outcome="failed"}"#, 1),
        (r#"redrive_deliveries_total{outcome="not_now"}"#, 1),
        (r#"redrive_deliveries_total{outcome="timeout"}"#, 0),
        (r#"redrive_dead_letters_total{reason="rejected"}"#, 1),
        (r#"redrive_dead_letters_total{reason="failed"}"#, 0),
        (r#"redrive_app_state{state="healthy"}"#, 1),
        ("redrive_handler_duration_seconds_count", 6),
        ("redrive_publish_to_ack_seconds_count", 3),
        ("redrive_dlq_messages", 1),
        ("redrive_dlq_max_bytes", 1 << 20),
        ("redrive_dlq_write_failures_total", 0),
        ("redrive_in_flight", 0),
        ("redrive_ready", 1),
    ];
    wait_for(&admin, &expected).await;
    let metrics = scrape(&admin).await;
    assert_eq!(rig.js.stream(DLQ).await["state"]["bytes"].as_f64(), Some(metrics["redrive_dlq_bytes"]));
    assert!(metrics["redrive_dlq_oldest_entry_age_seconds"] > 0.0);
}

#[tokio::test]
async fn a_sidecar_shows_its_backlog_and_what_is_in_flight() {
    let (rig, admin) = (Rig::with_consumer(json!({"max_ack_pending": 1})).await, Admin::new());
    rig.app.answer(|_| Reply::hang());
    rig.publish_many("order", 5).await;
    let _sidecar = admin.on(rig.sidecar()).args(&["--concurrency", "1"]).start().await;
    let expected = [
        ("redrive_in_flight", 1),
        ("redrive_limit", 1),
        ("redrive_consumer_pending", 4),
        ("redrive_consumer_unacknowledged", 1),
    ];
    wait_for(&admin, &expected).await;
}

#[tokio::test]
async fn a_watcher_counts_its_dead_letters_and_the_writes_that_fail() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    let _watcher = admin.on(rig.watcher()).args(&["--dlq-max-bytes", "1KiB"]).start().await;
    rig.publish("x".repeat(2048)).await;
    rig.js.terminate(STREAM, CONSUMER).await;
    eventually("a write to fail", async || scrape(&admin).await["redrive_dlq_write_failures_total"] > 0.0).await;
    let terminated = r#"redrive_dead_letters_total{consumer="billing",reason="terminated",stream="ORDERS"}"#;
    wait_for(&admin, &[(terminated, 0), ("redrive_dlq_oldest_entry_age_seconds", 0)]).await;

    rig.js.update_stream(DLQ, json!({"max_bytes": -1})).await;
    wait_for(&admin, &[(terminated, 1), ("redrive_dlq_messages", 1), ("redrive_dlq_max_bytes", 0)]).await;
    let text = admin.get("/metrics").await.1;
    assert_contains(&text, &[r#"redrive_info{consumer="*",role="watch",stream="*""#]);
    assert!(!text.contains("redrive_app_state") && !text.contains("redrive_deliveries_total"), "{text}");
}

#[tokio::test]
async fn the_alerts_the_dashboard_and_the_docs_name_only_metrics_that_exist() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    let _sidecar = admin.on(rig.sidecar()).start().await;
    wait_for(&admin, &[("redrive_consumer_pending", 0), ("redrive_backlog", 0)]).await;
    let text = admin.get("/metrics").await.1;
    for file in [ALERTS, DASHBOARD, DOCS] {
        let named = metrics_in(file);
        assert!(!named.is_empty() && named.is_subset(&metrics_in(&text)), "{:?}", &named - &metrics_in(&text));
    }
    for family in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(metrics_in(DOCS).contains(family), "docs/monitoring.md lacks {family}");
    }
    serde_json::from_str::<Value>(DASHBOARD).expect("the dashboard is JSON");
}

#[tokio::test]
async fn the_trace_context_reaches_the_app_on_a_replay_too() {
    let rig = Rig::new().await;
    let context =
        [("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"), ("tracestate", "a=1,b=two")];
    rig.app.answer(|_| Reply::status(422));
    rig.js.publish(SUBJECT, &context, "an order").await;
    let _sidecar = rig.dead_letter_published().await;
    rig.replay(&["--all"]).exits(0).await;
    for request in rig.app.wait_for_requests(2).await {
        assert_eq!(context.map(|(name, _)| (name, request.header(name))), context);
    }
}

#[tokio::test]
async fn a_message_is_described_as_an_event_unless_it_is_one_already() {
    let rig = Rig::new().await;
    let own = [("ce-specversion", "1.0"), ("ce-id", "7"), ("ce-source", "/shop"), ("ce-type", "shop.order")];
    rig.publish("{}").await;
    rig.js.publish(SUBJECT, &own, "binary").await;
    rig.js.publish(SUBJECT, &[("Content-Type", "application/cloudevents+json")], "structured").await;
    let _sidecar = rig.sidecar().args(&["--format", "cloudevents", "--concurrency", "1"]).start().await;
    let requests = rig.app.wait_for_requests(3).await;
    let attributes = |index: usize| {
        let names = requests[index].headers.keys().map(|name| name.as_str()).filter(|name| name.starts_with("ce-"));
        names.map(|name| (name, requests[index].header(name))).collect::<BTreeMap<_, _>>()
    };

    let described = [
        ("ce-specversion", "1.0"),
        ("ce-id", requests[0].header("redrive-id")),
        ("ce-source", "/jetstream/ORDERS"),
        ("ce-type", SUBJECT),
        ("ce-subject", SUBJECT),
        ("ce-time", requests[0].header("redrive-published")),
    ];
    assert_eq!([attributes(0), attributes(1), attributes(2)], [described.into(), own.into(), BTreeMap::new()]);
    assert_eq!((requests[0].text(), requests[0].header("content-type")), ("{}", "application/json"));
}

#[tokio::test]
async fn a_watcher_shows_0_before_the_first_death_of_a_consumer_that_came_later() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    let _watcher = admin.on(rig.watcher()).start().await;
    rig.js.add_consumer(STREAM, "late", json!({})).await;
    rig.publish("an order").await;
    rig.js.terminate(STREAM, "late").await;
    eventually("the death to be counted", async || admin.status().await["dead_letters"] == 1).await;
    let of = |name| format!(r#"redrive_dead_letters_total{{consumer="{name}",reason="terminated",stream="ORDERS"}}"#);
    for expected in [0.0, 1.0] {
        let metrics = scrape(&admin).await;
        assert_eq!((metrics[&of("late")], metrics[&of(CONSUMER)]), (expected, 0.0));
        assert_eq!(metrics.keys().filter(|series| series.starts_with("redrive_info")).count(), 1);
    }
}
