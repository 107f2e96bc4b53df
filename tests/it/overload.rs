//! An app that works, but cannot take everything at once.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use crate::support::*;

#[tokio::test]
async fn one_message_that_always_gets_503_dies_while_the_others_pass() {
    let rig = Rig::new().await;
    rig.app.answer(|request| Reply::status(if request.body == "odd" { 503 } else { 200 }));
    let odd = rig.publish("odd").await;
    let sidecar = rig.sidecar().env("REDRIVE_MAX_ATTEMPTS", "2").start().await;
    let mut good = 0;
    eventually("a death amid steady traffic", async || {
        rig.publish(format!("good {good}")).await;
        good += 1;
        rig.consumer().await["ack_floor"]["stream_seq"].as_u64() >= Some(odd)
    })
    .await;
    assert_fields(&rig.only_dead_letter().await, json!({"sequence": odd, "status": 503}));
    assert_eq!(rig.app.requests().len() - rig.app.attempts("odd").len(), good);
    assert!(sidecar.logged("the app is busy").is_empty());
}

#[tokio::test]
async fn an_app_with_8_workers_that_answers_429_beyond_them_gets_everything_done() {
    const WORK: Duration = Duration::from_millis(40);
    const BACKLOG: usize = 400;
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    let mut busy_until = Vec::new();
    rig.app.answer(move |request| {
        busy_until.retain(|until| *until > request.at);
        if busy_until.len() == 8 {
            return Reply::status(429);
        }
        busy_until.push(request.at + WORK);
        Reply::ok().after(WORK)
    });
    rig.publish_many("order", BACKLOG).await;
    let _sidecar = rig.sidecar().start().await;
    rig.expect_all_processed().await;
    // A sidecar that did not adapt would be refused many times for each message.
    let refused = rig.app.requests().len() - BACKLOG;
    assert!((1..BACKLOG / 4).contains(&refused), "{refused} requests were refused");
    assert!(rig.app.counts().max_in_flight >= 8);
}

#[tokio::test]
async fn a_tenfold_slowdown_brings_the_limit_down_and_kills_nothing() {
    const TIMEOUT: Duration = Duration::from_secs(1);
    let rig = Rig::new().await;
    // One worker behind a queue, so that 64 in flight is too many once it is slow.
    let levels = Arc::new(Mutex::new(Vec::new()));
    let (seen, mut free_at, mut open_until) = (levels.clone(), Instant::now(), Vec::new());
    rig.app.answer(move |request| {
        let mut seen = seen.lock().unwrap();
        free_at = free_at.max(request.at) + Duration::from_millis(if seen.len() < 300 { 3 } else { 30 });
        open_until.retain(|until| *until > request.at);
        open_until.push(free_at.min(request.at + TIMEOUT));
        seen.push(open_until.len());
        Reply::ok().after(free_at - request.at)
    });
    rig.publish_many("order", 480).await;
    let _sidecar = rig.sidecar().env("REDRIVE_TIMEOUT", "1s").start().await;
    rig.expect_all_processed().await;
    let levels = levels.lock().unwrap();
    assert!(levels.iter().any(|level| *level > 48), "the limit never rose: {levels:?}");
    assert!(levels.iter().rev().take(30).all(|level| *level <= 48), "the limit stayed up: {levels:?}");
}

/// The time between a request that is answered so, and the next for the same message.
async fn wait_after(status: u16, retry_after: impl Fn() -> String + Send + 'static) -> Duration {
    let rig = Rig::new().await;
    rig.app.answer(move |request| match request.nth {
        1 => Reply::status(status).header("retry-after", &retry_after()),
        _ => Reply::ok(),
    });
    rig.publish("order").await;
    let _sidecar = rig.sidecar().start().await;
    rig.expect_all_processed().await;
    let requests = rig.app.requests();
    assert_eq!(requests.len(), 2);
    requests[1].at - requests[0].at
}

#[tokio::test]
async fn retry_after_in_seconds_outranks_the_backoff() {
    assert!(wait_after(500, || "2".into()).await >= Duration::from_secs(2));
}

#[tokio::test]
async fn retry_after_as_a_date_is_obeyed() {
    // A date drops the fraction of a second.
    let date = || httpdate::fmt_http_date(SystemTime::now() + Duration::from_millis(3100));
    assert!(wait_after(503, date).await >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_retry_after_that_is_nonsense_is_ignored() {
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    let nonsense = ["soon", "-100", "1e9", "", "Sun, 06 Nov 1994 08:49:37 GMT"];
    rig.app.answer(move |request| match nonsense.get(request.nth - 1) {
        Some(value) => Reply::status(429).header("retry-after", value),
        None => Reply::ok(),
    });
    rig.publish("order").await;
    let _sidecar = rig.sidecar().start().await;
    rig.expect_all_processed().await;
    assert_eq!(rig.app.attempts("order"), [1; 6]);
}

#[tokio::test]
async fn an_idle_connection_closed_just_as_it_is_reused_costs_no_attempt() {
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    let sidecar = rig.sidecar().start().await;
    rig.publish("opens the connection").await;
    rig.wait_until_drained().await;

    rig.app.answer(|request| if request.nth == 1 { Reply::disconnect() } else { Reply::ok() });
    for number in 0..12 {
        let body = format!("order {number}");
        rig.publish(body.clone()).await;
        rig.wait_until_drained().await;
        assert_eq!(rig.app.attempts(&body), [1, 1]);
    }
    rig.expect_all_processed().await;
    assert!(sidecar.logs().iter().all(|log| log["state"].is_null()));
}
