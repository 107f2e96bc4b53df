//! One job and its states.

use std::sync::Arc;

use anyhow::bail;
use serde::Serialize;
use tokio::sync::Notify;

use super::export::Exporting;
use super::progress::Progress;
use super::work::Work;
use crate::console::plan_summary::PlanSummary;
use crate::dlq::retries::{self, Mover};
use crate::dlq::{Plan, Removal, Restore};
use crate::message::Time;
use crate::replay::Replay;
use crate::replay::republish::Reach;
use crate::store::{Dlq, ReplayStream};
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
    started: Option<Time>,
    ended: Option<Time>,
    #[serde(skip)]
    stop: Arc<Notify>,
}

#[derive(Clone, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
enum Action {
    Replay {
        /// Consumers that have no sidecar.
        unserved: Vec<String>,
        /// For a republish, every consumer that will see the messages.
        #[serde(flatten)]
        reach: Option<Reach>,
        /// What a transform does to a few bodies.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        preview: Vec<String>,
    },
    Delete {
        /// For how long the history keeps a copy.
        #[serde(skip_serializing_if = "Option::is_none")]
        kept_for: Option<String>,
    },
    Export {
        #[serde(skip)]
        exporting: Arc<Exporting>,
    },
    Cancel,
    RetryNow,
    GiveUp {
        /// So many are parked in order, and their keys will go on without them.
        parked: u64,
    },
    Restore,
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
    pub fn replay(summary: PlanSummary, replay: Replay, reach: Option<Reach>, preview: Vec<String>) -> Self {
        let unserved = replay.unserved.iter().map(ToString::to_string).collect();
        Self::new(summary, Action::Replay { unserved, reach, preview }, Work::Replay(Box::new(replay)))
    }

    pub fn delete(summary: PlanSummary, removal: Removal) -> Self {
        let kept_for = removal.kept_for().map(text::time_limit);
        Self::new(summary, Action::Delete { kept_for }, Work::Delete(Box::new(removal)))
    }

    pub fn export(summary: PlanSummary, dlq: &Dlq, plan: Plan) -> Self {
        let exporting = Arc::new(Exporting::new(dlq, plan));
        Self::new(summary, Action::Export { exporting: exporting.clone() }, Work::Export(exporting))
    }

    pub fn cancel(summary: PlanSummary, work: (Dlq, ReplayStream, Plan)) -> Self {
        Self::new(summary, Action::Cancel, Work::Cancel(Box::new(work)))
    }

    pub fn retry(summary: PlanSummary, work: (Mover, retries::Action, Plan), parked: u64) -> Self {
        let action = if work.1 == retries::Action::Now { Action::RetryNow } else { Action::GiveUp { parked } };
        Self::new(summary, action, Work::Retry(Box::new(work)))
    }

    pub fn restore(summary: PlanSummary, restore: Restore) -> Self {
        Self::new(summary, Action::Restore, Work::Restore(Box::new(restore)))
    }

    pub fn exporting(&self) -> anyhow::Result<&Exporting> {
        let Action::Export { exporting } = &self.action else { bail!("that job is not an export") };
        Ok(exporting)
    }

    fn new(plan: PlanSummary, action: Action, work: Work) -> Self {
        let state = State::Planned { work: Arc::new(work) };
        Self { plan, id: crate::util::unique_token(), action, state, started: None, ended: None, stop: Arc::default() }
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn plan(&self) -> &PlanSummary {
        &self.plan
    }

    pub(super) fn started(&self) -> Option<Time> {
        self.started
    }

    pub(super) fn ended(&self) -> Option<Time> {
        self.ended
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running { .. })
    }

    /// The work to run and the signal that stops it, or `None` if it has been started before.
    pub(super) fn start(&mut self) -> Option<(Arc<Work>, Arc<Notify>)> {
        let State::Planned { work } = &self.state else { return None };
        let work = work.clone();
        (self.state, self.started) = (State::Running { progress: None }, Some(Time::now()));
        Some((work, self.stop.clone()))
    }

    pub(super) fn set_progress(&mut self, latest: Progress) {
        if let State::Running { progress } = &mut self.state {
            *progress = Some(latest);
        }
    }

    pub(super) fn finish(&mut self, progress: Progress) {
        (self.state, self.ended) = (State::Done { progress }, Some(Time::now()));
    }

    /// A job that is still planned will stop as soon as it starts.
    pub(super) fn request_stop(&self) {
        self.stop.notify_one();
    }
}
