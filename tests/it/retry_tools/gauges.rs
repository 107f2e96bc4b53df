//! `redrive_retries_waiting` and `redrive_backlog`.

use super::*;
use crate::admin::Admin;
use crate::monitoring::{scrape, wait_for};
use crate::permissions::SCOPES;

pub const WAITING: &str = r#"redrive_retries_waiting{consumer="billing",stream="ORDERS"}"#;
pub const BACKLOG: &str = r#"redrive_backlog{consumer="billing",stream="ORDERS"}"#;

#[tokio::test]
async fn a_sidecar_counts_its_waiting_retries_into_its_backlog() {
    let (rig, admin) = (with_retry_queue().await, Admin::new());
    add_retries(&rig, 3, Due::Later).await;
    rig.app.answer(|_| Reply::hang());
    rig.publish_many("live", 4).await;
    let _sidecar = admin.on(rig.sidecar()).start().await;
    wait_for(&admin, &[("redrive_retries_waiting", 3), ("redrive_backlog", 7)]).await;
    take(&rig, &["now", "1"]).exits(0).await;
    wait_for(&admin, &[("redrive_retries_waiting", 2), ("redrive_backlog", 7)]).await;
}

#[tokio::test]
async fn a_watcher_of_any_scope_counts_all_that_is_owed_while_no_sidecar_runs() {
    let rig = with_retry_queue().await;
    rig.dead_letter_orders(1).await.stop().await;
    rig.replay(&["--all", "--no-wait"]).exits(0).await;
    add_retries(&rig, 20, Due::LongAgo).await;
    rig.publish_many("live", 300).await;
    rig.js.pull(STREAM, CONSUMER).await;
    rig.js.add_consumer(STREAM, "audit", json!({"filter_subject": "orders.none"})).await;
    let throwaway = json!({"stream_name": STREAM, "config": {"inactive_threshold": nanos(600_000)}});
    rig.js.api(&format!("CONSUMER.CREATE.{STREAM}"), throwaway).await;

    for (scope, consumers) in SCOPES.into_iter().zip([1, 2, 2]).chain([(&["--consumer", CONSUMER][..], 1)]) {
        let admin = Admin::new();
        let _watcher = admin.on(rig.watcher().args(scope)).start().await;
        wait_for(&admin, &[(WAITING, 20), (BACKLOG, 321)]).await;
        let metrics = scrape(&admin).await;
        assert_eq!(metrics.keys().filter(|series| series.starts_with("redrive_backlog")).count(), consumers);
    }
}

#[tokio::test]
async fn nothing_is_counted_until_the_metrics_are_asked_for() {
    let (rig, admin) = (with_retry_queue().await, Admin::new());
    let mut calls = rig.js.tap(&format!("$JS.API.*.*.{RETRY}")).await;
    let mut pulls = rig.js.tap("$JS.API.CONSUMER.MSG.NEXT.>").await;
    let _watcher = admin.on(rig.watcher()).start().await;
    for _ in 0..4 {
        pulls.next().await;
    }
    assert!(calls.drain(&rig.js).await.is_empty());
    wait_for(&admin, &[(WAITING, 0), (BACKLOG, 0)]).await;
    calls.next().await;
}

#[tokio::test]
async fn the_retries_of_a_deleted_consumer_are_still_counted() {
    let (rig, admin) = (with_retry_queue().await, Admin::new());
    add_retries(&rig, 2, Due::Later).await;
    rig.js.api(&format!("CONSUMER.DELETE.{STREAM}.{CONSUMER}"), Value::Null).await;
    let _watcher = admin.on(rig.watcher()).start().await;
    wait_for(&admin, &[(WAITING, 2)]).await;
    assert_eq!(scrape(&admin).await.get(BACKLOG), None);
}
