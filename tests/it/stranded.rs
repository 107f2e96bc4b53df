//! Exhausted messages that stay behind in a work queue, and `watch --clear-source`.

use crate::support::*;
use crate::watch::wait_until_read;

async fn work_queue() -> Rig {
    Rig::with(json!({"retention": "workqueue"}), json!({"max_deliver": 1, "ack_wait": nanos(600_000)})).await
}

async fn strand(rig: &Rig, body: &'static str) {
    rig.publish(body).await;
    rig.js.exhaust(STREAM, CONSUMER).await;
}

/// Publishes a message that a worker takes, and has yet to answer for.
async fn hold(rig: &Rig) -> async_nats::Message {
    rig.publish("pending").await;
    rig.js.pull(STREAM, CONSUMER).await
}

async fn expect_only_the_stranded_one(rig: &Rig) {
    let entry = rig.show(&rig.wait_for_dead_letters(1).await[0]).await;
    assert_fields(
        &entry,
        json!({"consumer": CONSUMER, "reason": "max-deliveries", "data": "stranded", "payload_missing": false}),
    );
}

async fn wait_until_left(rig: &Rig, count: u64) {
    eventually(&format!("{count} messages to be left"), async || rig.js.message_count(STREAM).await == count).await;
}

#[tokio::test]
async fn what_was_stranded_before_redrive_came_is_copied_and_left_in_place() {
    let rig = work_queue().await;
    strand(&rig, "stranded").await;
    rig.js.respond(&hold(&rig).await, "+ACK").await;
    rig.publish("not yet delivered").await;
    let mut watcher = rig.watcher().start().await;

    watcher.wait_for_log("stranded in the work queue").await;
    watcher.stop().await;
    expect_only_the_stranded_one(&rig).await;
    assert_eq!(rig.js.message_count(STREAM).await, 2);
}

#[tokio::test]
async fn clear_source_removes_old_and_new_deaths_and_nothing_else() {
    let rig = work_queue().await;
    strand(&rig, "stranded").await;
    let _watcher = rig.watcher().args(&["--clear-source"]).start().await;
    expect_only_the_stranded_one(&rig).await;
    strand(&rig, "later").await;
    rig.publish("not yet delivered").await;

    wait_until_left(&rig, 1).await;
    assert_fields(&rig.show(&rig.wait_for_dead_letters(2).await[1]).await, json!({"data": "later"}));
    assert_eq!(rig.js.pull(STREAM, CONSUMER).await.payload, "not yet delivered");
}

#[tokio::test]
async fn a_message_pending_above_a_stranded_one_is_left_to_its_worker() {
    for (args, left) in [(&[][..], 2), (&["--clear-source"], 1)] {
        let rig = work_queue().await;
        strand(&rig, "stranded").await;
        let pending = hold(&rig).await;
        let mut watcher = rig.watcher().args(args).start().await;
        // Exhaustion does not move the ack floor, so either of the two could be the pending one.
        watcher.wait_for_log("the search goes on").await;
        assert_eq!((rig.dead_letters().await.len(), rig.js.message_count(STREAM).await), (0, 2));

        rig.js.respond(&pending, "+ACK").await;
        expect_only_the_stranded_one(&rig).await;
        wait_until_left(&rig, left - 1).await;
    }
}

#[tokio::test]
async fn a_message_pending_below_a_stranded_one_is_left_to_its_worker() {
    for (args, left) in [(&[][..], 1), (&["--clear-source"], 0)] {
        let rig = work_queue().await;
        strand(&rig, "first").await;
        // Only an ack moves the ack floor. Finding the first then shows that the search has run.
        rig.js.respond(&hold(&rig).await, "+ACK").await;
        let pending = hold(&rig).await;
        strand(&rig, "last").await;
        let mut watcher = rig.watcher().args(args).start().await;
        watcher.wait_for_log("stranded in the work queue").await;
        assert!(rig.dead_letters().await.iter().all(|entry| entry["sequence"] != 3));
        rig.js.api(&format!("STREAM.MSG.GET.{STREAM}"), json!({"seq": 3})).await;

        rig.js.respond(&pending, "+ACK").await;
        let dead = rig.wait_for_dead_letters(2).await;
        assert_eq!([&dead[0]["sequence"], &dead[1]["sequence"]], [1, 4]);
        wait_until_left(&rig, 2 * left).await;
    }
}

#[tokio::test]
async fn clear_source_leaves_a_limits_stream_alone() {
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    rig.js.add_stream("JOBS", "jobs", json!({"retention": "workqueue"})).await;
    rig.js.add_consumer("JOBS", CONSUMER, json!({"max_deliver": 1})).await;
    rig.js.publish("jobs", &[], "a job").await;
    rig.js.exhaust("JOBS", CONSUMER).await;
    strand(&rig, "before").await;
    let mut watcher = rig.watcher().args(&["--clear-source"]).start().await;
    strand(&rig, "after").await;

    eventually("the work queue to be cleared", async || rig.js.message_count("JOBS").await == 0).await;
    rig.wait_for_dead_letters(2).await;
    // A deletion would come after the copy, and before the ack of the advisory.
    wait_until_read(&rig.js, "REDRIVE_ADVISORIES", 1).await;
    watcher.stop().await;
    assert_eq!(rig.js.message_count(STREAM).await, 2);
}

#[tokio::test]
async fn clear_source_removes_nothing_until_the_copy_is_confirmed() {
    let rig = work_queue().await;
    let mut watcher = rig.watcher().args(&["--clear-source"]).start().await;
    strand(&rig, "first").await;
    wait_until_left(&rig, 0).await;
    rig.js.update_stream(DLQ, json!({"max_msgs": rig.js.message_count(DLQ).await})).await;
    strand(&rig, "second").await;
    watcher.wait_for_log("full").await;
    assert_eq!(rig.js.message_count(STREAM).await, 1);

    rig.js.update_stream(DLQ, json!({"max_msgs": -1})).await;
    wait_until_left(&rig, 0).await;
    assert_fields(&rig.show(&rig.wait_for_dead_letters(2).await[1]).await, json!({"data": "second"}));
}

#[tokio::test]
async fn clear_source_later_removes_what_was_copied_without_it() {
    let rig = work_queue().await;
    strand(&rig, "stranded").await;
    let mut watcher = rig.watcher().start().await;
    let dead = rig.wait_for_dead_letters(1).await;
    watcher.stop().await;

    let _watcher = rig.watcher().args(&["--clear-source"]).start().await;
    wait_until_left(&rig, 0).await;
    assert_eq!(rig.dead_letters().await, dead);
}

#[tokio::test]
async fn a_later_watcher_does_not_bring_back_a_deleted_entry() {
    let rig = work_queue().await;
    strand(&rig, "stranded").await;
    let mut watcher = rig.watcher().start().await;
    expect_only_the_stranded_one(&rig).await;
    eventually("the search to be noted", async || {
        rig.js.api("CONSUMER.LIST.REDRIVE_ADVISORIES", Value::Null).await.to_string().contains("stranded")
    })
    .await;
    watcher.stop().await;
    rig.js.api(&format!("STREAM.PURGE.{DLQ}"), Value::Null).await;

    // The search in another namespace, begun later, shows when a repeated one would have ended.
    let _watchers = [rig.watcher().start().await, rig.watcher().args(&["--stream", STREAM]).start().await];
    rig.js.add_stream("JOBS", "jobs", json!({"retention": "workqueue"})).await;
    rig.js.add_consumer("JOBS", CONSUMER, json!({"max_deliver": 1})).await;
    rig.js.publish("jobs", &[], "a job").await;
    rig.js.exhaust("JOBS", CONSUMER).await;
    let mut other = rig.watcher().args(&["--stream", "JOBS", "--namespace", "other"]).start().await;
    other.wait_for_log("stranded in the work queue").await;
    assert_fields(&rig.wait_for_dead_letters(1).await[0], json!({"stream": "JOBS"}));
}

#[tokio::test]
async fn clear_source_leaves_a_message_that_a_new_consumer_is_trying_again() {
    let rig = work_queue().await;
    rig.watcher().start().await.stop().await;
    strand(&rig, "stranded").await;
    rig.js.api(&format!("CONSUMER.DELETE.{STREAM}.{CONSUMER}"), Value::Null).await;
    rig.js.add_consumer(STREAM, CONSUMER, json!({})).await;
    rig.js.pull(STREAM, CONSUMER).await;
    rig.watcher().args(&["--clear-source"]).start().await.wait_for_log("the search goes on").await;
    expect_only_the_stranded_one(&rig).await;
    assert_eq!(rig.js.message_count(STREAM).await, 1);
}

#[tokio::test]
async fn beside_a_work_queue_of_advisories_a_deleted_entry_does_not_come_back() {
    for taken in ["$JS.EVENT.ADVISORY.>", "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.>"] {
        let rig = work_queue().await;
        rig.js.add_stream("THEIRS", taken, json!({"retention": "workqueue"})).await;
        strand(&rig, "stranded").await;
        let marks = async || {
            let mut marks = 0;
            for stream in [DLQ, "REDRIVE_ADVISORIES"] {
                let listed = rig.js.try_api(&format!("CONSUMER.LIST.{stream}"), json!({})).await;
                marks += listed.unwrap_or_default().to_string().matches("were copied").count();
            }
            marks
        };
        let mut first = rig.watcher().args(&["--stream", STREAM]).start().await;
        expect_only_the_stranded_one(&rig).await;
        eventually("the search to end", async || marks().await == 1).await;
        first.stop().await;
        rig.redrive(&["dlq", "rm", "--all", "--yes"]).exits(0).await;

        // A wider scope leaves a mark of its own, once its search is over.
        let _second = rig.watcher().start().await;
        eventually("the next search to end", async || marks().await == 2).await;
        rig.wait_for_dead_letters(0).await;
    }
}
