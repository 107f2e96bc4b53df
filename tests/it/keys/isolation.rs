//! No tenant hurts another.

use super::*;

#[tokio::test]
async fn a_failing_tenant_waits_in_the_retry_queue_at_no_cost_and_is_named() {
    let rig = Rig::with_consumer(json!({"max_ack_pending": 50})).await;
    let ledger = Ledger::serve(&rig.app, |body| body.starts_with("acme").then(|| Reply::status(500).body("no route")));
    let mut sidecar = keyed(&rig).env("REDRIVE_MAX_ATTEMPTS", "1").start().await;
    for number in 0..100 {
        publish(&rig, "acme", [number]).await;
        publish(&rig, "other", [number]).await;
    }
    ledger.wait_for("other", 100).await;
    wait_for_stuck_key(&rig, "acme", "failing").await;
    assert_contains(&sidecar.wait_for_log("a key is stuck").await, &["acme"]);
    assert_contains(
        &rig.redrive(&["status"]).exits(0).await.stderr(),
        &["The key acme of billing", "all its messages fail"],
    );
    let mut doctor = rig.redrive(&["doctor", "--window", "1s", "--json"]).spawn();
    doctor.wait().await;
    assert_contains(&doctor.stdout(), &["stuck-keys", "--key=acme"]);
    ledger.mend();
    ledger.wait_for("acme", 100).await;
    rig.expect_all_processed().await;
}

#[tokio::test]
async fn a_hanging_tenant_keeps_only_its_share_of_the_requests() {
    let rig = Rig::with_consumer(json!({"max_ack_pending": 100})).await;
    let ledger = Ledger::serve(&rig.app, |body| body.starts_with("acme").then(Reply::hang));
    for number in 0..300 {
        publish(&rig, "other", [number]).await;
        publish(&rig, "acme", [number]).await;
    }
    let _sidecar = keyed(&rig).env("REDRIVE_CONCURRENCY", "8").start().await;
    ledger.wait_for("other", 300).await;
    assert!(rig.app.requests().iter().filter(|request| request.body.starts_with(b"acme")).count() <= 4);
}

#[tokio::test]
async fn retry_after_holds_only_its_key() {
    let rig = Rig::new().await;
    let ledger = Ledger::serve(&rig.app, |body| {
        body.starts_with("acme").then(|| Reply::status(429).header("retry-after", "600"))
    });
    let _sidecar = keyed(&rig).start().await;
    publish(&rig, "acme", [0]).await;
    wait_for_stuck_key(&rig, "acme", "retry-after").await;
    publish(&rig, "acme", 1..30).await;
    publish(&rig, "other", 0..30).await;
    ledger.wait_for("other", 30).await;
    wait_for_retries(&rig, 30).await;
    assert_eq!(rig.app.requests().len(), 31);
}

#[tokio::test]
async fn a_keys_concurrency_is_a_limit_for_it_alone() {
    let rig = Rig::new().await;
    let ledger = Ledger::serve(&rig.app, |body| body.starts_with("acme").then(Reply::hang));
    publish(&rig, "acme", 0..10).await;
    publish(&rig, "other", 0..50).await;
    let _sidecar = keyed(&rig).env("REDRIVE_KEY_CONCURRENCY", "2").start().await;
    ledger.wait_for("other", 50).await;
    assert_eq!(rig.app.requests().len(), 52);
}

#[tokio::test]
async fn a_batch_has_one_tenant() {
    let rig = Rig::new().await;
    for number in 0..40 {
        publish(&rig, ["a", "b"][number as usize % 2], [number]).await;
    }
    let _sidecar = keyed(&rig).env("REDRIVE_BATCH", "10").start().await;
    rig.expect_all_processed().await;
    let batches: Vec<Vec<Value>> =
        rig.app.requests().iter().map(|it| serde_json::from_slice(&it.body).unwrap()).collect();
    assert!(
        batches.iter().all(|batch| batch.iter().all(|item| item["key"].is_string() && item["key"] == batch[0]["key"]))
    );
    assert!(batches.len() < 40);
}
