//! The keys that a dead letter holds, under strict order.
//!
//! A marker tells a new sidecar of a hold. The hold ends when its message is neither in the DLQ nor queued for replay,
//! whoever removed it and however.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use crate::config::Scope;
use crate::nats::{Error, QueueScan, code, found};
use crate::sidecar::events::{Event, Events, OrderEvent};
use crate::sidecar::periodic::Periodic;
use crate::store::{Dlq, Entry, Hold, OrderStream, ReplayStream};

/// All holds are looked into if the DLQ has lost an entry since the last look; and now and then anyway.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 16;

pub struct Holds {
    held: BTreeSet<Hold>,
    checker: Arc<Checker>,
    look: Periodic,
    /// How many entries the DLQ had ever lost at the last whole sweep, and when that was.
    swept: Option<(u64, Instant)>,
}

pub struct Checker {
    pub markers: OrderStream,
    pub dlq: Dlq,
    pub replays: ReplayStream,
    pub scope: Scope,
    pub events: Events,
}

impl Holds {
    pub fn new(now: Instant, checker: Checker) -> Self {
        Self { held: BTreeSet::new(), checker: Arc::new(checker), look: Periodic::at_once(now), swept: None }
    }

    pub fn checker(&self) -> Arc<Checker> {
        self.checker.clone()
    }

    /// Each tells whether that is a change.
    pub fn insert(&mut self, hold: Hold) -> bool {
        self.held.insert(hold)
    }

    pub fn remove(&mut self, hold: Hold) -> bool {
        self.held.remove(&hold)
    }

    /// A replay of this message has ended, one way or the other.
    pub fn check_soon(&self, hold: Hold) {
        if self.held.contains(&hold) {
            let checker = self.checker.clone();
            tokio::spawn(async move { checker.check(hold).await });
        }
    }

    /// Returns when it is next due.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        if self.held.is_empty() {
            return None;
        }
        if self.look.start(now, LOOK_EVERY) {
            let checker = self.checker.clone();
            self.checker
                .events
                .spawn(async move { Event::Order(OrderEvent::DlqDescribed(checker.removals().await.ok())) });
        }
        self.look.due(LOOK_EVERY)
    }

    pub fn dlq_described(&mut self, now: Instant, removals: Option<u64>) {
        let is_news =
            |removals: &u64| self.swept.is_none_or(|(before, at)| before != *removals || now >= at + SWEEP_EVERY);
        let Some(removals) = removals.filter(is_news) else { return self.look.finish(now) };
        let (checker, holds) = (self.checker.clone(), Vec::from_iter(self.held.iter().copied()));
        self.checker.events.spawn(async move {
            let checks = stream::iter(holds).map(|hold| checker.check(hold)).buffer_unordered(AT_ONCE);
            let is_whole = checks.fold(true, async |is_whole, check| is_whole && check.is_ok()).await;
            Event::Order(OrderEvent::HoldsSwept(is_whole.then_some(removals)))
        });
    }

    pub fn swept(&mut self, now: Instant, removals: Option<u64>) {
        self.swept = removals.map(|removals| (removals, now));
        self.look.finish(now);
    }

    /// The next look is a sweep: a hold has come whose dead letter may be gone already.
    pub fn sweep_soon(&mut self) {
        self.swept = None;
    }
}

impl Checker {
    /// If the markers' stream is new, they are first written anew from the entries.
    pub async fn list(&self) -> Result<Vec<Hold>, Error> {
        if !self.markers.has_every_hold().await? {
            for store in [&*self.dlq, &*self.replays, &*self.dlq] {
                let mut scan = QueueScan::new(&store.js, &store.stream, store.filter(&self.scope), u64::MAX);
                while let Some(stored) = found(scan.next().await, &[code::STREAM_NOT_FOUND])?.flatten() {
                    if let Some(Ok(Entry { head, .. })) = store.read(&stored)
                        && let Some(key) = head.record.key.filter(|_| head.record.holds_key)
                    {
                        self.markers.add(Hold { key: key.id(), sequence: head.record.origin.sequence }).await?;
                    }
                }
            }
            self.markers.note_every_hold().await?;
        }
        self.markers.holds().await
    }

    async fn removals(&self) -> Result<u64, Error> {
        let info = self.dlq.js.stream(&self.dlq.stream).await?;
        Ok(info.map_or(u64::MAX, |info| info.state.last_seq.saturating_sub(info.state.messages)))
    }

    /// Ends the hold if its message is gone. A message is copied before it is removed, in either direction.
    async fn check(&self, hold: Hold) -> Result<(), Error> {
        for store in [&*self.dlq, &*self.replays, &*self.dlq] {
            let entries = store.of_sequence(&self.scope, hold.sequence).await?;
            let mut keyed =
                entries.iter().filter_map(|entry| Some((entry.head.record.key.as_ref()?, &entry.head.record)));
            if let Some((key, record)) = keyed.find(|(key, _)| key.id() == hold.key) {
                self.events.send(Event::Order(OrderEvent::StillHeld(key.clone(), record.reason_and_status())));
                return Ok(());
            }
        }
        self.markers.remove(hold).await?;
        self.events.send(Event::Order(OrderEvent::Released(hold)));
        Ok(())
    }
}
