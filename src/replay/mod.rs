//! Sends dead letters again, and finds out what became of them.
//!
//! An entry is deleted only after its copy is confirmed, so a kill at any step leaves the message
//! in the DLQ, in the replay queue, or in both. Only a window of entries is under way at a time, and it
//! starts small, so that a replay that fails or is stopped has moved little.

mod cancel;
mod enqueue;
mod options;
pub mod republish;
mod totals;

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::{FuturesOrdered, FuturesUnordered};
use tokio::sync::{Semaphore, SemaphorePermit, watch};

use crate::config::Scope;
use crate::dlq::Plan;
use crate::message::Message;
use crate::nats::{BRIEFLY, retry};
use crate::policy::{Rate, State};
use crate::store::replay_queue::{ReplayQueue, Sidecars};
use crate::store::{Dlq, Entry, ReplayStream};
pub use cancel::{cancel, is_cancellable};
use enqueue::Enqueuer;
pub use options::{Destination, Options};
use republish::Publisher;
use totals::ReplayResult;
pub use totals::{StopReason, Totals};

const INITIAL_WINDOW: usize = 16;
const MAX_WINDOW: usize = 1024;
const CHECK_SIDECARS_EVERY: Duration = Duration::from_secs(1);
/// A sidecar may be away this long, as in a restart, before the replay stops waiting.
const MAX_SIDECAR_ABSENCE: Duration = Duration::from_secs(10);

enum Route {
    ReplayQueue(Enqueuer),
    Subject(Publisher),
}

pub struct Replay {
    pub plan: Plan,
    /// Consumers of the plan whose entries stay, because no sidecar would deliver them.
    pub unserved: Vec<Scope>,
    /// Consumers whose entries will wait in the replay queue until a sidecar is back.
    pub stopped: Vec<Scope>,
    dlq: Dlq,
    served: Vec<ReplayQueue>,
    route: Route,
    options: Options,
    /// Set when nobody waits for outcomes any more.
    stop_waiting: watch::Sender<bool>,
}

impl Replay {
    /// Looks at where the entries would go. Nothing moves yet.
    pub async fn prepare(dlq: &Dlq, replays: &ReplayStream, plan: Plan, options: Options) -> anyhow::Result<Self> {
        let route = match &options.destination {
            Destination::ReplayQueue => Route::ReplayQueue(Enqueuer::new(dlq, replays).await?),
            Destination::OriginalSubject => Route::Subject(Publisher::new(dlq, None).await?),
            Destination::Subject(subject) => Route::Subject(Publisher::new(dlq, Some(subject)).await?),
        };
        let (mut served, mut stopped, mut unserved) = (Vec::new(), Vec::new(), Vec::new());
        for (scope, _) in plan.consumers.iter().filter(|_| options.destination == Destination::ReplayQueue) {
            let queue = ReplayQueue { store: replays.clone(), scope: scope.clone() };
            match retry(BRIEFLY, || queue.sidecars()).await? {
                Sidecars::Running(_) => served.push(queue),
                Sidecars::Stopped if options.no_wait => stopped.push(queue.scope),
                Sidecars::Stopped | Sidecars::Never => unserved.push(queue.scope),
            }
        }
        let stop_waiting = watch::Sender::new(options.no_wait);
        Ok(Self { plan, unserved, stopped, dlq: dlq.clone(), served, route, options, stop_waiting })
    }

    /// No entry would be sent, because no sidecar serves any of their consumers.
    pub fn all_unserved(&self) -> bool {
        !self.unserved.is_empty() && self.unserved.len() == self.plan.consumers.len()
    }

    /// Runs until every entry has a result, or it is stopped. `report` sees the totals as they change.
    pub async fn run(&self, stop: impl Future<Output = ()>, mut report: impl FnMut(&Totals)) -> Totals {
        let mut totals = Totals::new(self.plan.len());
        let is_served: Vec<bool> =
            self.plan.consumers.iter().map(|(scope, _)| !self.unserved.contains(scope)).collect();
        let entries = &self.plan.entries;
        let mut indexes = (0..entries.len()).filter(|index| is_served[entries[*index].consumer as usize]).peekable();
        let mut rate = self.options.rate.and_then(|gap| Rate::new(Instant::now(), gap));
        let memory = Semaphore::new(self.plan.at_once());
        // Loads are taken in order, so that the messages are sent in the order in which they died.
        let (mut loading, mut moving) = (FuturesOrdered::new(), FuturesUnordered::new());
        let (mut stop, mut check_sidecars) = (pin!(stop), Box::pin(self.check_sidecars()));
        let mut all_present = Instant::now();
        loop {
            let window = MAX_WINDOW.min(INITIAL_WINDOW + totals.window_growth(self.options.keep_going));
            let mut wake = None;
            while totals.stop_reason.is_none()
                && loading.len() + moving.len() < window
                && let Some(planned) = indexes.peek().map(|index| entries[*index])
            {
                wake = rate.as_mut().and_then(|rate| rate.take(Instant::now()).err());
                if wake.is_some() {
                    break;
                }
                indexes.next();
                let memory = &memory;
                loading.push_back(async move { (memory.acquire().await.ok(), planned.load(&self.dlq).await) });
            }
            if loading.is_empty() && moving.is_empty() && wake.is_none() {
                return totals;
            }
            tokio::select! {
                biased;
                () = &mut stop, if totals.stop_reason != Some(StopReason::Interrupted) => {
                    totals.stop_reason = Some(StopReason::Interrupted);
                    self.stop_waiting.send_replace(true);
                }
                worst = &mut check_sidecars => {
                    check_sidecars.set(self.check_sidecars());
                    totals.waiting_on = worst;
                    match &totals.waiting_on {
                        Some((scope, None)) if all_present.elapsed() > MAX_SIDECAR_ABSENCE => {
                            totals.stop_reason.get_or_insert(StopReason::NoSidecar(scope.clone()));
                            self.stop_waiting.send_replace(true);
                        }
                        Some((_, None)) => {}
                        _ => all_present = Instant::now(),
                    }
                }
                Some(result) = moving.next() => totals.add(result, self.options.keep_going),
                Some((permit, loaded)) = loading.next() => match loaded {
                    _ if totals.stop_reason.is_some() => {}
                    Ok(Some((entry, message))) => moving.push(self.send(entry, message, permit)),
                    Ok(None) => totals.add(Ok(ReplayResult::Skipped), true),
                    Err(error) => totals.add(Err(error), true),
                },
                () = crate::util::sleep_until(wake) => {}
            }
            report(&totals);
        }
    }

    async fn send(
        &self,
        entry: Entry,
        mut message: Message,
        permit: Option<SemaphorePermit<'_>>,
    ) -> anyhow::Result<ReplayResult> {
        if entry.head.record.missing.is_some() {
            return Ok(ReplayResult::PayloadMissing);
        }
        if let Some(data) = &self.options.data {
            message.body = data.clone();
        }
        let enqueuer = match &self.route {
            Route::Subject(publisher) => return publisher.publish(&entry, &message).await,
            Route::ReplayQueue(enqueuer) => enqueuer,
        };
        let queued = enqueuer.put(&entry, &message, self.options.data.is_some()).await?;
        drop((message, entry, permit));
        Ok(match queued {
            None => ReplayResult::Skipped,
            Some(_) if self.options.no_wait => ReplayResult::Queued,
            Some(queued) => queued.outcome(self.stop_waiting.subscribe()).await,
        })
    }

    /// After a pause, the replay queue that is worst off, with its app's state, or `None` if it has no sidecar.
    async fn check_sidecars(&self) -> Option<(Scope, Option<State>)> {
        tokio::time::sleep(CHECK_SIDECARS_EVERY).await;
        let mut worst = None;
        for queue in self.served.iter().filter(|_| !self.options.no_wait) {
            match queue.sidecars().await {
                Ok(Sidecars::Running(State::Healthy)) => {}
                Ok(Sidecars::Running(state)) => worst = Some((queue.scope.clone(), Some(state))),
                _ => return Some((queue.scope.clone(), None)),
            }
        }
        worst
    }
}
