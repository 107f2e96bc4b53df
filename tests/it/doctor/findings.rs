//! The findings that no setting of the consumer fixes.

use async_nats::ConnectOptions;

use super::*;

#[tokio::test]
async fn too_few_workers_are_too_slow_and_no_setting_is_offered() {
    let rig = Rig::new().await;
    let _traffic = overload(&rig).await;
    let found = diagnose(&rig).await;
    assert_eq!(found.alarms(), ["too-slow"]);
    let finding = found.expect("too-slow", "warning");
    assert_contains(text(finding, "fix"), &["No consumer setting helps", "more workers"]);
    assert_eq!(finding.get("command"), None);
    found.expect_rate("growth_per_minute", 85.0 * 60.0);
    assert_eq!(found.0["rates"]["drain_seconds"], Value::Null);
}

#[tokio::test]
async fn a_backlog_that_nobody_pulls_has_no_workers() {
    let rig = Rig::new().await;
    rig.publish_many("order", 20).await;
    let found = diagnose(&rig).await;
    found.expect("no-workers", "critical");
    assert_eq!(
        found.0["backlog"],
        json!({"pending": 20, "unacknowledged": 0, "redelivered": 0, "waiting_pulls": 0, "ack_floor": 0, "retries_waiting": 0, "queued": 0})
    );
}

#[tokio::test]
async fn the_report_for_people_starts_with_the_verdict() {
    let rig = Rig::new().await;
    rig.publish_many("order", 20).await;
    let report = rig.redrive(&["doctor", "--window", "1s"]).exits(3).await.stdout();
    assert_contains(report.lines().next().unwrap(), &["ORDERS/billing", "nobody"]);
    assert_contains(&report, &["no-workers", "unknown", "--sample"]);
}

#[tokio::test]
async fn consumers_that_all_lag_together_are_server_bound() {
    let rig = Rig::new().await;
    rig.js.add_consumer(STREAM, "audit", json!({})).await;
    let _audit = rig.workers().of("audit").taking(50).start(1);
    let _traffic = overload(&rig).await;
    diagnose(&rig).await.expect("server-bound", "warning");
}

#[tokio::test]
async fn a_consumer_that_lags_alone_is_not_server_bound() {
    let rig = Rig::new().await;
    rig.js.add_consumer(STREAM, "audit", json!({})).await;
    let _audit = rig.workers().of("audit").start(16);
    let _traffic = overload(&rig).await;
    assert_eq!(diagnose(&rig).await.alarms(), ["too-slow"]);
}

#[tokio::test]
async fn the_monitoring_port_shows_a_store_that_is_nearly_full() {
    let port = Port::reserve();
    let config = format!("http: \"{}\"\njetstream {{ store_dir: store, max_memory_store: 1000000 }}", port.address);
    let rig = Rig::empty(&config, ConnectOptions::new()).await;
    rig.create(json!({"storage": "memory"}), json!({})).await;
    rig.publish(vec![b'x'; 950_000]).await;
    rig.js.respond(&rig.js.pull(STREAM, CONSUMER).await, "+ACK").await;
    let found = Diagnosis::from(doctor(&rig).args(&["--monitor-url", &format!("http://{}", port.address)])).await;
    assert_contains(text(found.expect("server-bound", "warning"), "evidence"), &["memory store", "cores"]);
}

#[tokio::test]
async fn a_replica_that_is_down_lags() {
    let mut cluster = Cluster::new().await;
    let js = cluster.connect(0).await;
    js.add_stream(STREAM, "orders.>", json!({"num_replicas": 3})).await;
    cluster.leader(STREAM, None).await;
    js.add_consumer(STREAM, CONSUMER, json!({})).await;
    // The node that leads neither is stopped, so that no election blurs the picture.
    let leaders = [cluster.leader(STREAM, None).await, cluster.leader(STREAM, Some(CONSUMER)).await];
    let follower = (0..3).find(|node| !leaders.contains(node)).unwrap();
    cluster.nodes[follower].stop().await;
    let js = cluster.connect(leaders[0]).await;
    js.publish(SUBJECT, &[], "missed").await;
    eventually("the cluster to miss the replica", async || {
        let Some(list) = js.try_api("STREAM.LIST", Value::Null).await else { return false };
        let replicas = list["streams"][0]["cluster"]["replicas"].as_array();
        replicas.is_some_and(|replicas| replicas.iter().any(|replica| replica["current"] != true))
    })
    .await;

    let command = Redrive::new(&["doctor", "--window", "3s", "--json"]);
    let found = Diagnosis::from(command.env("NATS_URL", cluster.nodes[leaders[0]].url())).await;
    assert_contains(text(found.expect("replica-lag", "warning"), "evidence"), &[&format!("n{follower}")]);
}

#[tokio::test]
async fn a_lagging_consumer_is_told_before_the_stream_discards() {
    let rig = Rig::with(json!({"max_msgs": 20_000}), json!({})).await;
    let _traffic = overload(&rig).await;
    let found = diagnose(&rig).await;
    assert_contains(text(found.expect("retention-risk", "critical"), "evidence"), &["max_msgs", "in about"]);
}

#[tokio::test]
async fn unread_messages_that_were_already_discarded_are_counted() {
    let rig = Rig::with(json!({"max_msgs": 10}), json!({})).await;
    rig.publish("read").await;
    rig.js.respond(&rig.js.pull(STREAM, CONSUMER).await, "+ACK").await;
    rig.publish_many("order", 47).await;
    let found = diagnose(&rig).await;
    assert_contains(text(found.expect("retention-risk", "critical"), "evidence"), &["discarded", "37"]);
}

#[tokio::test]
async fn steady_deaths_are_exhausting_and_have_no_dlq_until_a_watcher_runs() {
    let rig = Rig::with_consumer(json!({"max_deliver": 2})).await;
    let _traffic = (rig.publisher(SUBJECT, 10), rig.workers().answering(|_| Some("-NAK")).start(4));
    let found = diagnose(&rig).await;
    assert_eq!(found.expect("exhausting", "warning").get("command"), None);
    assert_contains(text(found.expect("no-dlq", "warning"), "fix"), &["redrive watch"]);

    let _watcher = rig.watcher().start().await;
    let found = diagnose(&rig).await;
    found.expect_no("no-dlq");
    assert_eq!(found.alarms(), ["exhausting"]);
}

#[tokio::test]
async fn no_dlq_is_only_a_note_while_nothing_fails() {
    let rig = Rig::with_consumer(json!({"max_deliver": 5})).await;
    let found = diagnose(&rig).await;
    found.expect("no-dlq", "info");
    found.expect_no_alarm();
}

#[tokio::test]
async fn settings_that_lose_messages_are_unsafe() {
    let rig = Rig::with_consumer(json!({"ack_policy": "none"})).await;
    rig.js.add_consumer(STREAM, "cumulative", json!({"ack_policy": "all"})).await;
    rig.js.add_stream("EVENTS", "events.>", json!({"retention": "interest"})).await;
    rig.js.add_consumer("EVENTS", "limited", json!({"max_deliver": 3})).await;
    let lines = doctor(&rig).exits(3).await.json_lines();
    assert_eq!(lines.len(), 3);
    for line in lines {
        println!("{line}");
        Diagnosis(line).expect("unsafe-config", "warning");
    }
}
