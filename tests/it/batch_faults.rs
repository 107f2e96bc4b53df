//! Batches that fail as a whole: culprits, outages, a full DLQ and a sidecar that ends.

use std::collections::HashSet;

use futures_util::future::join_all;

use crate::support::*;

async fn work_queue(max_deliver: i64) -> Rig {
    Rig::with(json!({"retention": "workqueue"}), json!({"max_deliver": max_deliver, "ack_wait": nanos(2000)})).await
}

/// How many different messages the app has been sent, after the first `skipped` requests.
fn messages_seen(app: &App, skipped: usize) -> usize {
    let items = app.requests().into_iter().skip(skipped).flat_map(|request| request.items());
    items.map(|item| item["sequence"].as_u64()).collect::<HashSet<_>>().len()
}

async fn the_culprit_dies_alone(reply: Reply, reason: &str) {
    let was_in_a_batch = join_all([-1, 1].map(async |max_deliver| {
        let rig = work_queue(max_deliver).await;
        let reply = reply.clone();
        rig.app.answer(move |request| if request.holds("poison") { reply.clone() } else { Reply::ok() });
        rig.publish_many("early", 21).await;
        let poison = rig.publish("poison").await;
        rig.publish_many("late", 20).await;
        let _sidecar = rig.batching(16).args(&["--max-attempts", "3", "--timeout", "700ms"]).start().await;

        let attempts = if max_deliver == 1 || reason == "rejected" { 1 } else { 3 };
        let dead = rig.only_dead_letter().await;
        assert_fields(&dead, json!({"sequence": poison, "reason": reason, "attempts": attempts}));
        let (mut alone, mut accepted) = (Vec::new(), Vec::new());
        for request in rig.app.requests() {
            match (request.holds("poison"), request.items()) {
                (false, items) => accepted.extend(items),
                (true, items) if items.len() == 1 => alone.extend(items),
                _ => {}
            }
        }
        assert_eq!(column(&accepted, "attempt"), [1; 41], "max_deliver {max_deliver}");
        if reason == "crashed" {
            // The first lost connection is free.
            alone.dedup();
        }
        assert_eq!(column(&alone, "attempt"), Vec::from_iter(1..=attempts), "max_deliver {max_deliver}");
        eventually("the queue to empty", async || rig.js.message_count(STREAM).await == 0).await;
        rig.app.requests().iter().any(|request| request.holds("poison") && request.items().len() > 1)
    }))
    .await;
    // A batch takes what has arrived, so by chance the culprit may come alone in one of the runs.
    assert!(was_in_a_batch.contains(&true), "no batch was split");
}

#[tokio::test]
async fn a_500_is_split_down_to_its_culprit() {
    the_culprit_dies_alone(Reply::status(500), "failed").await;
}

#[tokio::test]
async fn a_422_is_split_down_to_its_culprit() {
    the_culprit_dies_alone(Reply::status(422), "rejected").await;
}

#[tokio::test]
async fn a_413_is_split_down_to_its_culprit() {
    the_culprit_dies_alone(Reply::status(413), "rejected").await;
}

#[tokio::test]
async fn a_timeout_is_split_down_to_its_culprit() {
    the_culprit_dies_alone(Reply::hang(), "timeout").await;
}

#[tokio::test]
async fn a_crash_is_split_down_to_its_culprit() {
    // Later than a stale connection would break, which is tried again at once.
    the_culprit_dies_alone(Reply::disconnect().after(std::time::Duration::from_millis(150)), "crashed").await;
}

/// With no reply, the app is gone.
async fn costs_nothing(broken: Option<Reply>, flags: &[&str], state: &str) {
    join_all([1, 3].map(async |max_deliver| {
        let mut rig = work_queue(max_deliver).await;
        match broken.clone() {
            Some(reply) => rig.app.answer(move |_| reply.clone()),
            None => rig.app.stop().await,
        }
        rig.publish_many("order", 100).await;
        let mut sidecar = rig.batching(16).args(flags).start().await;
        sidecar.wait_for_log(&format!(r#""state":"{state}""#)).await;
        if broken.is_some() {
            rig.app.wait_for_requests(rig.app.requests().len() + 5).await;
        }
        let during = rig.app.requests().len();
        rig.app.answer(|_| Reply::ok());
        if broken.is_none() {
            rig.app.start().await;
        }
        rig.expect_all_processed().await;
        assert_eq!(messages_seen(&rig.app, during), 100, "max_deliver {max_deliver}");
    }))
    .await;
}

#[tokio::test]
async fn an_app_that_is_gone_costs_nothing() {
    costs_nothing(None, &[], "down").await;
}

#[tokio::test]
async fn an_app_that_answers_503_to_everything_costs_nothing() {
    costs_nothing(Some(Reply::status(503)), &[], "busy").await;
}

#[tokio::test]
async fn an_app_that_answers_500_to_everything_costs_nothing() {
    costs_nothing(Some(Reply::status(500)), &[], "failing").await;
}

#[tokio::test]
async fn an_app_that_hangs_on_everything_costs_nothing() {
    costs_nothing(Some(Reply::hang()), &["--timeout", "500ms"], "failing").await;
}

#[tokio::test]
async fn an_app_that_fails_its_health_check_costs_nothing() {
    costs_nothing(Some(Reply::status(500)), &["--health-path", "/healthz"], "down").await;
}

#[tokio::test]
async fn an_outage_that_begins_while_a_batch_is_being_split_costs_nothing() {
    let rig = Rig::new().await;
    let (mut split, mut spared) = (false, false);
    // The first large batch fails, one more request succeeds, and then nothing does.
    rig.app.answer(move |request| {
        let works = if split { !std::mem::replace(&mut spared, true) } else { request.items().len() < 60 };
        split |= !works;
        Reply::status(if works { 200 } else { 500 }).after(std::time::Duration::from_millis(5))
    });
    rig.publish_many("order", 128).await;
    let sidecar = rig.batching(128).env("REDRIVE_CONCURRENCY", "1").env("REDRIVE_BACKOFF", "1s").start().await;
    // With no other traffic at all, this could not be told from a batch of bad messages.
    rig.app.wait_for_requests(3).await;
    rig.publish_many("later", 20).await;
    eventually("the outage to be seen, or a death", async || {
        !sidecar.logged("everything is failing").is_empty() || rig.js.message_count(DLQ).await > 0
    })
    .await;
    rig.app.answer(|_| Reply::ok());
    rig.wait_until_drained().await;
    assert_eq!(rig.dead_letters().await.len(), 0, "healthy messages died");
}

#[tokio::test]
async fn a_full_dlq_loses_nothing_of_a_batch() {
    let rig = work_queue(1).await;
    rig.app.answer(|request| partly(request, |item| (item["data"] != "good").then_some(422)));
    for _ in 0..10 {
        rig.publish("x".repeat(4096)).await;
        rig.publish("good").await;
    }
    let mut sidecar = rig.batching(32).args(&["--dlq-max-bytes", "1KiB"]).start().await;
    sidecar.wait_for_log("cannot write to the DLQ").await;
    rig.js.wait_for_progress_acks(3).await;
    assert_eq!(rig.js.message_count(STREAM).await, 10);

    rig.js.update_stream(DLQ, json!({"max_bytes": -1})).await;
    rig.wait_until_drained().await;
    assert_eq!(column(&rig.wait_for_dead_letters(10).await, "size"), [4096; 10]);
    assert_eq!(rig.app.items().len(), 20);
}

#[tokio::test]
async fn sigterm_lets_batches_in_flight_finish() {
    let rig = Rig::with_consumer(json!({"ack_wait": nanos(3_600_000)})).await;
    let gate = Gate::default();
    let held = gate.clone();
    rig.app.answer(move |request| partly(request, |item| (item["sequence"] == 1).then_some(422)).when(&held));
    rig.publish_many("order", 100).await;
    let mut first = rig.batching(8).env("REDRIVE_CONCURRENCY", "2").start().await;
    rig.app.wait_for_requests(2).await;
    let lines = first.logs().len();
    first.signal(Signal::SIGTERM);
    eventually("the shutdown to be logged", async || first.logs().len() > lines).await;
    gate.open();
    first.expect_exit(0).await;

    let _second = rig.batching(8).start().await;
    assert_eq!(rig.only_dead_letter().await["sequence"], 1);
    assert_eq!((rig.app.items().len(), messages_seen(&rig.app, 0)), (100, 100));
}

#[tokio::test]
async fn batches_that_a_signal_cuts_off_go_to_the_next_sidecar() {
    join_all([(Signal::SIGKILL, -1), (Signal::SIGTERM, -1), (Signal::SIGTERM, 1)].map(
        async |(signal, max_deliver)| {
            let rig = work_queue(max_deliver).await;
            rig.app.answer(|_| Reply::hang());
            rig.publish_many("order", 50).await;
            let mut first = rig.batching(8).args(&["--concurrency", "2", "--shutdown-grace", "100ms"]).start().await;
            rig.app.wait_for_requests(2).await;
            first.signal(signal);
            first.wait().await;

            let before = rig.app.requests().len();
            rig.app.answer(|_| Reply::ok());
            let _second = rig.batching(8).start().await;
            eventually("every message to come", async || messages_seen(&rig.app, before) == 50).await;
            rig.expect_all_processed().await;
        },
    ))
    .await;
}
