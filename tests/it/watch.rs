//! `redrive watch`: a DLQ beside consumers that stay as they are.

use crate::support::*;

const ADVISORIES: &str = "REDRIVE_ADVISORIES";
const EXHAUSTED: &str = "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.ORDERS.billing";

fn once() -> Value {
    json!({"max_deliver": 1})
}

/// A rig whose advisories are being stored, with no watcher running.
async fn watched_before(stream: Value) -> Rig {
    let rig = Rig::with(stream, once()).await;
    rig.watcher().start().await.stop().await;
    rig
}

async fn publish_and_exhaust(rig: &Rig, body: &'static str) {
    rig.publish(body).await;
    rig.js.exhaust(STREAM, CONSUMER).await;
}

/// Waits until `count` advisories are stored and every reader is done with them, so that no entry is still to come.
pub async fn wait_until_read(js: &JetStream, stream: &str, count: u64) {
    eventually("the advisories to be stored", async || js.message_count(stream).await >= count).await;
    for name in js.api(&format!("CONSUMER.NAMES.{stream}"), Value::Null).await["consumers"].as_array().unwrap() {
        js.wait_until_drained(stream, name.as_str().unwrap()).await;
    }
}

async fn bodies(rig: &Rig, count: usize) -> Vec<String> {
    let mut bodies = Vec::new();
    for entry in rig.wait_for_dead_letters(count).await {
        bodies.push(rig.show(&entry).await["data"].as_str().unwrap().to_owned());
    }
    bodies.sort();
    bodies
}

async fn expect_missing(rig: &Rig, why: &str) {
    let entry = rig.show(&rig.wait_for_dead_letters(1).await[0]).await;
    assert_fields(&entry, json!({"sequence": 1, "payload_missing": true, "size": 0}));
    assert_eq!(entry["data"].as_str().unwrap_or_default(), "");
    assert_contains(&entry.to_string(), &[why]);
}

/// Kills a message on each of three consumers, two of them created after the watcher started.
/// Returns those captured.
async fn captured_by(scope: &[&str], count: usize) -> Vec<String> {
    let rig = Rig::with_consumer(once()).await;
    let _watcher = rig.watcher().args(scope).start().await;
    rig.js.add_consumer(STREAM, "shipping", once()).await;
    rig.js.add_stream("MAIL", "mail.>", json!({})).await;
    rig.js.add_consumer("MAIL", CONSUMER, once()).await;
    rig.js.publish("mail.out", &[], "a letter").await;
    rig.publish("an order").await;
    for (stream, consumer) in [("MAIL", CONSUMER), (STREAM, "shipping"), (STREAM, CONSUMER)] {
        rig.js.exhaust(stream, consumer).await;
    }
    wait_until_read(&rig.js, ADVISORIES, count as u64).await;
    let name = |entry: &Value| ["stream", "consumer"].map(|field| entry[field].as_str().unwrap()).join("/");
    let mut names: Vec<_> = rig.wait_for_dead_letters(count).await.iter().map(name).collect();
    names.sort();
    names
}

#[tokio::test]
async fn an_exhausted_message_is_copied_and_its_consumer_is_not_touched() {
    let rig = Rig::with_consumer(once()).await;
    let config = rig.consumer().await["config"].take();
    let mut watcher = rig.watcher().start().await;
    rig.js.publish(SUBJECT, &[("Tag", "one"), ("Tag", "two")], "an order").await;
    rig.js.exhaust(STREAM, CONSUMER).await;
    rig.publish("not for the watcher").await;

    assert_fields(
        &rig.show(&rig.wait_for_dead_letters(1).await[0]).await,
        json!({
            "stream": STREAM, "consumer": CONSUMER, "sequence": 1, "reason": "max-deliveries", "attempts": 1,
            "subject": SUBJECT, "data": "an order", "headers": {"Tag": ["one", "two"]}, "payload_missing": false,
        }),
    );
    watcher.stop().await;
    assert_fields(&rig.consumer().await, json!({"config": config, "num_pending": 1}));
    assert_eq!(rig.js.message_count(STREAM).await, 2);
    assert!(rig.js.stream(ADVISORIES).await["config"]["max_age"].as_u64().unwrap() > 0);
}

#[tokio::test]
async fn a_terminated_message_is_copied_with_the_reason_given() {
    let rig = Rig::new().await;
    let _watcher = rig.watcher().start().await;
    // 2.9 ignores a termination that has a reason.
    let has_reasons = !rig.js.client.server_info().version.starts_with("2.9.");
    rig.publish("an order").await;
    let message = rig.js.pull(STREAM, CONSUMER).await;
    rig.js.respond(&message, if has_reasons { "+TERM no such customer" } else { "+TERM" }).await;

    let entry = rig.show(&rig.only_dead_letter().await).await;
    assert_fields(&entry, json!({"reason": "terminated", "data": "an order"}));
    if has_reasons {
        assert_fields(&entry, json!({"error": "no such customer"}));
    }
}

#[tokio::test]
async fn the_account_scope_takes_later_streams_and_consumers() {
    assert_eq!(captured_by(&[], 3).await, ["MAIL/billing", "ORDERS/billing", "ORDERS/shipping"]);
}

#[tokio::test]
async fn the_stream_scope_takes_later_consumers_and_no_other_stream() {
    assert_eq!(captured_by(&["--stream", STREAM], 2).await, ["ORDERS/billing", "ORDERS/shipping"]);
}

#[tokio::test]
async fn the_consumer_scope_takes_no_other_consumer() {
    assert_eq!(captured_by(&["--stream", STREAM, "--consumer", CONSUMER], 1).await, ["ORDERS/billing"]);
}

#[tokio::test]
async fn a_push_consumer_is_watched_too() {
    let rig = Rig::with_consumer(json!({"deliver_subject": "pushed", "max_deliver": 2})).await;
    let _watcher = rig.watcher().start().await;
    let mut pushed = rig.js.tap("pushed").await;
    rig.publish("an order").await;
    for _ in 0..2 {
        rig.js.respond(&pushed.next().await, "-NAK").await;
    }
    let entry = rig.show(&rig.wait_for_dead_letters(1).await[0]).await;
    assert_fields(&entry, json!({"reason": "max-deliveries", "attempts": 2, "data": "an order"}));
}

#[tokio::test]
async fn deaths_in_redrives_own_streams_are_ignored() {
    let rig = Rig::with_consumer(once()).await;
    let _watcher = rig.watcher().start().await;
    publish_and_exhaust(&rig, "an order").await;
    let dead = rig.wait_for_dead_letters(1).await;
    wait_until_read(&rig.js, ADVISORIES, 1).await;
    for stream in [DLQ, ADVISORIES] {
        rig.js.add_consumer(stream, "curious", once()).await;
        rig.js.terminate(stream, "curious").await;
        rig.js.api(&format!("CONSUMER.DELETE.{stream}.curious"), Value::Null).await;
    }
    wait_until_read(&rig.js, ADVISORIES, 3).await;
    assert_eq!(rig.dead_letters().await, dead);
}

#[tokio::test]
async fn deaths_while_the_watcher_is_down_are_copied_when_it_returns() {
    let rig = Rig::with_consumer(once()).await;
    rig.watcher().start().await.kill().await;
    publish_and_exhaust(&rig, "exhausted").await;
    rig.publish("terminated").await;
    rig.js.terminate(STREAM, CONSUMER).await;

    let _watcher = rig.watcher().start().await;
    assert_eq!(bodies(&rig, 2).await, ["exhausted", "terminated"]);
}

#[tokio::test]
async fn another_stream_of_advisories_is_read_and_left_unchanged() {
    let rig = Rig::with_consumer(once()).await;
    rig.js.add_stream("AUDIT", "$JS.EVENT.ADVISORY.CONSUMER.>", json!({})).await;
    let config = rig.js.stream("AUDIT").await["config"].take();
    publish_and_exhaust(&rig, "before").await;
    let _watcher = rig.watcher().start().await;
    publish_and_exhaust(&rig, "after").await;

    wait_until_read(&rig.js, "AUDIT", 2).await;
    assert_eq!(bodies(&rig, 2).await, ["after", "before"]);
    let audit = rig.js.stream("AUDIT").await;
    assert_eq!(audit["config"], config);
    assert_eq!(audit["state"]["messages"], audit["state"]["last_seq"]);
}

#[tokio::test]
async fn several_watchers_and_a_sidecar_give_one_entry_for_each_death() {
    let rig = Rig::with_consumer(once()).await;
    rig.publish_many("order", 20).await;
    let messages = rig.js.pull_many(STREAM, CONSUMER, 20).await;
    let (first, second, third, sidecar) = tokio::join!(
        rig.watcher().start(),
        rig.watcher().start(),
        rig.watcher().args(&["--stream", STREAM]).start(),
        rig.sidecar().start(),
    );
    for (message, ack) in messages.iter().zip(["-NAK", "+TERM"].into_iter().cycle()) {
        rig.js.respond(message, ack).await;
    }
    wait_until_read(&rig.js, ADVISORIES, 20).await;
    for mut process in [first, second, third, sidecar] {
        process.stop().await;
    }
    let mut sequences: Vec<_> = rig.dead_letters().await.iter().map(|entry| entry["sequence"].as_u64()).collect();
    sequences.sort();
    assert_eq!(sequences, (1..=20).map(Some).collect::<Vec<_>>());
}

#[tokio::test]
async fn repeated_advisories_give_one_entry_even_across_a_restart() {
    let rig = Rig::with_consumer(once()).await;
    let mut watcher = rig.watcher().start().await;
    let mut tap = rig.js.tap(EXHAUSTED).await;
    publish_and_exhaust(&rig, "an order").await;
    let advisory = tap.next().await.payload;
    let dead = rig.wait_for_dead_letters(1).await;
    rig.js.publish(EXHAUSTED, &[], advisory.clone()).await;
    wait_until_read(&rig.js, ADVISORIES, 2).await;
    watcher.stop().await;

    // The repeat must not add a second entry, without a payload, either.
    rig.js.api(&format!("STREAM.PURGE.{STREAM}"), Value::Null).await;
    rig.js.publish(EXHAUSTED, &[], advisory).await;
    let _watcher = rig.watcher().start().await;
    wait_until_read(&rig.js, ADVISORIES, 3).await;
    assert_eq!(rig.dead_letters().await, dead);
}

#[tokio::test]
async fn the_entry_that_run_stored_stands() {
    let rig = Rig::with_consumer(once()).await;
    rig.app.answer(|_| Reply::status(422).body("no such customer"));
    let _watcher = rig.watcher().start().await;
    let mut acks = rig.js.tap("$JS.ACK.ORDERS.>").await;
    rig.publish("an order").await;
    let _sidecar = rig.sidecar().start().await;
    let entry = rig.only_dead_letter().await;
    assert_fields(&entry, json!({"status": 422, "error": "no such customer"}));

    // Every termination makes an advisory, even after an ack.
    rig.js.client.publish(acks.next().await.subject, "+TERM".into()).await.unwrap();
    wait_until_read(&rig.js, ADVISORIES, 1).await;
    assert_eq!(rig.dead_letters().await, [entry]);
}

#[tokio::test]
async fn a_deleted_message_is_recorded_as_missing() {
    let rig = watched_before(json!({})).await;
    publish_and_exhaust(&rig, "an order").await;
    rig.js.api(&format!("STREAM.MSG.DELETE.{STREAM}"), json!({"seq": 1})).await;
    let _watcher = rig.watcher().start().await;
    expect_missing(&rig, "deleted").await;
}

#[tokio::test]
async fn a_message_terminated_on_a_work_queue_is_recorded_as_missing() {
    let rig = watched_before(json!({"retention": "workqueue"})).await;
    rig.publish("an order").await;
    rig.js.terminate(STREAM, CONSUMER).await;
    eventually("the deletion", async || rig.js.message_count(STREAM).await == 0).await;
    let _watcher = rig.watcher().start().await;
    expect_missing(&rig, "retention").await;
}

#[tokio::test]
async fn a_re_created_stream_never_lends_an_entry_the_wrong_body() {
    let rig = watched_before(json!({})).await;
    publish_and_exhaust(&rig, "old").await;
    rig.js.api(&format!("STREAM.DELETE.{STREAM}"), Value::Null).await;
    rig.create(json!({}), once()).await;
    assert_eq!(rig.publish("new").await, 1);
    let _watcher = rig.watcher().start().await;
    expect_missing(&rig, "re-created").await;

    rig.js.exhaust(STREAM, CONSUMER).await;
    let entry = rig.show(&rig.wait_for_dead_letters(2).await[1]).await;
    assert_fields(&entry, json!({"sequence": 1, "data": "new", "payload_missing": false}));
}

#[tokio::test]
async fn it_warns_at_start_of_each_stream_whose_retention_loses_payloads() {
    let rig = Rig::new().await;
    for (stream, retention) in [("JOBS", "workqueue"), ("NEWS", "interest")] {
        rig.js.add_stream(stream, retention, json!({"retention": retention})).await;
        rig.js.add_consumer(stream, CONSUMER, once()).await;
    }
    for (scope, expected) in [(&[][..], [1, 1, 0]), (&["--stream", "NEWS"], [0, 1, 0])] {
        let mut watcher = rig.watcher().args(scope).start().await;
        watcher.wait_for_log("NEWS").await;
        watcher.stop().await;
        let log = watcher.stderr();
        let warnings = |name| log.lines().filter(|line| line.contains(name) && line.contains("redrive run")).count();
        assert_eq!(["JOBS", "NEWS", STREAM].map(warnings), expected);
    }
}

#[tokio::test]
async fn a_full_dlq_delays_capture_and_loses_nothing() {
    let rig = Rig::with_consumer(once()).await;
    let mut watcher = rig.watcher().start().await;
    publish_and_exhaust(&rig, "first").await;
    rig.wait_for_dead_letters(1).await;
    rig.js.update_stream(DLQ, json!({"max_msgs": rig.js.message_count(DLQ).await})).await;
    publish_and_exhaust(&rig, "second").await;
    watcher.wait_for_log("full").await;
    watcher.stop().await;

    let mut watcher = rig.watcher().start().await;
    publish_and_exhaust(&rig, "third").await;
    watcher.wait_for_log("full").await;
    assert_eq!(bodies(&rig, 1).await, ["first"]);
    rig.js.update_stream(DLQ, json!({"max_msgs": -1})).await;
    assert_eq!(bodies(&rig, 3).await, ["first", "second", "third"]);
}

#[tokio::test]
async fn a_watcher_outlives_a_server_restart() {
    let mut rig = Rig::with_consumer(once()).await;
    let mut watcher = rig.watcher().start().await;
    // Frozen, it misses the live advisories, so that only the stored ones can tell it.
    watcher.signal(Signal::SIGSTOP);
    publish_and_exhaust(&rig, "before").await;
    eventually("the advisory to be stored", async || rig.js.message_count(ADVISORIES).await > 0).await;
    rig.server.stop().await;
    rig.start_server().await;
    rig.publish("meanwhile").await;
    rig.js.terminate(STREAM, CONSUMER).await;
    watcher.signal(Signal::SIGCONT);

    assert_eq!(bodies(&rig, 2).await, ["before", "meanwhile"]);
    watcher.stop().await;
}

#[tokio::test]
async fn a_burst_is_captured_whole() {
    const BURST: usize = 3000;
    let rig = Rig::with_consumer(json!({"max_ack_pending": BURST})).await;
    let _watcher = rig.watcher().start().await;
    rig.publish_many("order", BURST).await;
    for message in rig.js.pull_many(STREAM, CONSUMER, BURST).await {
        rig.js.client.publish(message.reply.unwrap(), "+TERM".into()).await.unwrap();
    }
    wait_until_read(&rig.js, ADVISORIES, BURST as u64).await;
    let mut dead = rig.dead_letters().await;
    assert_eq!(dead.len(), BURST);
    dead.sort_by_key(|entry| entry["sequence"].as_u64());
    for (number, entry) in dead.iter().enumerate() {
        assert_fields(entry, json!({"sequence": number + 1, "payload_missing": false}));
    }
}

#[tokio::test]
async fn advisories_sent_while_their_stream_has_no_leader_are_captured() {
    const DEATHS: usize = 50;
    let mut cluster = Cluster::new().await;
    let js = cluster.connect(0).await;
    js.add_stream(STREAM, "orders.>", json!({"num_replicas": 3})).await;
    js.add_consumer(STREAM, CONSUMER, json!({})).await;
    let redrive = |args: &[&str], node: &Server| Redrive::new(args).env("NATS_URL", node.url());
    let mut watcher = redrive(&["watch"], &cluster.nodes[0]).start().await;
    assert_eq!(js.stream(ADVISORIES).await["config"]["num_replicas"], 3);

    // The watcher, the worker and the consumer all survive, so that advisories are sent and can be heard.
    let victim = cluster.step_down(0, ADVISORIES, None).await;
    cluster.step_down(victim, STREAM, None).await;
    cluster.step_down(victim, STREAM, Some(CONSUMER)).await;
    for number in 0..DEATHS {
        js.publish(SUBJECT, &[], format!("order {number}")).await;
    }
    let messages = js.pull_many(STREAM, CONSUMER, DEATHS).await;
    cluster.nodes[victim].kill().await;
    for message in &messages {
        js.respond(message, "+TERM").await;
    }

    cluster.leader(ADVISORIES, None).await;
    assert!(js.message_count(ADVISORIES).await < DEATHS as u64, "the stream missed nothing, so nothing is tested");
    eventually("every death to be stored", async || {
        let info = js.try_api(&format!("STREAM.INFO.{DLQ}"), Value::Null).await;
        info.is_some_and(|info| info["state"]["messages"].as_u64() >= Some(DEATHS as u64))
    })
    .await;
    watcher.stop().await;
    cluster.nodes[victim].start().await;
    cluster.leader(DLQ, None).await;
    let dead = redrive(&["dlq", "ls", "--json"], &cluster.nodes[0]).exits(0).await.json_lines();
    assert_eq!(dead.len(), DEATHS);
    assert!(dead.iter().all(|entry| entry["payload_missing"] == false), "{dead:#?}");
}

#[tokio::test]
async fn another_streams_consumer_limits_are_kept_to() {
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    let limits = json!({"consumer_limits": {"max_ack_pending": 10, "inactive_threshold": nanos(3_600_000)}});
    rig.js.add_stream("THEIRS", "$JS.EVENT.ADVISORY.CONSUMER.>", limits).await;
    rig.publish("order").await;
    rig.js.exhaust(STREAM, CONSUMER).await;
    let _watcher = rig.watcher().start().await;
    assert_fields(&rig.only_dead_letter().await, json!({"reason": "max-deliveries"}));
}

#[tokio::test]
async fn a_watcher_names_the_consumers_that_can_never_exhaust_a_message() {
    let rig = Rig::new().await;
    rig.sidecar().start().await.stop().await;
    rig.js.add_consumer(STREAM, "endless", json!({})).await;
    rig.js.add_consumer(STREAM, "limited", json!({"max_deliver": 3})).await;
    let mut watcher = rig.watcher().start().await;
    assert_contains(
        &watcher.wait_for_log("max_deliver -1").await,
        &["nats consumer edit ORDERS endless --max-deliver=5"],
    );
    assert_eq!(watcher.stderr().matches("max_deliver -1").count(), 1);
}
