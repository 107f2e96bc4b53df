//! The retry queue as a sidecar uses it.

mod moving;
mod removed;
mod unusable;

use std::time::Duration;

use crate::support::*;

/// A limit that discards messages, so that every retry moves.
fn with_limits() -> Value {
    json!({"max_msgs": 1_000_000})
}

fn fail_the_bad(rig: &Rig) {
    rig.app.answer(|request| match request.body.starts_with(b"bad") {
        true => Reply::status(500).body("no rate"),
        false => Reply::ok(),
    });
}

async fn wait_for_retries(rig: &Rig, count: u64) {
    eventually(&format!("{count} waiting retries"), async || rig.js.message_count(RETRY).await == count).await;
}

async fn wait_for_status_to_count(rig: &Rig, count: u64) {
    let status = async || rig.redrive(&["status", "--json"]).exits(0).await.report();
    eventually("status to count the retries", async || status().await["retries_waiting"] == count).await;
}

async fn moves(rig: &Rig) -> u64 {
    rig.js.stream(RETRY).await["state"]["last_seq"].as_u64().unwrap()
}

async fn send_retries_now(rig: &Rig) {
    rig.redrive(&["retry", "now", "--all", "--yes"]).exits(0).await;
}
