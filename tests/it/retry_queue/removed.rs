//! A message that its stream removes while a sidecar has it, or while it waits.

use super::*;

#[tokio::test]
async fn one_that_expires_between_attempts_dies_whole_and_is_not_sent_again() {
    for retention in ["limits", "workqueue"] {
        let rig = Rig::with(json!({"max_age": nanos(3000), "retention": retention}), json!({})).await;
        fail_the_bad(&rig);
        let _processes = [rig.watcher().start().await, rig.sidecar().env("REDRIVE_BACKOFF", "4s").start().await];
        rig.publish("bad").await;
        let dead = rig.only_dead_letter().await;
        assert_fields(&dead, json!({"reason": "terminated", "error": "no rate", "attempts": 1}));
        assert_fields(&rig.show(&dead).await, json!({"data": "bad", "payload_missing": false}));
        assert_eq!(rig.app.attempts("bad"), [1]);
        let listed = rig.redrive(&["dlq", "ls"]).exits(0).await.stdout();
        assert_contains(&listed, &["removed from its stream while it waited; no rate"]);
    }
}

#[tokio::test]
async fn one_that_expires_while_the_server_is_away_dies_whole_instead_of_getting_a_nak() {
    let mut rig = Rig::with(json!({"max_age": nanos(2000)}), json!({})).await;
    let gate = Gate::default();
    let held = gate.clone();
    rig.app.answer(move |_| Reply::status(500).body("no rate").when(&held));
    let mut sidecar = rig.sidecar().env("REDRIVE_RETRY_QUEUE", "off").start().await;
    rig.publish("bad").await;
    let expiry = tokio::time::sleep(Duration::from_millis(2000));
    rig.app.wait_for_requests(1).await;
    // A server that finds it expired at its start sends no advisory.
    rig.server.stop().await;
    sidecar.wait_for_log("WARN").await;
    expiry.await;
    rig.start_server().await;
    gate.open();
    let dead = rig.wait_for_dead_letters(1).await.remove(0);
    assert_fields(&rig.show(&dead).await, json!({"data": "bad", "error": "no rate", "attempts": 1}));
}

#[tokio::test]
async fn a_retry_does_not_overwrite_a_newer_value() {
    let rig = Rig::with(json!({"max_msgs_per_subject": 1}), json!({})).await;
    fail_the_bad(&rig);
    rig.publish("bad").await;
    let _sidecar = rig.sidecar().env("REDRIVE_BACKOFF", "1h").start().await;
    wait_for_retries(&rig, 1).await;
    rig.publish("newer").await;
    send_retries_now(&rig).await;
    assert_fields(&rig.only_dead_letter().await, json!({"sequence": 1, "payload_missing": false}));
    assert_eq!(rig.app.attempts("bad"), [1]);
}

#[tokio::test]
async fn of_those_removed_in_mid_request_only_one_that_fails_dies() {
    let rig = Rig::with(json!({"max_msgs_per_subject": 1}), json!({})).await;
    let gate = Gate::default();
    let held = gate.clone();
    rig.app.answer(move |request| Reply::status(if request.body == "bad" { 500 } else { 200 }).when(&held));
    let _processes = [rig.watcher().start().await, rig.sidecar().start().await, rig.sidecar().start().await];
    for (sent, body) in ["good", "bad", "good", "newest"].into_iter().enumerate() {
        rig.publish(body).await;
        rig.app.wait_for_requests(sent + 1).await;
    }
    gate.open();
    rig.wait_for_dead_letters(1).await;
    eventually("the advisories to be read", async || {
        let readers = rig.js.api("CONSUMER.LIST.REDRIVE_ADVISORIES", json!({})).await["consumers"].take();
        readers.as_array().unwrap().iter().all(|reader| reader["num_pending"] == 0 && reader["num_ack_pending"] == 0)
    })
    .await;
    assert_fields(&rig.only_dead_letter().await, json!({"sequence": 2, "status": 500, "payload_missing": false}));
}

#[tokio::test]
async fn a_replicas_report_of_a_removal_makes_an_entry_unless_a_running_sidecar_would_have_kept_it() {
    let cluster = Cluster::new().await;
    let js = cluster.connect(0).await;
    js.add_stream(STREAM, "orders.>", json!({"num_replicas": 3, "retention": "workqueue", "max_msgs": 1000})).await;
    js.add_consumer(STREAM, CONSUMER, json!({})).await;
    let redrive = |args: &[&str]| Redrive::new(args).env("NATS_URL", cluster.nodes[0].url());
    let mut watcher = redrive(&["watch"]).start().await;
    let app = App::unix().await;
    let run = || redrive(&["run", "--stream", STREAM, "--consumer", CONSUMER]).env("REDRIVE_APP", app.url());
    let mut sidecar = run().start().await;
    js.publish(SUBJECT, &[], "good").await;
    js.publish(SUBJECT, &[], "good").await;
    eventually("the acks", async || js.message_count(STREAM).await == 0).await;
    let report = async |sequence: u64| {
        let advisory = json!({
            "type": "io.nats.jetstream.advisory.v1.terminated", "timestamp": jiff::Timestamp::now().to_string(),
            "stream": STREAM, "consumer": CONSUMER, "stream_seq": sequence, "deliveries": 1,
            "reason": "Message deleted by stream limits",
        });
        js.publish("$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.ORDERS.billing", &[], advisory.to_string()).await;
    };

    let mut successor = run().start().await;
    sidecar.kill().await;
    report(1).await;
    watcher.wait_for_log("no sidecar answers for it").await;
    assert_eq!(js.message_count("REDRIVE_DLQ").await, 0);

    let _without_a_queue = run().env("REDRIVE_RETRY_QUEUE", "off").start().await;
    successor.kill().await;
    report(2).await;
    eventually("an entry", async || js.message_count("REDRIVE_DLQ").await > 0).await;
}
