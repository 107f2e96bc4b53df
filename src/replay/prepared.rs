//! A replay that knows where its messages come from and go to, and the steps of one message.

use std::time::Duration;

use super::correction::Correction;
use super::enqueue::{Enqueuer, Queued};
use super::options::{Destination, Options};
use super::reprocess;
use super::republish::Publisher;
use super::totals::ReplayResult;
use crate::config::Scope;
use crate::dlq::Plan;
use crate::dlq::history::History;
use crate::message::Message;
use crate::nats::{BRIEFLY, retry};
use crate::store::history_stream::HistoryStream;
use crate::store::replay_queue::{ReplayQueue, Sidecars};
use crate::store::{Dlq, Entry, NoRoom, ReplayStream};

/// In a cluster, an account learns of the room that a deletion made a moment later.
const ROOM_SHOWS_AFTER: Duration = Duration::from_secs(2);

/// What a plan's numbers are of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Dlq,
    /// The consumer's own stream, for `reprocess`.
    Stream,
}

enum Route {
    ReplayQueue(Enqueuer),
    Subject(Publisher),
}

pub struct Replay {
    pub plan: Plan,
    pub source: Source,
    pub options: Options,
    /// Consumers of the plan whose entries stay, because no sidecar would deliver them.
    pub unserved: Vec<Scope>,
    /// Consumers whose entries will wait in the replay queue until a sidecar is back.
    pub stopped: Vec<Scope>,
    pub served: Vec<ReplayQueue>,
    pub(super) dlq: Dlq,
    pub(super) replays: ReplayStream,
    pub(super) history: History,
    route: Route,
}

/// Where a message is after a step.
pub(super) enum Step<T> {
    Next(T),
    Over(ReplayResult),
}

impl Replay {
    /// Looks at where the messages would go. Nothing moves yet.
    pub async fn prepare(
        dlq: &Dlq,
        replays: &ReplayStream,
        (source, plan): (Source, Plan),
        options: Options,
    ) -> anyhow::Result<Self> {
        let route = match &options.destination {
            Destination::ReplayQueue => Route::ReplayQueue(Enqueuer::new(dlq, replays).await?),
            Destination::OriginalSubject => Route::Subject(Publisher::new(dlq, &plan, None).await?),
            Destination::Subject(subject) => Route::Subject(Publisher::new(dlq, &plan, Some(subject)).await?),
        };
        let (mut served, mut stopped, mut unserved) = (Vec::new(), Vec::new(), Vec::new());
        for (scope, _) in plan.consumers().filter(|_| options.destination == Destination::ReplayQueue) {
            let queue = ReplayQueue { store: replays.clone(), scope: scope.clone() };
            anyhow::ensure!(
                source == Source::Dlq || !retry(BRIEFLY, || queue.has_first_release()).await?,
                "a sidecar of {scope} is too old to send Redrive-Reprocess, so the app might skip these as repeats; upgrade it"
            );
            match retry(BRIEFLY, || queue.sidecars()).await? {
                Sidecars::Running(_) => served.push(queue),
                Sidecars::Stopped if options.no_wait => stopped.push(queue.scope),
                Sidecars::Stopped | Sidecars::Never => unserved.push(queue.scope),
            }
        }
        let (dlq, replays, history) = (dlq.clone(), replays.clone(), History::open(HistoryStream::beside(dlq)).await?);
        Ok(Self { plan, source, options, unserved, stopped, served, dlq, replays, history, route })
    }

    /// No entry would be sent, because no sidecar serves any of their consumers.
    pub fn all_unserved(&self) -> bool {
        !self.unserved.is_empty() && self.unserved.len() == self.plan.consumers().len()
    }

    /// Gives the message as it is stored.
    pub(super) async fn load(&self, number: u64) -> anyhow::Result<Step<(Entry, Message)>> {
        let loaded = match self.source {
            Source::Dlq => self.plan.entry(number).load(&self.dlq).await?,
            Source::Stream => reprocess::load(&self.dlq.js, &self.plan, number).await?,
        };
        Ok(match loaded {
            None => Step::Over(ReplayResult::Skipped),
            Some((entry, _)) if entry.head.record.missing.is_some() => Step::Over(ReplayResult::PayloadMissing),
            Some(loaded) => Step::Next(loaded),
        })
    }

    /// One that goes `alone` is the last hope of a replay that is short of room, and waits a little for that.
    pub(super) async fn send(
        &self,
        entry: &Entry,
        original: &Message,
        alone: bool,
    ) -> anyhow::Result<Step<Queued<'_>>> {
        let (mut message, correction) = (original.clone(), self.options.correction.as_ref());
        if let Some(correction) = correction {
            match correction.apply(&original.body).await? {
                Ok(body) => message.body = body,
                Err(why) => return Ok(Step::Over(ReplayResult::NotTransformed(why))),
            }
        }
        let enqueuer = match &self.route {
            Route::ReplayQueue(enqueuer) => enqueuer,
            Route::Subject(publisher) => {
                return publisher.publish(entry, original, correction.map(|_| message.body)).await.map(Step::Over);
            }
        };
        let mut queued = enqueuer.put(entry, &message, correction.is_some()).await;
        if alone && queued.as_ref().is_err_and(anyhow::Error::is::<NoRoom>) {
            tokio::time::sleep(ROOM_SHOWS_AFTER).await;
            queued = enqueuer.put(entry, &message, correction.is_some()).await;
        }
        Ok(match queued? {
            None if matches!(correction, Some(Correction::Body(_))) => anyhow::bail!(
                "a replay of entry {} already waits in the replay queue; take it back first, with --cancel",
                entry.number
            ),
            None => Step::Over(ReplayResult::Skipped),
            Some(_) if self.options.no_wait => Step::Over(ReplayResult::Queued),
            Some(queued) => Step::Next(queued),
        })
    }
}
