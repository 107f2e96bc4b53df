//! Trouble that hits some messages, or some sidecars, or redrive itself.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;

use crate::support::*;

/// Sidecars, and the size of a batch.
const SHAPES: [(usize, usize); 3] = [(1, 1), (1, 8), (4, 1)];

/// Starts a watcher and the sidecars.
async fn start(rig: &Rig, (sidecars, batch): (usize, usize)) -> Vec<Process> {
    let sidecar = || rig.batching(batch).env("REDRIVE_MAX_ATTEMPTS", "2").env("REDRIVE_BACKOFF", "200ms").start();
    let mut processes = vec![rig.watcher().start().await];
    processes.extend(join_all((0..sidecars).map(|_| sidecar())).await);
    processes
}

/// How many different messages with this label the app has been sent.
fn seen(app: &App, label: &str) -> usize {
    let bodies = app.tries().into_iter().map(|(body, _)| body);
    bodies.filter(|body| body.starts_with(label)).collect::<HashSet<_>>().len()
}

async fn status(rig: &Rig) -> Value {
    rig.redrive(&["status", "--json"]).exits(0).await.report()
}

#[tokio::test]
async fn a_tenant_that_is_refused_spends_no_attempt() {
    join_all(SHAPES.map(async |shape| {
        let rig = Rig::new().await;
        rig.app.answer_each(|body| if body.starts_with("tenant") { 503 } else { 200 });
        let _processes = start(&rig, shape).await;
        for number in 0..10 {
            rig.publish_many("other", 9).await;
            rig.publish(format!("tenant {number}")).await;
        }
        eventually("more refusals than a lone message survives", async || {
            rig.publish("other").await;
            rig.app.tries().iter().filter(|(body, _)| body == "tenant 0").count() >= 10
        })
        .await;
        rig.app.answer_each(|_| 200);
        rig.expect_all_processed().await;
        assert!(rig.app.tries().iter().all(|(_, attempt)| *attempt == 1), "{shape:?}");
    }))
    .await;
}

#[tokio::test]
async fn a_tenants_retry_after_holds_only_its_own_messages() {
    let rig = Rig::with_consumer(json!({"max_ack_pending": 50})).await;
    rig.app.answer(|request| match request.text().starts_with("tenant") {
        true => Reply::status(429).header("retry-after", "600"),
        false => Reply::ok(),
    });
    for number in 0..1000 {
        rig.publish(format!("{} {number}", if number % 10 == 9 { "tenant" } else { "other" })).await;
    }
    let _sidecar = rig.sidecar().start().await;
    rig.wait_until_drained().await;
    assert_eq!((seen(&rig.app, "other"), rig.js.message_count(RETRY).await), (900, 100));
    assert_eq!(rig.app.requests().len(), 1000);
}

#[tokio::test]
async fn the_busy_statuses_can_be_set() {
    let rig = Rig::new().await;
    rig.app.answer(|request| Reply::status(if request.nth < 4 { 502 } else { 200 }));
    rig.publish("order").await;
    let _sidecar = rig.sidecar().env("REDRIVE_BUSY_STATUS", "429,502,504").start().await;
    rig.expect_all_processed().await;
    assert_eq!(rig.app.attempts("order"), [1; 4]);
}

#[tokio::test]
async fn an_outage_that_no_sidecar_sees_much_of_kills_nothing() {
    let rig = Rig::new().await;
    let processes = start(&rig, (8, 1)).await;
    rig.publish_many("before", 100).await;
    rig.wait_until_drained().await;
    rig.app.answer(|_| Reply::status(500));
    let mut every = tokio::time::interval(Duration::from_millis(100));
    for number in 0..40 {
        every.tick().await;
        rig.publish(format!("during {number}")).await;
    }
    eventually("the outage to be seen", async || processes.iter().any(|one| !one.logged("everything is").is_empty()))
        .await;
    rig.app.answer(|_| Reply::ok());
    rig.expect_all_processed().await;
}

#[tokio::test]
async fn handing_over_to_a_healthy_sidecar_spends_no_attempt() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(503));
    rig.publish_many("order", 4).await;
    let mut first = rig.sidecar().start().await;
    first.wait_for_log("the app is busy").await;
    let other = App::unix().await;
    let _second = rig.sidecar().env("REDRIVE_APP", other.url()).start().await;
    // One stays, to probe with.
    eventually("the other app to get them", async || seen(&other, "order") >= 3).await;
    assert!(other.tries().iter().all(|(_, attempt)| *attempt == 1), "{:?}", other.tries());
}

#[tokio::test]
async fn good_messages_behind_2000_bad_ones_get_through() {
    let rig = Rig::new().await;
    rig.app.answer_each(|body| if body.starts_with("bad") { 500 } else { 200 });
    rig.publish_many("bad", 2000).await;
    rig.publish_many("good", 100).await;
    let _sidecar = rig.sidecar().env("REDRIVE_BACKOFF", "1h").start().await;
    // At the pace of probes, that would take 200 s.
    eventually("half of the run to be passed", async || rig.deliveries().await >= 1000).await;
    eventually("the good ones", async || seen(&rig.app, "good") == 100).await;
}

#[tokio::test]
async fn a_sidecar_that_was_frozen_blames_no_message() {
    let rig = Rig::new().await;
    rig.app.answer(|request| if request.nth == 1 { Reply::hang() } else { Reply::ok() });
    let mut sidecar = rig.sidecar().args(&["--max-attempts", "1", "--timeout", "2s"]).start().await;
    rig.publish("order").await;
    let sent = rig.app.wait_for_requests(1).await[0].at;
    sidecar.signal(Signal::SIGSTOP);
    eventually("the timeout to pass", async || sent.elapsed() > Duration::from_secs(3)).await;
    sidecar.signal(Signal::SIGCONT);
    rig.expect_all_processed().await;
    assert_eq!(rig.app.attempts("order"), [1, 1]);
}

#[tokio::test]
async fn an_app_that_rejects_everything_is_reported_once() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422).body("unknown field"));
    rig.publish_many("order", 100).await;
    let sidecar = rig.sidecar().start().await;
    rig.wait_for_dead_letters(100).await;
    assert_eq!(sidecar.logged("the app rejects every message").len(), 1);
    assert_contains(&rig.redrive(&["status"]).exits(0).await.stderr(), &["rejects every message", "status 422"]);

    rig.app.answer(|_| Reply::ok());
    rig.publish("fixed").await;
    rig.wait_until_drained().await;
    assert_fields(&status(&rig).await, json!({"state": "healthy", "cause": null}));
}

#[tokio::test]
async fn the_reject_limit_makes_an_outage_of_a_bad_deploy() {
    for batch in [1, 8] {
        let rig = Rig::new().await;
        rig.app.answer_each(|_| 422);
        rig.publish_many("order", 300).await;
        let mut sidecar = rig.batching(batch).env("REDRIVE_REJECT_LIMIT", "30").start().await;
        sidecar.wait_for_log(r#""state":"failing""#).await;
        rig.app.wait_for_requests(rig.app.requests().len() + 10).await;
        assert_contains(status(&rig).await["cause"].as_str().unwrap(), &["rejects every message"]);

        rig.app.answer_each(|_| 200);
        rig.wait_until_settled().await;
        assert_eq!(rig.dead_letters().await.len(), 29, "batch {batch}");
    }
}

#[tokio::test]
async fn a_replay_waits_out_an_outage() {
    let rig = Rig::new().await;
    let mut sidecar = rig.dead_letter_orders(40).await;
    rig.app.answer(|_| Reply::status(502));
    rig.replay(&["--all", "--no-wait"]).exits(0).await;
    sidecar.wait_for_log(r#""state":"failing""#).await;
    rig.app.answer(|_| Reply::ok());
    rig.expect_nothing_stored().await;
}

#[tokio::test]
async fn a_replay_that_fails_keeps_its_first_cause() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422).body("negative amount"));
    rig.publish("order").await;
    let _sidecar = rig.dead_letter_published().await;
    for error in ["no rate", "no account"] {
        rig.app.answer(move |_| Reply::status(500).body(error));
        rig.replay(&["--all"]).exits(3).await;
        let first = json!({"reason": "rejected", "status": 422, "error": "negative amount"});
        assert_fields(&rig.only_dead_letter().await, json!({"error": error, "first_cause": first}));
    }
}

#[tokio::test]
async fn an_outage_shows_in_what_a_killed_worker_was_holding() {
    let mut rig = Rig::with_consumer(json!({"ack_wait": nanos(1000)})).await;
    let mut sidecar = rig.sidecar().start().await;
    rig.publish("before").await;
    rig.wait_until_drained().await;
    rig.app.stop().await;
    rig.publish("before").await;
    sidecar.wait_for_log("the app is down").await;
    eventually("its pulls to end", async || rig.consumer().await["num_waiting"] == 0).await;
    rig.publish_many("held", 30).await;
    rig.js.pull_many(STREAM, CONSUMER, 30).await;

    rig.app.answer_each(|body| if body == "before" { 200 } else { 500 });
    rig.app.start().await;
    sidecar.wait_for_log("everything is failing").await;
    rig.app.answer_each(|_| 200);
    rig.expect_all_processed().await;
}

#[tokio::test]
async fn retries_of_what_other_sidecars_failed_are_no_outage() {
    let rig = Rig::new().await;
    rig.app.answer_each(|body| if body.starts_with("bad") { 500 } else { 200 });
    let sidecar = || rig.sidecar().env("REDRIVE_MAX_ATTEMPTS", "2").env("REDRIVE_BACKOFF", "3s").start();
    let sidecars = join_all((0..4).map(|_| sidecar())).await;
    for number in 0..40 {
        rig.publish_many("good", 8).await;
        rig.publish(format!("bad {number}")).await;
    }
    rig.wait_for_dead_letters(40).await;
    assert!(sidecars.iter().all(|sidecar| sidecar.logged("everything is failing").is_empty()));
}
