//! SIGTERM: stop pulling, let requests finish, confirm the acks, exit 0.

use std::time::Duration;

use crate::support::*;

/// So long that only a message that got a nak can come again within a test.
fn no_redelivery() -> Value {
    json!({"ack_wait": nanos(3_600_000)})
}

async fn shuts_down_gracefully_on(signal: Signal) {
    let rig = Rig::with_consumer(no_redelivery()).await;
    let gate = Gate::default();
    let held = gate.clone();
    rig.app.answer(move |request| Reply::status(if request.body == "bad" { 422 } else { 200 }).when(&held));
    for body in ["good", "bad", "waiting 1", "waiting 2"] {
        rig.publish(body).await;
    }
    let mut sidecar = rig.sidecar().env("REDRIVE_CONCURRENCY", "2").start().await;
    rig.app.wait_for_requests(2).await;
    let lines = sidecar.logs().len();
    sidecar.signal(signal);
    eventually("the shutdown to be logged", async || sidecar.logs().len() > lines).await;
    gate.open();
    sidecar.expect_exit(0).await;

    assert_fields(&rig.consumer().await, json!({"num_ack_pending": 0, "num_pending": 2}));
    assert_eq!(rig.dead_letters().await.len(), 1);
    assert_eq!(rig.app.requests().len(), 2);
}

#[tokio::test]
async fn running_requests_finish_and_nothing_more_is_pulled() {
    shuts_down_gracefully_on(Signal::SIGTERM).await;
}

#[tokio::test]
async fn a_request_that_outlasts_the_grace_goes_to_the_next_sidecar() {
    let rig = Rig::with_consumer(no_redelivery()).await;
    rig.app.answer(|request| if request.nth == 1 { Reply::hang() } else { Reply::ok() });
    rig.publish("slow").await;
    let mut first = rig.sidecar().env("REDRIVE_SHUTDOWN_GRACE", "100ms").start().await;
    rig.app.wait_for_requests(1).await;
    first.stop().await;
    assert_eq!(rig.deliveries().await, 1, "it came back to the sidecar that was leaving");

    let _second = rig.sidecar().start().await;
    rig.expect_all_processed().await;
    assert_eq!(rig.app.requests().len(), 2);
}

#[tokio::test]
async fn without_a_retry_queue_a_message_waiting_for_a_busy_app_gets_one_nak() {
    let rig = Rig::with_consumer(no_redelivery()).await;
    rig.app.answer(|_| Reply::status(503));
    rig.publish("order").await;
    let mut first = rig.sidecar().env("REDRIVE_RETRY_QUEUE", "off").start().await;
    rig.app.wait_for_requests(1).await;
    first.stop().await;
    assert_eq!(rig.deliveries().await, 1, "it came back to the sidecar that was leaving");

    rig.app.answer(|_| Reply::ok());
    let _second = rig.sidecar().start().await;
    rig.expect_all_processed().await;
    assert_eq!(rig.deliveries().await, 2);
}

#[tokio::test]
async fn restarts_under_load_neither_lose_nor_repeat_a_message() {
    const COUNT: usize = 300;
    let rig = Rig::with_consumer(no_redelivery()).await;
    rig.app.answer(|_| Reply::ok().after(Duration::from_millis(20)));
    for number in 0..COUNT {
        rig.publish(number.to_string()).await;
    }
    let sidecar = || rig.sidecar().env("REDRIVE_CONCURRENCY", "4").start();
    for round in 1..=3 {
        let mut leaving = sidecar().await;
        rig.app.wait_for_requests(round * 40).await;
        leaving.stop().await;
    }
    let _last = sidecar().await;
    rig.expect_all_processed().await;
    let requests = rig.app.requests();
    assert_eq!(requests.len(), COUNT);
    assert!(requests.iter().all(|request| request.nth == 1));
}

#[tokio::test]
async fn ctrl_c_is_a_shutdown_too() {
    let rig = Rig::new().await;
    let mut sidecar = rig.sidecar().start().await;
    sidecar.signal(Signal::SIGINT);
    sidecar.expect_exit(0).await;

    shuts_down_gracefully_on(Signal::SIGINT).await;
}

#[tokio::test]
async fn it_does_not_wait_for_a_server_that_is_away() {
    let mut rig = Rig::new().await;
    // Waiting out the default grace would fit within the harness's timeout.
    let mut bound = rig.sidecar().env("REDRIVE_SHUTDOWN_GRACE", "1h").start().await;
    rig.server.stop().await;
    let mut unbound = rig.sidecar().env("REDRIVE_SHUTDOWN_GRACE", "1h").spawn();
    for sidecar in [&mut bound, &mut unbound] {
        sidecar.wait_for_log("WARN").await;
        sidecar.stop().await;
    }
}

#[tokio::test]
async fn a_last_delivery_that_the_full_dlq_refuses_outlives_a_stop_with_its_verdict() {
    let rig = Rig::with(json!({"retention": "workqueue"}), json!({"max_deliver": 1})).await;
    rig.app.answer(|_| Reply::status(422));
    rig.publish("x".repeat(4096)).await;
    let mut sidecar = rig.sidecar().args(&["--dlq-max-bytes", "1KiB", "--shutdown-grace", "0s"]).start().await;
    sidecar.wait_for_log("cannot write to the DLQ").await;
    sidecar.stop().await;

    rig.js.update_stream(DLQ, json!({"max_bytes": -1})).await;
    let _sidecar = rig.sidecar().start().await;
    assert_fields(&rig.only_dead_letter().await, json!({"status": 422, "size": 4096, "replays": 0}));
}
