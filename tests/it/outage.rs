//! An outage of the app costs nothing, while a bad message still dies.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::mpsc;

use crate::support::*;

const HEALTH: &str = "/healthz";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outage {
    Gone,
    Answers(u16),
    Hangs,
    Unhealthy,
}

/// Lets time pass, measured in requests to the app.
async fn wait_for_more_requests(app: &App, count: usize) {
    app.wait_for_requests(app.requests().len() + count).await;
}

/// How many different messages the app has been sent, after the first `skipped` requests.
fn messages_seen(app: &App, skipped: usize) -> usize {
    let posts = app.requests().into_iter().skip(skipped).filter(|request| request.path != HEALTH);
    posts.map(|request| request.body).collect::<HashSet<_>>().len()
}

async fn costs_nothing(outage: Outage, state: &str, cause: &str, max_deliver: i64, concurrency: usize) {
    // More than the look-ahead reaches in ten seconds.
    const BACKLOG: usize = 400;
    let case = format!("{outage:?}, max_deliver {max_deliver}, concurrency {concurrency}");
    let mut rig = Rig::with_consumer(json!({"max_deliver": max_deliver, "ack_wait": nanos(2000)})).await;
    let sidecar = rig.sidecar().env("REDRIVE_CONCURRENCY", concurrency.to_string()).env("REDRIVE_MAX_ATTEMPTS", "3");
    let sidecar = match outage {
        Outage::Hangs => sidecar.env("REDRIVE_TIMEOUT", "1s"),
        Outage::Unhealthy => sidecar.env("REDRIVE_HEALTH_PATH", HEALTH),
        _ => sidecar,
    };
    let change = format!(r#""state":"{state}""#);
    rig.publish("before").await;
    let broken = match outage {
        Outage::Answers(status) => Some(Reply::status(status)),
        Outage::Hangs => Some(Reply::hang()),
        Outage::Gone | Outage::Unhealthy => None,
    };
    let mut sidecar = if let Some(broken) = broken {
        // The backlog comes first: a few failures with no message behind them are no outage.
        rig.app.answer(move |request| if request.body == "before" { Reply::ok() } else { broken.clone() });
        rig.publish_many("order", BACKLOG).await;
        sidecar.start().await
    } else {
        let mut sidecar = sidecar.start().await;
        rig.wait_until_drained().await;
        if outage == Outage::Gone {
            rig.app.stop().await;
        } else {
            rig.app.answer(|_| Reply::status(500));
            sidecar.wait_for_log(&change).await;
        }
        rig.publish_many("order", BACKLOG).await;
        sidecar
    };
    assert_contains(&sidecar.wait_for_log(&change).await, &["WARN", cause]);
    match outage {
        Outage::Gone => rig.js.wait_for_progress_acks(4).await,
        Outage::Answers(_) => wait_for_more_requests(&rig.app, 25).await,
        Outage::Hangs => wait_for_more_requests(&rig.app, 5).await,
        Outage::Unhealthy => wait_for_more_requests(&rig.app, 8).await,
    }
    assert_ne!(rig.consumer().await["num_pending"], 0, "{case}: the whole backlog was pulled");
    if outage == Outage::Unhealthy {
        assert_eq!(messages_seen(&rig.app, 0), 1, "{case}: messages reached an unhealthy app");
    }

    let during = rig.app.requests().len();
    rig.app.answer(|_| Reply::ok());
    if outage == Outage::Gone {
        rig.app.start().await;
    }
    // What the probes passed over waits in the retry queue.
    rig.wait_until_settled().await;
    assert_eq!(rig.dead_letters().await, [] as [Value; 0], "{case}");
    assert_eq!(messages_seen(&rig.app, during), BACKLOG, "{case}");
    let states: Vec<_> = sidecar.logs().into_iter().filter_map(|log| log.get("state").cloned()).collect();
    // On a machine that stalls, the recovered app can really time out, and is then sent those messages twice.
    let timed_out_again = outage == Outage::Hangs && rig.app.requests().len() - during > BACKLOG;
    let outages = if timed_out_again { states.len().div_ceil(2) } else { 1 };
    assert_eq!(states, [state, "healthy"].repeat(outages), "{case}: one line for each change of state");
}

async fn costs_nothing_at_any_limit(outage: Outage, state: &str, cause: &str) {
    let limits = [(1, 2), (1, 64), (3, 2), (3, 64), (-1, 2), (-1, 64)];
    join_all(limits.map(|(max_deliver, concurrency)| costs_nothing(outage, state, cause, max_deliver, concurrency)))
        .await;
}

#[tokio::test]
async fn an_app_that_is_gone_costs_nothing() {
    costs_nothing_at_any_limit(Outage::Gone, "down", "refused").await;
}

#[tokio::test]
async fn an_app_that_answers_503_to_everything_costs_nothing() {
    costs_nothing_at_any_limit(Outage::Answers(503), "busy", "status 503").await;
}

#[tokio::test]
async fn an_app_that_answers_500_to_everything_costs_nothing() {
    costs_nothing_at_any_limit(Outage::Answers(500), "failing", "status 500").await;
}

#[tokio::test]
async fn an_app_that_hangs_on_everything_costs_nothing() {
    costs_nothing_at_any_limit(Outage::Hangs, "failing", "no answer in 1s").await;
}

#[tokio::test]
async fn an_app_that_fails_its_health_check_costs_nothing() {
    costs_nothing_at_any_limit(Outage::Unhealthy, "down", "GET /healthz failed: status 500").await;
}

#[tokio::test]
async fn a_failing_health_check_lets_running_requests_finish() {
    let rig = Rig::new().await;
    let gate = Gate::default();
    let slow = Reply::ok().when(&gate);
    rig.app.answer(move |request| if request.path == HEALTH { Reply::ok() } else { slow.clone() });
    rig.publish_many("order", 10).await;
    let mut sidecar = rig.sidecar().env("REDRIVE_HEALTH_PATH", HEALTH).env("REDRIVE_CONCURRENCY", "3").start().await;
    eventually("three running requests", async || messages_seen(&rig.app, 0) == 3).await;

    rig.app.answer(|_| Reply::status(503));
    sidecar.wait_for_log("the app is down").await;
    gate.open();
    eventually("three acks", async || rig.consumer().await["ack_floor"]["stream_seq"] == 3).await;
    wait_for_more_requests(&rig.app, 2).await;
    assert_eq!(rig.deliveries().await, 3);

    rig.app.answer(|_| Reply::ok());
    rig.expect_all_processed().await;
    assert_eq!(rig.deliveries().await, 10);
}

fn fail_the_bad(app: &App) {
    app.answer(|request| Reply::status(if request.text().starts_with("bad") { 500 } else { 200 }));
}

#[tokio::test]
async fn of_200_bad_messages_ahead_of_1000_good_ones_exactly_the_bad_die() {
    let rig = Rig::new().await;
    fail_the_bad(&rig.app);
    rig.publish_many("bad", 200).await;
    rig.publish_many("good", 1000).await;
    let _sidecar = rig.sidecar().start().await;
    // In steps, because the bad ones pass at the pace of probes.
    for count in [100, 200, 1200] {
        eventually(&format!("{count} messages to be tried"), async || messages_seen(&rig.app, 0) >= count).await;
    }
    rig.wait_until_drained().await;
    let dead = rig.wait_for_dead_letters(200).await;
    let sequences: HashSet<_> = dead.iter().map(|entry| entry["sequence"].as_u64().unwrap()).collect();
    assert_eq!(sequences, (1..=200).collect());
}

#[tokio::test]
async fn three_bad_messages_and_no_other_traffic_are_no_outage() {
    let rig = Rig::new().await;
    fail_the_bad(&rig.app);
    rig.publish_many("bad", 3).await;
    let sidecar = rig.sidecar().start().await;
    rig.wait_until_drained().await;
    for entry in rig.wait_for_dead_letters(3).await {
        assert_fields(&entry, json!({"reason": "failed", "attempts": 5}));
    }
    assert_eq!(rig.app.requests().len(), 15);
    assert!(sidecar.logged("everything").is_empty());
}

#[tokio::test]
async fn failures_count_again_when_the_grace_runs_out() {
    let rig = Rig::new().await;
    fail_the_bad(&rig.app);
    rig.publish_many("bad", 30).await;
    let mut sidecar = rig.sidecar().env("REDRIVE_OUTAGE_GRACE", "2s").start().await;
    let line = sidecar.wait_for_log("failures count again").await;
    assert_contains(&line, &["ERROR", "2s", "REDRIVE_OUTAGE_GRACE", "status 500"]);
    rig.wait_until_drained().await;
    for entry in rig.wait_for_dead_letters(30).await {
        assert_fields(&entry, json!({"reason": "failed", "attempts": 5}));
    }
    assert_eq!(sidecar.logged("everything is failing").len(), 1);
    assert_eq!(sidecar.logged("everything has been failing").len(), 1);
}

#[tokio::test]
async fn a_message_that_crashes_the_app_with_16_in_flight_dies_alone() {
    let mut rig = Rig::new().await;
    let (crash, mut crashes) = mpsc::unbounded_channel();
    rig.app.answer(move |request| match request.text() {
        "poison" => {
            crash.send(()).unwrap();
            Reply::hang()
        }
        text if text.starts_with("bystander") && request.nth == 1 => Reply::hang(),
        _ => Reply::ok().after(Duration::from_millis(20)),
    });
    // The first messages raise the limit to 16.
    rig.publish_many("early", 100).await;
    rig.publish_many("bystander", 15).await;
    let poison = rig.publish("poison").await;
    rig.publish_many("late", 20).await;
    let _sidecar = rig.sidecar().env("REDRIVE_CONCURRENCY", "16").env("REDRIVE_MAX_ATTEMPTS", "2").start().await;
    // A request that breaks sooner is taken to have met a stale connection, and is sent again at once.
    let all_are_under_way = || rig.app.requests().iter().all(|request| request.at.elapsed().as_millis() > 150);
    eventually("the early messages to be done and 16 to be in flight", async || {
        rig.consumer().await["ack_floor"]["stream_seq"] == 100
            && rig.app.counts().in_flight == 16
            && all_are_under_way()
    })
    .await;

    loop {
        tokio::select! {
            _ = crashes.recv() => {}
            () = rig.wait_until_drained() => break,
        }
        rig.app.stop().await;
        rig.app.start().await;
        assert!(rig.app.attempts("poison").len() < 10, "the crashes do not end");
    }
    assert_fields(&rig.only_dead_letter().await, json!({"sequence": poison, "reason": "crashed", "attempts": 2}));
    for number in 0..15 {
        let attempts = rig.app.attempts(&format!("bystander {number}"));
        assert!(attempts.len() >= 2 && attempts.iter().all(|attempt| *attempt == 1), "{attempts:?}");
    }
}

#[tokio::test]
async fn a_sidecar_whose_app_is_down_releases_its_messages_to_a_peer() {
    let mut rig = Rig::new().await;
    rig.app.answer(|_| Reply::hang());
    rig.publish_many("order", 20).await;
    let mut first = rig.sidecar().start().await;
    rig.app.wait_for_requests(2).await;
    rig.app.stop().await;
    first.wait_for_log("the app is down").await;

    let other = App::unix().await;
    let _sidecar = rig.sidecar().env("REDRIVE_APP", other.url()).start().await;
    rig.expect_all_processed().await;
    assert_eq!(messages_seen(&other, 0), 20);
    assert_eq!(other.requests().len(), 20);
}

#[tokio::test]
async fn retries_that_fill_max_ack_pending_are_reported_with_the_fix() {
    let rig = Rig::with_consumer(json!({"max_ack_pending": 3})).await;
    rig.redrive(&["setup", "--retry-queue", "off"]).exits(0).await;
    fail_the_bad(&rig.app);
    rig.publish_many("bad", 3).await;
    rig.publish("good").await;
    let mut sidecar = rig.sidecar().env("REDRIVE_BACKOFF", "10m").start().await;
    let line = sidecar.wait_for_log("max_ack_pending (3)").await;
    assert_contains(&line, &["WARN", "nats consumer edit ORDERS billing --max-pending="]);
    assert!(rig.app.attempts("good").is_empty());

    rig.js.add_consumer(STREAM, CONSUMER, json!({"max_ack_pending": 100})).await;
    eventually("the fix to let the good message pass", async || rig.app.attempts("good") == [1]).await;
}

async fn memory_holds_through_an_outage(status: u16, size: usize, memory: usize) {
    join_all(["on", "off"].map(|retry_queue| memory_holds(retry_queue, status, size, memory))).await;
}

/// With `max_deliver` 1 nothing can go back to the consumer, so every delivery that has not moved is held.
async fn memory_holds(retry_queue: &str, status: u16, size: usize, memory: usize) {
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    rig.redrive(&["setup"]).exits(0).await;
    rig.app.answer(move |_| Reply::status(status));
    let count = memory / size + 10;
    for number in 0..count {
        rig.publish(number.to_string() + &" ".repeat(size)).await;
    }
    let sidecar = rig.sidecar().env("REDRIVE_MEMORY", format!("{}KiB", memory >> 10));
    let _sidecar = sidecar.env("REDRIVE_RETRY_QUEUE", retry_queue).start().await;
    eventually("40 requests, or deliveries beyond REDRIVE_MEMORY", async || {
        let (deliveries, retries) = (rig.deliveries().await, rig.js.stream(RETRY).await);
        let held = deliveries.saturating_sub(retries["state"]["last_seq"].as_u64().unwrap()) as usize;
        assert!(held * size <= memory, "{held} messages of {size} bytes are held or dead");
        rig.app.requests().len() >= 40
    })
    .await;

    let during = rig.app.requests().len();
    rig.app.answer(|_| Reply::ok());
    rig.expect_all_processed().await;
    assert_eq!(messages_seen(&rig.app, during), count);
}

#[tokio::test]
async fn redrive_memory_holds_while_the_app_is_busy() {
    memory_holds_through_an_outage(503, 900 << 10, 2 << 20).await;
}

#[tokio::test]
async fn redrive_memory_holds_while_everything_fails() {
    memory_holds_through_an_outage(500, 200 << 10, 4 << 20).await;
}

#[tokio::test]
async fn an_outage_costs_nothing_when_redrive_memory_holds_only_a_few_messages() {
    memory_holds_through_an_outage(500, 900 << 10, 4 << 20).await;
}

#[tokio::test]
async fn a_consumer_outlives_a_pause_longer_than_its_inactive_threshold() {
    let rig = Rig::with_consumer(json!({"inactive_threshold": nanos(2000)})).await;
    // Down from the start, so that neither an open pull nor a progress ack keeps the consumer.
    rig.app.answer(|_| Reply::status(503));
    let _sidecar = rig.sidecar().env("REDRIVE_HEALTH_PATH", HEALTH).start().await;
    rig.publish("order").await;
    eventually("health checks to span three thresholds", async || {
        let checks = rig.app.requests();
        checks.last().is_some_and(|last| last.at - checks[0].at > Duration::from_secs(6))
    })
    .await;
    assert!(rig.app.attempts("order").is_empty());

    rig.app.answer(|_| Reply::ok());
    rig.expect_all_processed().await;
    assert_eq!(rig.app.attempts("order"), [1]);
}
