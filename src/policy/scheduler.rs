//! How much to pull, and what to send next.

use std::time::{Duration, Instant};

use super::evidence::Evidence;
use super::held::Held;
use super::limit::Sent;
use super::prefetch::Prefetch;
use super::queues::{Queue, Queues};
use super::{MessageId, Outcome, Rate, Request, Rules, State};

/// At most ten requests a second reach an app that is in trouble.
const PROBE_GAP: Duration = Duration::from_millis(100);
/// A busy app needs no new message to prove it, unless the ones in hand are the cause.
const NEW_PROBE_GAP: Duration = Duration::from_secs(1);
/// Bounds the bookkeeping of small messages, which `REDRIVE_MEMORY` alone would not.
const MAX_WAITING: usize = 10_000;
/// A batch grows no further than this, which is what many HTTP servers accept by default.
const BATCH_BYTES: usize = 1 << 20;

pub struct Scheduler {
    concurrency: usize,
    batch: usize,
    rate: Option<Rate>,
    prefetch: Prefetch,
    in_flight: InFlight,
    /// The last request, and whether it was the turn of the new messages or of the retries.
    last_sent: Option<(Instant, Queue)>,
    last_new: Option<Instant>,
    /// When a request that had to wait can go.
    wake: Option<Instant>,
}

#[derive(Default)]
struct InFlight {
    requests: usize,
    probe: bool,
    isolated: bool,
}

impl Scheduler {
    pub fn new(now: Instant, rules: &Rules) -> Self {
        Self {
            concurrency: rules.concurrency,
            batch: rules.batch,
            rate: rules.rate.and_then(|gap| Rate::new(now, gap)),
            prefetch: Prefetch::new(now),
            in_flight: InFlight::default(),
            last_sent: None,
            last_new: None,
            wake: None,
        }
    }

    pub fn batch(&self) -> usize {
        self.batch
    }

    /// Requests, not messages.
    pub fn in_flight(&self) -> usize {
        self.in_flight.requests
    }

    /// When a message was last sent for the first time.
    pub fn last_new(&self) -> Option<Instant> {
        self.last_new
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.wake
    }

    pub fn answered(&mut self, now: Instant, request: &Request, outcomes: &[Outcome]) {
        self.in_flight.requests -= 1;
        self.in_flight.isolated &= !request.isolated;
        self.in_flight.probe &= !request.probe;
        if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Accepted | Outcome::Rejected)) {
            self.prefetch.cleared(now, request.ids.len());
        }
    }

    /// The free slots, and what the app clears in the `round_trip` of a pull.
    pub fn wanted<T>(&mut self, now: Instant, round_trip: Duration, queues: &Queues<T>, app: &Evidence) -> usize {
        let (state, slots) = (app.health.state(), app.limit.current() * self.batch);
        let (new, retries) = (queues.queued(Queue::New), queues.queued(Queue::Retries));
        if state == State::Down || queues.len() >= MAX_WAITING + slots {
            return 0;
        }
        if app.health.is_probing() {
            let due = state != State::Busy || self.last_new.is_none_or(|last| now >= last + NEW_PROBE_GAP);
            return usize::from(due && new == 0 && now >= app.send_after());
        }
        if self.in_flight.isolated || queues.queued(Queue::CrashSuspects) > 0 {
            return 0;
        }
        let mut free = app.limit.current().saturating_sub(self.in_flight.requests) * self.batch;
        free += self.prefetch.messages(now, round_trip).min(slots);
        if retries > 0 {
            // Retries take turns with new messages, so that a pile of bad ones starves nobody.
            free = free.saturating_sub(retries).max(self.batch);
        }
        if let Some(rate) = &self.rate {
            free = free.min(rate.burst() + 1);
        }
        free.saturating_sub(new)
    }

    pub fn next_request<T>(&mut self, now: Instant, queues: &mut Queues<T>, app: &mut Evidence) -> Option<Request> {
        self.wake = None;
        let probe = app.health.is_probing();
        let max = if probe { self.concurrency } else { app.limit.current() };
        let InFlight { requests, probe: probing, isolated: isolating } = self.in_flight;
        if app.health.state() == State::Down || requests >= max || isolating || (probe && probing) {
            return None;
        }
        let [new, retries, suspects] =
            [Queue::New, Queue::Retries, Queue::CrashSuspects].map(|queue| queues.queued(queue) > 0);
        if !(new || retries || suspects) {
            let new_due = self.last_new.map(|last| app.send_after().max(last + NEW_PROBE_GAP));
            self.wake = new_due.filter(|due| probe && *due > now);
            return None;
        }
        let new_has_turn = self.last_sent.is_some_and(|(_, turn)| turn != Queue::New);
        let turn = if new && (probe || new_has_turn || !retries) { Queue::New } else { Queue::Retries };
        let isolated = suspects && !(probe && (new || retries));
        if isolated && requests > 0 {
            return None;
        }
        let earliest = self.earliest_send(probe, app);
        if now < earliest {
            self.wake = Some(earliest);
            return None;
        }

        let ids = self.gather(now, if isolated { Queue::CrashSuspects } else { turn }, probe, queues);
        if ids.is_empty() {
            return None;
        }
        self.in_flight = InFlight { requests: requests + 1, probe: probe || probing, isolated };
        self.last_sent = Some((now, turn));
        if turn == Queue::New {
            self.last_new = Some(now);
        }
        app.limit.learned_rate.sent(now);
        Some(Request { ids, isolated, probe, sent: Sent { at: now, level: requests + 1 } })
    }

    fn earliest_send(&self, probe: bool, app: &Evidence) -> Instant {
        let spaced = self.last_sent.filter(|_| probe || app.health.is_refusing()).map(|(last, _)| last + PROBE_GAP);
        let paced = app.limit.learned_rate.next_send().filter(|_| !probe);
        spaced.into_iter().chain(paced).fold(app.send_after(), Instant::max)
    }

    /// Takes from the front of a queue what is there now. A batch never waits to fill.
    fn gather<T>(&mut self, now: Instant, queue: Queue, probe: bool, queues: &mut Queues<T>) -> Vec<MessageId> {
        let mut ids = Vec::with_capacity(queues.queued(queue).min(self.batch));
        let (mut max_batch, mut bytes) = (None, 0);
        let mut joins = |held: &Held, taken: usize| {
            bytes += held.delivery.batch_bytes;
            // The halves of a split batch stay apart from other messages.
            let max = *max_batch.get_or_insert(held.max_batch);
            if taken > 0 && (probe || held.max_batch != max || taken >= max || bytes > BATCH_BYTES) {
                return false;
            }
            self.wake = self.rate.as_mut().and_then(|rate| rate.take(now).err());
            self.wake.is_none()
        };
        while let Some(id) = queues.send_first(queue, |held| joins(held, ids.len())) {
            ids.push(id);
        }
        ids
    }
}
