//! What each kind of answer from the app does to a message.

use std::time::Duration;

use crate::support::*;

/// Answers with the status that is the message's body.
async fn rig_echoing(statuses: &[u16]) -> Rig {
    let rig = Rig::new().await;
    rig.app.answer(|request| Reply::status(request.text().parse().unwrap()).header("location", "/elsewhere"));
    for status in statuses {
        rig.publish(status.to_string()).await;
    }
    rig
}

async fn expect_dead_letters(rig: &Rig, statuses: &[u16], reason: &str, attempts: usize) {
    rig.wait_until_drained().await;
    let mut dead = rig.wait_for_dead_letters(statuses.len()).await;
    dead.sort_by_key(|entry| entry["sequence"].as_u64());
    for (entry, status) in dead.iter().zip(statuses) {
        assert_fields(entry, json!({"status": status, "reason": reason, "attempts": attempts}));
    }
    assert_eq!(rig.app.requests().len(), statuses.len() * attempts);
}

#[tokio::test]
async fn any_2xx_is_acknowledged_and_not_logged() {
    let rig = rig_echoing(&[]).await;
    let sidecar = rig.sidecar().start().await;
    let logs_at_start = sidecar.logs();
    for status in ["200", "201", "202", "204", "299"] {
        rig.publish(status).await;
    }
    rig.expect_all_processed().await;
    assert_eq!(rig.app.requests().len(), 5);
    assert_eq!(sidecar.logs(), logs_at_start);
}

#[tokio::test]
async fn a_rejection_dies_at_once() {
    let statuses = [400, 413, 422];
    let rig = rig_echoing(&statuses).await;
    let _sidecar = rig.sidecar().start().await;
    expect_dead_letters(&rig, &statuses, "rejected", 1).await;
}

#[tokio::test]
async fn any_other_status_is_retried_and_no_redirect_is_followed() {
    let statuses = [302, 307, 401, 403, 404, 409, 500, 502];
    let rig = rig_echoing(&statuses).await;
    let _sidecar = rig.sidecar().env("REDRIVE_MAX_ATTEMPTS", "2").start().await;
    expect_dead_letters(&rig, &statuses, "failed", 2).await;
    assert!(rig.app.requests().iter().all(|request| request.path == "/"));
}

#[tokio::test]
async fn the_rejecting_statuses_can_be_changed() {
    let rig = rig_echoing(&[409, 422]).await;
    let _sidecar = rig.sidecar().env("REDRIVE_REJECT_STATUS", "409").start().await;
    let mut dead = rig.wait_for_dead_letters(2).await;
    dead.sort_by_key(|entry| entry["sequence"].as_u64());
    assert_fields(&dead[0], json!({"reason": "rejected", "attempts": 1}));
    assert_fields(&dead[1], json!({"reason": "failed", "attempts": 5}));
}

async fn costs_no_attempt(reply: Reply, times: usize) -> Rig {
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    rig.app.answer(move |request| if request.nth <= times { reply.clone() } else { Reply::ok() });
    rig.publish("order").await;
    let _sidecar = rig.sidecar().start().await;
    rig.app.wait_for_requests(times + 1).await;
    rig.expect_all_processed().await;
    assert_eq!(rig.app.attempts("order"), vec![1; times + 1]);
    rig
}

#[tokio::test]
async fn a_429_costs_no_attempt() {
    costs_no_attempt(Reply::status(429), 3).await;
}

#[tokio::test]
async fn a_503_costs_no_attempt() {
    costs_no_attempt(Reply::status(503), 3).await;
}

#[tokio::test]
async fn one_lost_connection_costs_no_attempt() {
    costs_no_attempt(Reply::disconnect(), 1).await;
}

#[tokio::test]
async fn retry_after_is_obeyed() {
    let rig = costs_no_attempt(Reply::status(429).header("retry-after", "1"), 1).await;
    let requests = rig.app.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(1));
}

async fn an_absent_app_costs_no_attempt(app: App) {
    let mut rig = Rig::with_consumer(json!({"max_deliver": 1, "ack_wait": nanos(1000)})).await;
    rig.app = app;
    let sidecar = rig.sidecar().start().await;
    rig.publish("before").await;
    rig.wait_until_drained().await;

    rig.app.stop().await;
    rig.publish("during").await;
    rig.js.wait_for_progress_acks(5).await;
    assert_contains(&sidecar.stderr(), &["WARN", "refused"]);

    rig.app.start().await;
    rig.app.wait_for_requests(2).await;
    rig.expect_all_processed().await;
    assert_eq!(rig.app.attempts("during"), [1]);
}

#[tokio::test]
async fn an_absent_app_on_a_unix_socket_costs_no_attempt() {
    an_absent_app_costs_no_attempt(App::unix().await).await;
}

#[tokio::test]
async fn an_absent_app_on_a_tcp_port_costs_no_attempt() {
    an_absent_app_costs_no_attempt(App::tcp().await).await;
}

/// Gives `reply` to one message, and returns its dead letter once a later message has
/// shown that the only slot is free again.
async fn dead_letter_from(reply: Reply) -> Value {
    let rig = Rig::new().await;
    rig.app.answer(move |request| if request.body == "odd" { reply.clone() } else { Reply::ok() });
    rig.publish("odd").await;
    let _sidecar = rig
        .sidecar()
        .env("REDRIVE_TIMEOUT", "1s")
        .env("REDRIVE_MAX_ATTEMPTS", "2")
        .env("REDRIVE_CONCURRENCY", "1")
        .start()
        .await;
    rig.wait_until_drained().await;
    rig.publish("good").await;
    let dead = rig.only_dead_letter().await;
    assert_eq!(rig.app.attempts("good"), [1]);
    eventually("abandoned requests to be closed", async || rig.app.counts().in_flight == 0).await;
    // Socket buffers take some; a reader with no bound would take many times this.
    assert!(rig.app.counts().endless_bytes < 16 << 20);
    assert!(dead["error"].as_str().unwrap().len() <= 1024, "{dead}");
    dead
}

const FAILURE_HEAD: &str = "HTTP/1.1 500 Oops\r\n\r\n";

#[tokio::test]
async fn an_app_that_hangs_times_out() {
    assert_fields(&dead_letter_from(Reply::hang()).await, json!({"reason": "timeout", "attempts": 2}));
}

#[tokio::test]
async fn an_app_that_always_drops_the_connection_has_crashed() {
    assert_fields(&dead_letter_from(Reply::disconnect()).await, json!({"reason": "crashed"}));
}

#[tokio::test]
async fn garbage_is_a_failure() {
    let dead = dead_letter_from(Reply::raw(b"\x00\xffthis is not HTTP\r\n\r\n")).await;
    assert_fields(&dead, json!({"reason": "failed", "attempts": 2}));
}

#[tokio::test]
async fn endless_headers_are_a_failure() {
    let reply = Reply::endless("HTTP/1.1 200 OK\r\nX-Long: ", 1 << 16, Duration::ZERO);
    assert_fields(&dead_letter_from(reply).await, json!({"reason": "failed", "attempts": 2}));
}

#[tokio::test]
async fn only_the_first_kib_of_an_endless_error_is_read() {
    let dead = dead_letter_from(Reply::endless(FAILURE_HEAD, 1 << 16, Duration::ZERO)).await;
    assert_fields(&dead, json!({"reason": "failed", "status": 500, "error": "x".repeat(1024)}));
}

#[tokio::test]
async fn an_error_that_trickles_for_ever_keeps_its_status() {
    let dead = dead_letter_from(Reply::endless(FAILURE_HEAD, 1, Duration::from_millis(100))).await;
    assert_fields(&dead, json!({"reason": "failed", "status": 500}));
}

#[tokio::test]
async fn a_success_with_an_endless_body_is_acknowledged() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::endless("HTTP/1.1 200 OK\r\n\r\n", 1 << 16, Duration::ZERO));
    rig.publish("first").await;
    rig.publish("second").await;
    let _sidecar = rig.sidecar().env("REDRIVE_CONCURRENCY", "1").start().await;
    rig.expect_all_processed().await;
    assert_eq!(rig.app.requests().len(), 2);
    assert!(rig.app.counts().endless_bytes < 16 << 20);
}
