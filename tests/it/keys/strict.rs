//! A dead letter holds its key.

use super::*;

async fn hold_a(rig: &Rig) -> (Ledger, Process) {
    let ledger = Ledger::serve(&rig.app, |body| (body == "a 0").then(|| Reply::status(422)));
    let sidecar = ordered(rig, "strict").start().await;
    publish(rig, "a", 0..4).await;
    wait_for_retries(rig, 3).await;
    (ledger, sidecar)
}

/// Shows that the sidecar is at work.
async fn expect_only_a_to_wait(rig: &Rig, ledger: &Ledger) {
    let next = ledger.of("b").len() as u64;
    publish(rig, "b", [next]).await;
    ledger.expect_in_order("b", next + 1).await;
    wait_for_stuck_key(rig, "a", "held").await;
    assert!(ledger.of("a").is_empty());
}

#[tokio::test]
async fn only_an_accepted_replay_releases_the_key() {
    let rig = Rig::new().await;
    let (ledger, mut sidecar) = hold_a(&rig).await;
    assert_fields(&rig.dead_letters().await[0], json!({"holds_key": true, "waiting_behind": 3}));
    assert_contains(&rig.redrive(&["dlq", "ls"]).exits(0).await.stdout(), &["holds its key; 3 messages behind it"]);
    assert_contains(&rig.replay(&["--all", "--republish"]).exits(3).await.stderr(), &["it holds its key"]);
    rig.replay(&["--all"]).exits(3).await;
    expect_only_a_to_wait(&rig, &ledger).await;

    sidecar.stop().await;
    rig.replay(&["--all", "--no-wait"]).exits(0).await;
    let (gate, own) = (Gate::default(), ledger.clone());
    let held = gate.clone();
    rig.app.answer(move |request| match request.text() {
        "a 0" => Reply::ok().when(&held),
        body => (own.accept(body), Reply::ok()).1,
    });
    let _sidecar = ordered(&rig, "strict").start().await;
    expect_only_a_to_wait(&rig, &ledger).await;
    gate.open();
    assert_eq!(ledger.wait_for("a", 3).await, [1, 2, 3]);
    eventually("the marker to go", async || rig.js.message_count("REDRIVE_ORDER").await == 2).await;
}

#[tokio::test]
async fn the_key_stays_held_when_the_markers_are_deleted_or_an_operator_hurries_it() {
    let rig = Rig::new().await;
    let (ledger, mut sidecar) = hold_a(&rig).await;
    sidecar.stop().await;
    rig.js.api("STREAM.DELETE.REDRIVE_ORDER", Value::Null).await;
    let _sidecar = ordered(&rig, "strict").start().await;
    expect_only_a_to_wait(&rig, &ledger).await;
    let hurry = rig.redrive(&["retry", "now", "--all", "--yes", "--json"]).exits(0).await;
    assert_fields(&hurry.json_lines()[0], json!({"moved": 0, "left_in_order": 3}));
    expect_only_a_to_wait(&rig, &ledger).await;
}

#[tokio::test]
async fn removing_the_entry_releases_the_key_and_says_so() {
    let rig = Rig::new().await;
    let (ledger, _sidecar) = hold_a(&rig).await;
    let removal = rig.redrive(&["dlq", "rm", "--key", "a", "--yes"]).exits(0).await;
    assert_contains(&removal.stderr(), &["releases 1 held key, with 3 messages behind"]);
    assert_eq!(ledger.wait_for("a", 3).await, [1, 2, 3]);
}

#[tokio::test]
async fn an_entry_that_expires_releases_the_key_as_the_sidecar_has_warned() {
    let rig = Rig::new().await;
    let ledger = Ledger::serve(&rig.app, |body| (body == "a 0").then(|| Reply::status(422)));
    let sidecar = ordered(&rig, "strict").env("REDRIVE_DLQ_MAX_AGE", "1s").start().await;
    assert_contains(&sidecar.stderr(), &["its key then goes on without it"]);
    publish(&rig, "a", 0..2).await;
    assert_eq!(ledger.wait_for("a", 1).await, [1]);
}
