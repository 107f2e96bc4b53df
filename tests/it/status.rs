//! `redrive status`, and the NATS services API behind it.

use crate::doctor::nats;
use crate::support::*;

async fn status(rig: &Rig) -> Vec<Value> {
    let mut lines = rig.redrive(&["status", "--json"]).exits(0).await.json_lines();
    lines.sort_by_key(|line| line["consumer"].to_string());
    lines
}

#[tokio::test]
async fn status_lists_each_running_sidecar() {
    let rig = Rig::new().await;
    rig.js.add_consumer(STREAM, "audit", json!({"filter_subject": "orders.none"})).await;
    rig.app.answer(|request| if request.text() == "slow" { Reply::hang() } else { Reply::ok() });
    let _billing = rig.sidecar().start().await;
    let mut audit = rig.sidecar().env("REDRIVE_CONSUMER", "audit").start().await;
    rig.publish_many("order", 5).await;
    rig.wait_until_drained().await;
    rig.publish("slow").await;
    rig.app.wait_for_requests(6).await;

    let [idle, busy] = status(&rig).await.try_into().expect("two sidecars");
    assert_fields(&idle, json!({"consumer": "audit", "state": "healthy", "in_flight": 0, "handler": null}));
    assert_fields(&busy, json!({"stream": STREAM, "consumer": CONSUMER, "state": "healthy", "in_flight": 1}));
    assert_ne!(idle["id"], busy["id"]);
    assert!(busy["limit"].as_u64() >= Some(1), "{busy}");
    assert!(busy["handler"]["p50"].as_f64().unwrap() <= busy["handler"]["p99"].as_f64().unwrap(), "{busy}");
    let table = rig.redrive(&["status"]).exits(0).await.stdout();
    assert_contains(&table, &["ORDERS/audit", "ORDERS/billing", "healthy"]);

    audit.stop().await;
    let [left] = status(&rig).await.try_into().expect("one sidecar");
    assert_eq!(left["id"], busy["id"]);
}

#[tokio::test]
async fn status_says_when_no_sidecar_runs() {
    let rig = Rig::new().await;
    assert!(status(&rig).await.is_empty());
    assert_contains(&rig.redrive(&["status"]).exits(0).await.stderr(), &["No sidecar"]);
}

#[tokio::test]
async fn the_nats_cli_sees_the_sidecars_as_a_service() {
    let rig = Rig::new().await;
    let _sidecars = [rig.sidecar().start().await, rig.sidecar().start().await];
    let [first, second] = status(&rig).await.try_into().expect("two sidecars");
    // The CLI stops listening soon after the first answer, which a busy machine can outlast.
    eventually("`nats micro ls` to list both", async || {
        let listed = nats(&rig, &["micro", "ls", "redrive"]).await;
        [&first, &second].iter().all(|sidecar| listed.contains(sidecar["id"].as_str().unwrap()))
    })
    .await;
}

#[tokio::test]
async fn the_nats_cli_sees_a_watcher_as_a_service() {
    let rig = Rig::new().await;
    let _watcher = rig.watcher().start().await;
    eventually("`nats micro ls` to list it", async || nats(&rig, &["micro", "ls"]).await.contains("redrive-watch"))
        .await;
}

#[tokio::test]
async fn only_its_own_namespace_is_shown() {
    let rig = Rig::new().await;
    rig.js.add_consumer(STREAM, "other", json!({})).await;
    let _own = rig.sidecar().start().await;
    let _other = rig.sidecar().env("REDRIVE_CONSUMER", "other").env("REDRIVE_NAMESPACE", "team").start().await;
    let _watcher = rig.watcher().env("REDRIVE_NAMESPACE", "team").start().await;
    for (namespace, consumer) in [("redrive", CONSUMER), ("team", "other")] {
        let status = rig.redrive(&["status", "--json", "--namespace", namespace]).exits(0).await;
        assert_eq!(Vec::from_iter(status.json_lines().iter().map(|row| &row["consumer"])), [consumer]);
        assert_eq!(status.stderr().contains("A watcher"), namespace == "team");
    }
}
