//! What a job does once it is confirmed.

use std::time::Instant;

use tokio::sync::Notify;

use super::progress::Progress;
use crate::dlq::{Ending, Removal, Removed};
use crate::replay::Replay;

pub enum Work {
    Replay(Box<Replay>),
    Delete(Box<Removal>),
}

impl Work {
    /// `report` is told of progress on the way, and the last is returned.
    pub async fn run(&self, stop: &Notify, report: impl Fn(Progress)) -> Progress {
        match self {
            Self::Replay(replay) => run_replay(replay, stop, report).await,
            Self::Delete(removal) => run_delete(removal, stop, report).await,
        }
    }
}

async fn run_replay(replay: &Replay, stop: &Notify, report: impl Fn(Progress)) -> Progress {
    let mut reported = Instant::now();
    let totals = replay.run(stop.notified(), |totals| {
        // Every change of a slow replay is shown, and not every one of a fast one.
        if totals.finished() < 1000 || reported.elapsed().as_millis() >= 50 {
            reported = Instant::now();
            report(Progress::of_replay(totals));
        }
    });
    Progress::of_replay(&totals.await)
}

async fn run_delete(removal: &Removal, stop: &Notify, report: impl Fn(Progress)) -> Progress {
    let plan = &removal.plan;
    let partly = |deleted, note| Progress::PartlyDeleted { deleted, remaining: plan.len() - deleted, note };
    let (Removed { deleted, restore, .. }, Ending { stopped, error }) =
        removal.run(stop.notified(), |deleted| report(partly(deleted, None))).await;
    match error {
        Some(error) => partly(deleted, Some(format!("Stopped: {error:#}."))),
        None if stopped => partly(deleted, Some("Stopped. The rest is still in the DLQ.".into())),
        None => Progress::Deleted { deleted, skipped: plan.len() - deleted, remaining: 0, restore },
    }
}
