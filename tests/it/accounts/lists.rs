//! The API's paged lists.

use super::*;

#[tokio::test]
async fn lists_are_read_to_their_end_with_each_consumer_once() {
    let rig = Rig::new().await;
    for count in [256, 300] {
        for number in 1..count {
            rig.js.add_consumer(STREAM, &format!("c{number}"), json!({"mem_storage": true})).await;
        }
        let mut doctor = rig.redrive(&["doctor", "--window", "1s", "--json"]).spawn();
        doctor.wait().await;
        assert_eq!(doctor.json_lines().len(), count);
    }
}

#[tokio::test]
async fn a_stream_that_is_offline_is_named_and_the_list_is_not_taken_as_whole() {
    let mut cluster = Cluster::new().await;
    let js = cluster.connect(0).await;
    js.add_stream("AWAY", "away", json!({})).await;
    js.add_stream("HERE", "here", json!({"num_replicas": 3})).await;
    let away = cluster.leader("AWAY", None).await;
    let url = cluster.nodes[(away + 1) % 3].url();
    let redrive = |args: &[&str]| Redrive::new(args).env("NATS_URL", &url);
    redrive(&["setup"]).exits(0).await;
    redrive(&["dlq", "import", "tests/fixtures/format-1.export.jsonl"]).exits(0).await;
    cluster.nodes[away].stop().await;

    let mut watcher = redrive(&["watch"]).start().await;
    assert_contains(&watcher.wait_for_log("cannot list the work queues").await, &["lacks AWAY"]);

    cluster.leader("HERE", None).await;
    let to = |subject| redrive(&["dlq", "replay", "1", "--yes", "--json", "--to", subject]);
    assert_contains(&to("away").exits(1).await.stderr(), &["no stream that can be reached", "lacks AWAY"]);
    assert_fields(&to("here").exits(0).await.totals(), json!({"processed": 1}));
}
