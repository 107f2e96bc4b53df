//! How far a job has come.

use serde::Serialize;
use tracing::info;

use crate::dlq::{Ending, retries};
use crate::replay::{StopReason, Totals};

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Progress {
    Replay {
        #[serde(flatten)]
        totals: Box<Totals>,
        causes: Vec<Cause>,
        note: Option<String>,
    },
    /// A delete that is under way, or that stopped early for the reason in `note`.
    PartlyDeleted {
        deleted: u64,
        remaining: u64,
        note: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        restore: Option<u64>,
    },
    /// A delete that reached the end of its plan. `skipped` were gone already, and the action `restore` undoes it.
    Deleted {
        deleted: u64,
        skipped: u64,
        remaining: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        restore: Option<u64>,
    },
    /// Of any other job. `skipped` were no longer there to take.
    Moved {
        done: u64,
        skipped: u64,
        remaining: u64,
        /// A part of `remaining`.
        left_in_order: u64,
        /// A part of `done`.
        also_retried: u64,
        note: Option<String>,
    },
}

#[derive(Clone, Serialize)]
pub struct Cause {
    cause: String,
    count: u64,
}

impl Progress {
    pub fn of_replay(totals: &Totals) -> Self {
        let causes = totals.causes.values().cloned().map(|(cause, count)| Cause { cause, count }).collect();
        Self::Replay { totals: Box::new(totals.clone()), causes, note: replay_note(totals) }
    }

    pub fn moved(selected: u64, done: u64, skipped: u64) -> Self {
        Self::of_retries(selected, &retries::Totals { moved: done, skipped, ..Default::default() })
    }

    pub fn of_retries(selected: u64, totals: &retries::Totals) -> Self {
        let retries::Totals { moved: done, skipped, also_retried, left_in_order, .. } = *totals;
        let remaining = selected.saturating_sub(done + skipped);
        Self::Moved { done, skipped, remaining, left_in_order, also_retried, note: None }
    }

    pub fn ended(mut self, Ending { stopped, error }: Ending) -> Self {
        if let Self::Moved { note, .. } = &mut self {
            *note = error
                .map(|error| format!("Stopped: {error:#}."))
                .or(stopped.then(|| "Stopped. The rest is where it was.".into()));
        }
        self
    }

    /// Causes may quote a message, so they stay out of the log.
    pub fn log_finished(&self, command: &str) {
        match self {
            Self::Replay { totals, .. } => {
                let Totals { processed, failed, remaining, .. } = **totals;
                info!(command, processed, failed, remaining, "console: finished");
            }
            Self::PartlyDeleted { deleted, remaining, .. } | Self::Deleted { deleted, remaining, .. } => {
                info!(command, deleted, remaining, "console: finished");
            }
            Self::Moved { done, remaining, .. } => info!(command, done, remaining, "console: finished"),
        }
    }
}

/// Why it has stopped, or what it is waiting for.
fn replay_note(totals: &Totals) -> Option<String> {
    match (&totals.stop_reason, &totals.waiting_on) {
        _ if totals.remaining == 0 => None,
        (Some(StopReason::Interrupted), _) => Some("Stopped. What was not sent is still in the DLQ.".into()),
        (Some(StopReason::Cancelled), _) => Some("Someone cancelled it.".into()),
        (Some(StopReason::MostAreFailing), _) => Some("Stopped, because most replays are failing.".into()),
        (Some(StopReason::Error(error)), _) => Some(format!("Stopped: {error}.")),
        (Some(StopReason::NoSidecar(scope)), _) => Some(format!("No sidecar answers for {scope}.")),
        (None, Some(delay)) => Some(format!("Waiting: {delay}.")),
        (None, None) => None,
    }
}
