//! Holds every message that the sidecar has in hand, and decides what happens to it next.
//!
//! This file has the state and the events from outside; `send` chooses what to
//! pull and what to send; `judge` turns answers into acks, retries and deaths; `doubt`
//! holds a death back until it is sure; `hand_back` gives messages to other workers.

mod doubt;
mod hand_back;
mod judge;
mod send;

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::attempts::{AttemptCounts, AttemptHistory};
use super::health::Health;
use super::limit::{Limit, Sent};
use super::prefetch::Prefetch;
use super::rate::Rate;
use super::refusals::Refusals;
use super::{Arrival, Key, Outcome, Reason, Rules, State};

/// What to do with a message that leaves the dispatcher.
#[derive(Debug)]
pub enum Action<T> {
    Ack(T),
    Redeliver {
        message: T,
        after: Duration,
    },
    Bury {
        message: T,
        reason: Reason,
        attempts: u32,
    },
    /// The sidecar is stopping, and the server would not deliver this message again.
    Rescue {
        message: T,
        attempts: u32,
    },
}

/// One request to the app. It comes back with the answer, in [`Dispatcher::answered`].
#[derive(Debug)]
pub struct Request {
    pub keys: Vec<Key>,
    /// Nothing else is in flight, and nothing will be, so a crash is its doing.
    pub isolated: bool,
    probe: bool,
    sent: Sent,
}

impl Request {
    pub fn sent_at(&self) -> Instant {
        self.sent.at
    }
}

pub enum Reply {
    Whole(Outcome),
    /// One outcome for each of the request's keys.
    Each(Vec<Outcome>),
}

/// The consumer, as the server described it.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub asked: Instant,
    /// No new message can be had.
    pub dry: bool,
    /// There are new messages, but no memory to take one.
    pub crowded: bool,
    /// Other workers pull from it too.
    pub shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Queued,
    InFlight,
    /// Until then; afterwards it is sent again, or goes back to the server if it `leaves`.
    Resting {
        until: Instant,
        leaves: bool,
    },
    /// Its last attempt failed, but that may have been the start of an outage.
    Doubted {
        since: Instant,
        reason: Reason,
    },
}

#[derive(Debug)]
struct Held<T> {
    message: T,
    arrival: Arrival,
    past: AttemptHistory,
    phase: Phase,
    arrived: Instant,
    /// The largest batch that it may join. It halves when one fails.
    share: usize,
    /// When a batch that it was in first failed.
    split: Option<Instant>,
    /// Its refusals in a row, with the successes and first refusals that there had been at the last.
    refused: Option<(u32, u64, u64)>,
}

pub struct Dispatcher<T> {
    rules: Rules,
    random: fastrand::Rng,
    health: Health,
    limit: Limit,
    rate: Option<Rate>,
    refusals: Refusals,
    ahead: Prefetch,
    ledger: AttemptCounts,

    held: FxHashMap<Key, Box<Held<T>>>,
    bytes: usize,
    /// Queued messages: never sent, sent before, and to be sent alone.
    fresh: VecDeque<Key>,
    again: VecDeque<Key>,
    suspects: VecDeque<Key>,
    resting: BTreeSet<(Instant, Key)>,
    doubted: VecDeque<Key>,
    actions: VecDeque<Action<T>>,

    in_flight: usize,
    probe_in_flight: bool,
    isolating: bool,
    fresh_has_turn: bool,
    first_refusals: u64,
    last_sent: Option<Instant>,
    last_fresh: Option<Instant>,
    send_after: Instant,
    pull_after: Instant,
    /// When a request that had to wait can go.
    wake: Option<Instant>,
    handing_back: bool,
}

impl<T> Dispatcher<T> {
    pub fn new(now: Instant, rules: Rules, random: fastrand::Rng) -> Self {
        Self {
            health: Health::new(rules.outage_grace),
            limit: Limit::new(now, rules.concurrency, rules.timeout),
            rate: rules.rate.and_then(|gap| Rate::new(now, gap)),
            rules,
            random,
            refusals: Refusals::default(),
            ahead: Prefetch::new(now),
            ledger: AttemptCounts::default(),
            held: FxHashMap::default(),
            bytes: 0,
            fresh: VecDeque::new(),
            again: VecDeque::new(),
            suspects: VecDeque::new(),
            resting: BTreeSet::new(),
            doubted: VecDeque::new(),
            actions: VecDeque::new(),
            in_flight: 0,
            probe_in_flight: false,
            isolating: false,
            fresh_has_turn: false,
            first_refusals: 0,
            last_sent: None,
            last_fresh: None,
            send_after: now,
            pull_after: now,
            wake: None,
            handing_back: false,
        }
    }

    pub fn state(&self) -> State {
        self.health.state()
    }

    pub fn grace_is_spent(&self) -> bool {
        self.health.grace_is_spent()
    }

    pub fn limit(&self) -> usize {
        match self.state() {
            State::Down => 0,
            _ if self.health.is_probing() => 1,
            _ => self.limit.current(),
        }
    }

    /// Requests, not messages.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether a verdict waits on news of the [`Source`].
    pub fn has_doubts(&self) -> bool {
        !self.doubted.is_empty()
    }

    /// A held message, and the number of its present attempt.
    pub fn get(&self, key: Key) -> Option<(&T, u32)> {
        self.held.get(&key).map(|held| (&held.message, held.past.attempt(&held.arrival)))
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.held.get_mut(&key).map(|held| &mut held.message)
    }

    pub fn messages_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.held.values_mut().map(|held| &mut held.message)
    }

    pub fn next_action(&mut self) -> Option<Action<T>> {
        self.actions.pop_front()
    }

    /// When [`Self::tick`] or [`Self::next_request`] next has something to do.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let rested = self.resting.first().map(|(until, _)| *until);
        let pulls = Some(self.pull_after).filter(|after| *after > now);
        [rested, pulls, self.wake, self.health.grace_ends(), self.oldest_doubt_ends()].into_iter().flatten().min()
    }

    pub fn arrived(&mut self, now: Instant, arrival: Arrival, message: T) {
        // The server tired of waiting for a message that is still here. That was no attempt.
        if let Some(held) = self.held.get_mut(&arrival.key) {
            held.past.correction -= i64::from(arrival.deliveries) - i64::from(held.arrival.deliveries);
            held.arrival = Arrival { bytes: held.arrival.bytes, batch_bytes: held.arrival.batch_bytes, ..arrival };
            return;
        }
        let past = if arrival.deliveries > 1 { self.ledger.recall(arrival.key) } else { AttemptHistory::default() };
        let share = if past.has_failed || past.suspect || past.strikes > 0 { 1 } else { self.rules.batch };
        self.bytes += arrival.bytes;
        self.held.insert(
            arrival.key,
            Box::new(Held {
                message,
                arrival,
                past,
                phase: Phase::Queued,
                arrived: now,
                share,
                split: None,
                refused: None,
            }),
        );
        match past {
            AttemptHistory { suspect: true, .. } => self.suspects.push_back(arrival.key),
            AttemptHistory { has_failed: true, .. } | AttemptHistory { handed_back: 1.., .. } => {
                self.again.push_back(arrival.key)
            }
            _ => self.fresh.push_back(arrival.key),
        }
    }

    /// The result of the health check or, without one, of a try to connect.
    pub fn checked(&mut self, now: Instant, started: Instant, passed: bool) {
        let was = self.state();
        if passed {
            self.health.passed_check(now, started)
        } else {
            self.health.went_down()
        }
        self.changed_from(now, was);
    }

    pub fn source(&mut self, now: Instant, source: Source) {
        self.handing_back = source.shared && self.state() != State::Healthy && !self.overdue(now).is_empty();
        // The usual count is out of reach when few messages fit, or when each takes a whole timeout.
        if (source.crowded && self.has_doubts() && self.in_flight == 0) || (!source.dry && self.health.is_hanging()) {
            let was = self.state();
            self.health.suspect_outage(now, 2);
            self.changed_from(now, was);
        }
        if source.dry || source.crowded {
            self.no_witness_to_be_had(source.asked);
        }
    }

    /// `pulling` is whether any pull is open.
    pub fn tick(&mut self, now: Instant, pulling: bool) {
        self.health.tick(now);
        while let Some(&(until, key)) = self.resting.first().filter(|(until, _)| *until <= now) {
            self.resting.remove(&(until, key));
            match self.held.get(&key).map(|held| held.phase) {
                Some(Phase::Resting { leaves: true, .. }) => self.redeliver(key, Duration::ZERO),
                _ => self.requeue(key),
            }
        }
        while self.oldest_doubt_ends().is_some_and(|end| end <= now) {
            if let Some(key) = self.doubted.pop_front() {
                self.confirm_death(key);
            }
        }
        // An open pull would bring the messages straight back.
        if self.handing_back && !pulling {
            self.hand_back(now);
        }
    }

    /// Forgets a message that is no longer wanted, unless the app has it.
    pub fn withdraw(&mut self, key: Key) {
        if self.held.get(&key).is_some_and(|held| held.phase != Phase::InFlight) {
            self.take(key);
            self.drop_strays();
        }
    }

    /// Gives up every message, at shutdown.
    pub fn release(&mut self, now: Instant) {
        let mut all: Vec<Held<T>> = self.held.drain().map(|(_, held)| *held).collect();
        all.sort_by_key(|held| held.arrival.key);
        self.actions.extend(all.into_iter().map(|Held { message, arrival, past, phase, .. }| match phase {
            _ if arrival.last_delivery => Action::Rescue { message, attempts: past.attempt(&arrival) - 1 },
            Phase::Resting { until, .. } => Action::Redeliver { message, after: until.saturating_duration_since(now) },
            _ => Action::Redeliver { message, after: Duration::ZERO },
        }));
        self.bytes = 0;
        self.drop_strays();
    }

    /// Takes messages that have left out of the queues.
    fn drop_strays(&mut self) {
        for queue in [&mut self.fresh, &mut self.again, &mut self.suspects, &mut self.doubted] {
            queue.retain(|key| self.held.contains_key(key));
        }
        self.resting.retain(|(_, key)| self.held.contains_key(key));
    }

    fn take(&mut self, key: Key) -> Option<Held<T>> {
        let held = self.held.remove(&key)?;
        self.bytes -= held.arrival.bytes;
        Some(*held)
    }

    fn redeliver(&mut self, key: Key, after: Duration) {
        if let Some(Held { message, past, .. }) = self.take(key) {
            self.ledger.remember(key, past);
            self.actions.push_back(Action::Redeliver { message, after });
        }
    }

    fn requeue(&mut self, key: Key) {
        if let Some(held) = self.held.get_mut(&key) {
            held.phase = Phase::Queued;
            if held.past.suspect { &mut self.suspects } else { &mut self.again }.push_back(key);
        }
    }

    fn rest(&mut self, key: Key, until: Instant, leaves: bool) {
        if let Some(held) = self.held.get_mut(&key) {
            held.phase = Phase::Resting { until, leaves };
            self.resting.insert((until, key));
        }
    }
}
