//! The printed permissions cover the retry queue, and the released ones do without it.

use super::gauges::{BACKLOG, WAITING};
use super::*;
use crate::admin::Admin;
use crate::monitoring::{scrape, wait_for};
use crate::permissions::{Rights, SCOPED, SCOPES, expect_no_violation, locked, login};

async fn with_roles(rights: Rights, scope: &[&str]) -> Rig {
    let mut users = Vec::new();
    for role in ["run", "watch", "operator", "doctor"] {
        users.push((role, rights.of(role, scope).await));
    }
    let rig = locked(&users).await;
    rig.create(json!({}), json!({})).await;
    rights.setup(&rig).await;
    rig
}

fn doctor(rig: &Rig, scope: &[&str]) -> Redrive {
    login(rig.redrive(&["doctor", "--window", "300ms", "--json"]).args(scope), "doctor")
}

async fn every_role_reaches_the_retry_queue(scope: &[&str]) {
    let (rig, of_watcher, of_sidecar) = (with_roles(Rights::Current, scope).await, Admin::new(), Admin::new());
    add_retries(&rig, 3, Due::LongAgo).await;
    assert_contains(&doctor(&rig, scope).exits(3).await.stdout(), &["overdue retries", r#""skipped":[]"#]);
    let _watcher = login(of_watcher.on(rig.watcher().args(scope)), "watch").start().await;
    wait_for(&of_watcher, &[(WAITING, 3), (BACKLOG, 3)]).await;

    let operator = async |command: Redrive| login(command.args(scope), "operator").exits(0).await;
    assert_eq!(operator(rig.redrive(&["retry", "ls", "--json"])).await.json_lines().len(), 3);
    assert_eq!(operator(take(&rig, &["give-up", "1"])).await.report()["moved"], 1);
    assert_eq!(operator(take(&rig, &["now", "--all"])).await.report()["moved"], 2);
    let _sidecar = login(of_sidecar.on(rig.sidecar()), "run").start().await;
    rig.app.wait_for_requests(2).await;
    wait_for(&of_sidecar, &[("redrive_retries_waiting", 0), ("redrive_backlog", 0)]).await;
    expect_no_violation(&rig);
}

#[tokio::test]
async fn the_printed_rights_suffice_in_every_scope() {
    join_all(SCOPES.map(every_role_reaches_the_retry_queue)).await;
}

#[tokio::test]
async fn the_released_rights_suffice_until_the_queue_is_on_and_then_nothing_false_is_said() {
    let (rig, of_watcher, of_sidecar) = (with_roles(Rights::Released, SCOPED).await, Admin::new(), Admin::new());
    let mut watcher = login(of_watcher.on(rig.watcher().args(SCOPED)), "watch").start().await;
    let mut sidecar = login(of_sidecar.on(rig.sidecar()), "run").start().await;
    wait_for(&of_sidecar, &[("redrive_retries_waiting", 0), ("redrive_backlog", 0)]).await;
    sidecar.stop().await;
    wait_for(&of_watcher, &[(WAITING, 0), (BACKLOG, 0)]).await;
    assert_eq!(doctor(&rig, SCOPED).exits(0).await.report()["backlog"]["retries_waiting"], 0);
    expect_no_violation(&rig);

    rig.redrive(&["setup", "--retry-queue", "on"]).exits(0).await;
    let denied = "may not publish to $JS.API.STREAM.INFO.REDRIVE_RETRY";
    eventually("the gauges to go", async || {
        let metrics = scrape(&of_watcher).await;
        !metrics.contains_key(WAITING) && !metrics.contains_key(BACKLOG)
    })
    .await;
    watcher.wait_for_log(denied).await;
    let found = doctor(&rig, SCOPED).exits(0).await;
    assert_contains(&found.stdout(), &[denied, r#""retries_waiting":null"#, "has nothing pending or unacknowledged"]);
    assert_contains(&login(rig.redrive(&["retry", "ls"]), "operator").exits(1).await.stderr(), &[denied]);
}
