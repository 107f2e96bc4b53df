//! A replay under way: a window of messages is loaded, sent and waited for, until all are done or it is stopped.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesOrdered, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use roaring::RoaringTreemap;
use tokio::sync::{Semaphore, watch};

use super::cancel::take_back;
use super::enqueue::Queued;
use super::prepared::{Replay, Source, Step};
use super::sidecars::{self, Delay};
use super::totals::{ReplayResult, StopReason, Totals};
use super::window::Window;
use crate::config::Scope;
use crate::dlq::Plan;
use crate::dlq::history::Intent;
use crate::message::Time;
use crate::policy::Rate;
use crate::store::NoRoom;

/// A sidecar may be away or blocked this long, as in a restart, before the replay stops waiting.
const MAX_STANDSTILL: Duration = Duration::from_secs(10);
/// After a stop, the wait for the answers of the app. What it then tells to wait is taken back too.
const LAST_ANSWERS: [Duration; 2] = [Duration::from_secs(2), Duration::ZERO];

/// A planned number, whether it went alone, its size, and what came of sending it.
type Sent<'a> = (u64, bool, usize, anyhow::Result<Step<Queued<'a>>>);

struct Run<'a> {
    replay: &'a Replay,
    totals: Totals,
    window: Window,
    /// Planned numbers that have not been begun, or were put back.
    unsent: RoaringTreemap,
    /// By planned number, what is in a replay queue: its consumer, its sequence there, and its size.
    queued: BTreeMap<u64, (Scope, u64, usize)>,
    outcomes: FuturesUnordered<BoxFuture<'a, (u64, ReplayResult)>>,
    stop_waiting: watch::Sender<bool>,
    /// When a message last finished, or the sidecars were last seen able to finish one.
    moved: Instant,
    /// Nothing is waited for any more.
    is_given_up: bool,
}

impl Replay {
    /// Runs until every entry has a result, or it is stopped. `report` sees the totals as they change.
    pub async fn run(&self, stop: impl Future<Output = ()>, report: impl FnMut(&Totals)) -> Totals {
        let mut run = Run {
            replay: self,
            totals: Totals::new(self.plan.len()),
            window: Window::new(!self.options.no_wait && !self.served.is_empty()),
            unsent: self.plan.numbers(|scope| !self.unserved.contains(scope)),
            queued: BTreeMap::new(),
            outcomes: FuturesUnordered::new(),
            stop_waiting: watch::Sender::new(false),
            moved: Instant::now(),
            is_given_up: false,
        };
        let mut intent = Intent::of(if self.source == Source::Dlq { "replay" } else { "reprocess" }, &self.plan);
        (intent.selected, intent.selection) = (Some(run.unsent.len()), intent.selection + &self.options.describe());
        match self.history.begin(intent).await {
            Ok(recording) => {
                run.send_all(stop, report).await;
                run.end().await;
                let Totals { processed, failed, queued, vanished, stop_reason, .. } = &run.totals;
                let stopped = stop_reason.as_ref().map(ToString::to_string);
                recording.end(processed + failed + queued + vanished, &run.totals, stopped).await;
            }
            Err(error) => run.totals.stop(StopReason::error(&error)),
        }
        run.totals.first_unsent = run.unsent.min();
        run.totals
    }
}

impl Run<'_> {
    /// Returns with no step half done.
    async fn send_all(&mut self, stop: impl Future<Output = ()>, mut report: impl FnMut(&Totals)) {
        let replay = self.replay;
        let followed = if replay.options.no_wait { &[] } else { &replay.served[..] };
        let mut rate = replay.options.rate.and_then(|gap| Rate::new(Instant::now(), gap));
        let memory = &Semaphore::new(replay.plan.at_once());
        // Loads are taken in order, so that the messages are sent in the order in which they died.
        let (mut loading, mut sending) = (FuturesOrdered::new(), FuturesUnordered::<BoxFuture<'_, Sent<'_>>>::new());
        let (mut stop, mut check, mut count) =
            (pin!(stop), Box::pin(sidecars::check(followed)), Box::pin(sidecars::count_taken(followed)));
        loop {
            let mut wake = None;
            while self.totals.stop_reason.is_none()
                && loading.len() + sending.len() + self.outcomes.len() < self.window.size()
                && let Some(number) = self.unsent.min()
            {
                wake = rate.as_mut().and_then(|rate| rate.take(Instant::now()).err());
                if wake.is_some() {
                    break;
                }
                self.unsent.remove(number);
                let alone = self.window.size() == 1;
                loading.push_back(async move { (number, alone, memory.acquire().await, replay.load(number).await) });
            }
            let is_over = self.is_given_up || (self.outcomes.is_empty() && wake.is_none());
            if is_over && loading.is_empty() && sending.is_empty() {
                return;
            }
            tokio::select! {
                biased;
                () = &mut stop, if self.totals.stop_reason != Some(StopReason::Interrupted) => {
                    (self.totals.stop_reason, self.is_given_up) = (Some(StopReason::Interrupted), true);
                }
                delay = &mut check => {
                    check.set(sidecars::check(followed));
                    self.checked(delay);
                }
                taken = &mut count => {
                    count.set(sidecars::count_taken(followed));
                    self.window.taken(taken);
                }
                Some((number, result)) = self.outcomes.next() => self.finish(number, result),
                Some((number, alone, size, sent)) = sending.next() => match sent {
                    Ok(Step::Next(queued)) => {
                        self.queued.insert(number, (queued.scope(), queued.sequence, size));
                        let outcome = queued.outcome(self.stop_waiting.subscribe());
                        self.outcomes.push(outcome.map(move |result| (number, result)).boxed());
                    }
                    Ok(Step::Over(result)) => self.finish(number, result),
                    Err(error) => self.failed_to_send(number, alone, &error),
                },
                Some((number, alone, permit, loaded)) = loading.next() => match loaded {
                    _ if self.totals.stop_reason.is_some() => drop(self.unsent.insert(number)),
                    Ok(Step::Next((entry, message))) => sending.push(async move {
                        let _permit = permit;
                        (number, alone, message.size(), replay.send(&entry, &message, alone).await)
                    }.boxed()),
                    Ok(Step::Over(result)) => self.finish(number, result),
                    Err(error) => self.failed_to_send(number, alone, &error),
                },
                () = crate::util::sleep_until(wake) => {}
            }
            report(&self.totals);
        }
    }

    fn finish(&mut self, number: u64, result: ReplayResult) {
        let keep_going = self.replay.options.keep_going;
        if matches!(result, ReplayResult::Cancelled) {
            self.unsent.insert(number);
        }
        self.queued.remove(&number);
        self.window.finished(keep_going || !matches!(result, ReplayResult::Failed(_) | ReplayResult::Vanished));
        self.totals.add(result, keep_going);
        self.moved = Instant::now();
    }

    /// A copy comes before its deletion, so where there is little room, fewer at a time still get through.
    fn failed_to_send(&mut self, number: u64, alone: bool, error: &anyhow::Error) {
        self.unsent.insert(number);
        match error.downcast_ref() {
            Some(NoRoom { cause, .. }) if alone => self.totals.stop(StopReason::Error(format!(
                "{cause}, and a replay needs room for one copy; raise its limit or the account's, or export some \
                 dead letters and delete them (`redrive dlq rm --forever`)"
            ))),
            Some(NoRoom { cause, .. }) => {
                self.totals.short_of_room = Some(cause.clone());
                self.window.shrink();
            }
            None => self.totals.stop(StopReason::error(error)),
        }
    }

    fn checked(&mut self, delay: Option<Delay>) {
        let reason = match &delay {
            Some(Delay::NoSidecar(scope)) => Some(StopReason::NoSidecar(scope.clone())),
            Some(Delay::DlqFull(cause)) => Some(StopReason::Error(cause.clone())),
            Some(Delay::App(..)) | None => None,
        };
        match reason {
            None => self.moved = Instant::now(),
            Some(reason) if self.moved.elapsed() > MAX_STANDSTILL => {
                self.totals.stop(reason);
                self.is_given_up = true;
            }
            Some(_) => {}
        }
        self.totals.waiting_on = delay;
    }

    /// Takes back what an operator has stopped, and counts what is left.
    async fn end(&mut self) {
        for patience in LAST_ANSWERS {
            if self.totals.stop_reason != Some(StopReason::Interrupted) || self.queued.is_empty() {
                break;
            }
            let mut plan = Plan::default();
            for (scope, sequence, size) in self.queued.values().filter(|(_, sequence, _)| *sequence > 0) {
                plan.add(scope.clone(), *sequence, Time::from_nanos(i64::MAX), *size);
            }
            if let Err(error) = take_back(&self.replay.dlq, &self.replay.replays, &plan, |_| {}).await {
                self.totals.stop_reason =
                    Some(StopReason::error(&error.context("interrupted, but cannot take all back")));
            }
            let _ = tokio::time::timeout(patience, self.count_outcomes()).await;
        }
        self.stop_waiting.send_replace(true);
        self.count_outcomes().await;
    }

    async fn count_outcomes(&mut self) {
        while let Some((number, result)) = self.outcomes.next().await {
            self.finish(number, result);
        }
    }
}
