//! One job and its states.

use std::sync::Arc;

use serde::Serialize;
use tokio::sync::Notify;

use super::progress::Progress;
use super::work::Work;
use crate::console::plan_summary::PlanSummary;
use crate::dlq::Removal;
use crate::replay::Replay;
use crate::replay::republish::Reach;
use crate::util::text;

/// Serialized, it is what the page is told.
#[derive(Clone, Serialize)]
pub struct Job {
    #[serde(flatten)]
    plan: PlanSummary,
    id: String,
    #[serde(flatten)]
    action: Action,
    #[serde(flatten)]
    state: State,
    #[serde(skip)]
    stop: Arc<Notify>,
}

#[derive(Clone, Serialize)]
#[serde(tag = "action", rename_all = "lowercase")]
enum Action {
    Replay {
        /// Consumers that have no sidecar.
        unserved: Vec<String>,
        /// For a republish, every consumer that will see the messages.
        #[serde(flatten)]
        reach: Option<Reach>,
    },
    Delete {
        /// For how long the history keeps a copy.
        #[serde(skip_serializing_if = "Option::is_none")]
        kept_for: Option<String>,
    },
}

#[derive(Clone, Serialize)]
#[serde(tag = "state", rename_all = "lowercase")]
enum State {
    /// Waiting to be confirmed. Only this state holds the work, so a job starts once.
    Planned {
        #[serde(skip)]
        work: Arc<Work>,
    },
    /// There is no progress until the work first reports.
    Running {
        #[serde(skip_serializing_if = "Option::is_none")]
        progress: Option<Progress>,
    },
    /// Completed, stopped or failed: the progress says which.
    Done { progress: Progress },
}

impl Job {
    pub fn replay(summary: PlanSummary, replay: Replay, reach: Option<Reach>) -> Self {
        let unserved = replay.unserved.iter().map(ToString::to_string).collect();
        Self::new(summary, Action::Replay { unserved, reach }, Work::Replay(Box::new(replay)))
    }

    pub fn delete(summary: PlanSummary, removal: Removal) -> Self {
        let kept_for = removal.kept_for().map(text::time_limit);
        Self::new(summary, Action::Delete { kept_for }, Work::Delete(Box::new(removal)))
    }

    fn new(plan: PlanSummary, action: Action, work: Work) -> Self {
        let state = State::Planned { work: Arc::new(work) };
        Self { plan, id: crate::util::unique_token(), action, state, stop: Arc::default() }
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn plan(&self) -> &PlanSummary {
        &self.plan
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(self.state, State::Running { .. })
    }

    /// The work to run and the signal that stops it, or `None` if it has been started before.
    pub(super) fn start(&mut self) -> Option<(Arc<Work>, Arc<Notify>)> {
        let State::Planned { work } = &self.state else { return None };
        let work = work.clone();
        self.state = State::Running { progress: None };
        Some((work, self.stop.clone()))
    }

    pub(super) fn set_progress(&mut self, latest: Progress) {
        if let State::Running { progress } = &mut self.state {
            *progress = Some(latest);
        }
    }

    pub(super) fn finish(&mut self, progress: Progress) {
        self.state = State::Done { progress };
    }

    /// A job that is still planned will stop as soon as it starts.
    pub(super) fn request_stop(&self) {
        self.stop.notify_one();
    }
}
