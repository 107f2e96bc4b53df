//! How far a job has come.

use serde::Serialize;
use tracing::info;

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
    PartlyDeleted { deleted: u64, remaining: u64, note: Option<String> },
    /// A delete that reached the end of its plan. `skipped` were gone already, and the action `restore` undoes it.
    Deleted {
        deleted: u64,
        skipped: u64,
        remaining: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        restore: Option<u64>,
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
