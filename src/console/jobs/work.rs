//! What a job does once it is confirmed.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use super::export::Exporting;
use super::progress::Progress;
use crate::dlq::retries::{self, Mover};
use crate::dlq::{Ending, Plan, Removal, Removed, Restore};
use crate::replay::{self, Replay};
use crate::store::{Dlq, ReplayStream};

pub enum Work {
    Replay(Box<Replay>),
    Delete(Box<Removal>),
    Export(Arc<Exporting>),
    Cancel(Box<(Dlq, ReplayStream, Plan)>),
    Retry(Box<(Mover, retries::Action, Plan)>),
    Restore(Box<Restore>),
}

impl Work {
    /// `report` is told of progress on the way, and the last is returned.
    pub async fn run(&self, selected: u64, stop: &Notify, report: impl Fn(Progress)) -> Progress {
        let under_way = |done| report(Progress::moved(selected, done, 0));
        let (progress, ending) = match self {
            Self::Replay(replay) => return run_replay(replay, stop, &report).await,
            Self::Delete(removal) => return run_delete(removal, stop, &report).await,
            Self::Export(export) => {
                let (written, ending) = export.run(stop.notified(), under_way).await;
                let gone = if ending.cause().is_none() { selected - written } else { 0 };
                (Progress::moved(selected, written, gone), ending)
            }
            Self::Cancel(cancel) => {
                let ((dlq, replays, plan), mut taken) = (&**cancel, 0);
                let count = |so_far| {
                    taken = so_far;
                    under_way(so_far);
                };
                match replay::cancel(dlq, replays, plan, count).await {
                    Ok(_) => (Progress::moved(selected, taken, selected - taken), Ending::default()),
                    Err(error) => (Progress::moved(selected, taken, 0), Ending::failed(error)),
                }
            }
            Self::Retry(retry) => {
                let (mover, action, plan) = &**retry;
                let result = mover.run(*action, plan, stop.notified(), under_way).await;
                let (totals, ending) = result.unwrap_or_else(|error| (Default::default(), Ending::failed(error)));
                (Progress::of_retries(selected, &totals), ending)
            }
            Self::Restore(restore) => {
                let (totals, ending) = restore.run(stop.notified(), under_way).await;
                (Progress::moved(selected, totals.restored, totals.already_there), ending)
            }
        };
        progress.ended(ending)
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
    let partly =
        |deleted, note, restore| Progress::PartlyDeleted { deleted, remaining: plan.len() - deleted, note, restore };
    let (Removed { deleted, restore, .. }, Ending { stopped, error }) =
        removal.run(stop.notified(), |deleted| report(partly(deleted, None, None))).await;
    match error {
        Some(error) => partly(deleted, Some(format!("Stopped: {error:#}.")), restore),
        None if stopped => partly(deleted, Some("Stopped. The rest is still in the DLQ.".into()), restore),
        None => Progress::Deleted { deleted, skipped: plan.len() - deleted, remaining: 0, restore },
    }
}
