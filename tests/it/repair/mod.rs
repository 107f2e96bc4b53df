//! Finding, repairing and undoing: searches, `--transform`, `inspect`, `reprocess` and the history.

mod find;
mod history;
mod inspect;
mod reprocess;
mod transform;

use crate::support::*;

/// Has each body rejected, as entries 1, 2 and so on, and returns the sidecar, whose app now accepts everything.
async fn dead(rig: &Rig, bodies: &[&str]) -> Process {
    rig.app.answer(|_| Reply::status(422).body("old bug"));
    for body in bodies {
        rig.publish(body.to_string()).await;
    }
    rig.dead_letter_published().await
}

async fn found(rig: &Rig, selection: &[&str]) -> Vec<u64> {
    column(&rig.redrive(&["dlq", "ls", "--json"]).args(selection).exits(0).await.json_lines(), "sequence")
}

async fn keep_history(rig: &Rig) {
    rig.redrive(&["setup", "--history", "30d"]).exits(0).await;
}

async fn actions(rig: &Rig) -> Vec<Value> {
    rig.redrive(&["history", "--json"]).exits(0).await.json_lines()
}

fn rm(rig: &Rig, args: &[&str]) -> Redrive {
    rig.redrive(&["dlq", "rm", "--yes", "--json"]).args(args)
}

fn for_billing(rig: &Rig, args: &[&str]) -> Redrive {
    rig.redrive(args).args(&["--stream", STREAM, "--consumer", CONSUMER])
}
