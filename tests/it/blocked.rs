//! Why work is not moving although the app may be well.

use crate::admin::Admin;
use crate::monitoring::wait_for;
use crate::permissions::{Rights, SCOPED, locked, login};
use crate::support::*;

async fn expect_blocked(rig: &Rig, admin: &Admin, reason: &str, told: &[&str]) {
    wait_for(admin, &[(&format!(r#"redrive_blocked{{reason="{reason}"}}"#), 1)]).await;
    assert_eq!(admin.status().await["blocked"], reason);
    let status = rig.redrive(&["status"]).exits(0).await;
    assert_contains(&(status.stdout() + &status.stderr()), told);
    assert!(!status.stdout().contains("healthy"));
}

async fn expect_to_go_on(admin: &Admin) {
    eventually("nothing to block the work", async || admin.status().await["blocked"].is_null()).await;
}

#[tokio::test]
async fn a_full_dlq_is_named() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    rig.app.answer(|_| Reply::status(422));
    let _sidecar = admin.on(rig.sidecar()).env("REDRIVE_DLQ_MAX_BYTES", "4KiB").start().await;
    rig.publish("x".repeat(10_000)).await;
    expect_blocked(&rig, &admin, "dlq-full", &["DLQ full", "nats stream edit REDRIVE_DLQ"]).await;
    rig.js.update_stream(DLQ, json!({"max_bytes": -1})).await;
    expect_to_go_on(&admin).await;
}

#[tokio::test]
async fn a_window_that_another_worker_fills_is_named() {
    let (rig, admin) = (Rig::with_consumer(json!({"max_ack_pending": 1})).await, Admin::new());
    rig.publish_many("order", 2).await;
    let held = rig.js.pull(STREAM, CONSUMER).await;
    let _sidecar = admin.on(rig.sidecar()).start().await;
    expect_blocked(&rig, &admin, "ack-window-full", &["--max-pending"]).await;
    rig.js.respond(&held, "+ACK").await;
    expect_to_go_on(&admin).await;
}

#[tokio::test]
async fn memory_that_waiting_messages_fill_is_named() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    rig.app.answer(|_| Reply::status(429).header("retry-after", "600"));
    for _ in 0..2 {
        rig.publish("x".repeat(600_000)).await;
    }
    let _sidecar = admin.on(rig.sidecar()).args(&["--memory", "1MiB", "--retry-queue", "off"]).start().await;
    expect_blocked(&rig, &admin, "memory-full", &["REDRIVE_MEMORY"]).await;
}

#[tokio::test]
async fn small_messages_fill_the_memory_with_their_bookkeeping() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    rig.app.answer(|request| match &request.body[..] {
        b"wait" => Reply::status(429).header("retry-after", "600"),
        _ => Reply::ok(),
    });
    for body in ["wait", "pass"].repeat(400) {
        rig.publish(body).await;
    }
    let _sidecar = admin.on(rig.sidecar()).args(&["--memory", "200KiB", "--retry-queue", "off"]).start().await;
    expect_blocked(&rig, &admin, "memory-full", &["REDRIVE_MEMORY"]).await;
}

#[tokio::test]
async fn each_denied_subject_that_stops_work_is_named() {
    let subjects =
        ["$JS.API.CONSUMER.MSG.NEXT.ORDERS.billing", "redrive.dlq.ORDERS.billing.", "redrive.outcome.ORDERS.billing"];
    let cases = subjects.map(async |subject| {
        let rights = Rights::Current.of("run", SCOPED).await;
        let rights: Vec<_> = rights.lines().filter(|line| !line.contains(subject)).collect();
        let (rig, admin) = (locked(&[("run", rights.join("\n"))]).await, Admin::new());
        rig.create(json!({}), json!({})).await;
        Rights::Current.setup(&rig).await;
        rig.app.answer(|_| Reply::status(422));
        rig.publish("an order").await;
        let _sidecar = admin.on(login(rig.sidecar(), "run")).env("REDRIVE_TOTAL_RATE", "100/s").start().await;
        expect_blocked(&rig, &admin, "denied", &["may not", subject]).await;
    });
    futures_util::future::join_all(cases).await;
}

#[tokio::test]
async fn a_paused_consumer_gets_no_retry_and_no_replay() {
    let (rig, admin) = (Rig::new().await, Admin::new());
    let pause = async |until: Value| {
        rig.js.api(&format!("CONSUMER.PAUSE.{STREAM}.{CONSUMER}"), json!({"pause_until": until})).await
    };
    // Older servers cannot pause.
    if !rig.js.client.is_server_compatible(2, 11, 0) {
        return;
    }
    rig.app.answer(|request| match (request.text(), request.nth) {
        ("dead", 1) => Reply::status(422),
        ("held", 1) => Reply::status(429).header("retry-after", "2"),
        ("moved", 1) => Reply::status(429).header("retry-after", "3"),
        _ => Reply::ok(),
    });
    let _sidecar = admin.on(rig.sidecar()).start().await;
    rig.publish("dead").await;
    rig.wait_for_dead_letters(1).await;
    rig.publish("held").await;
    rig.publish("moved").await;
    let last = rig.app.wait_for_requests(3).await[2].at;
    pause(json!("2099-01-01T00:00:00Z")).await;
    expect_blocked(&rig, &admin, "paused", &["nats consumer resume ORDERS billing"]).await;
    assert_contains(&rig.replay(&["--all", "--no-wait"]).exits(0).await.stderr(), &["paused"]);
    eventually("the retries to be overdue", async || last.elapsed().as_secs() >= 5).await;
    assert_eq!(rig.app.requests().len(), 3);
    pause(Value::Null).await;
    rig.app.wait_for_requests(6).await;
    expect_to_go_on(&admin).await;
}
