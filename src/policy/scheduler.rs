//! How much to pull, and what to send next.

use std::time::{Duration, Instant};

use super::evidence::Evidence;
use super::held::Held;
use super::limit::Sent;
use super::lookahead::Lookahead;
use super::peers::Company;
use super::prefetch::Prefetch;
use super::queues::{Queue, Queues};
use super::{DeliveryInfo, MessageId, Outcome, Rate, Request, Rules, Source, State};

/// At most ten requests a second reach an app that is in trouble, from all sidecars together.
const PROBE_GAP: Duration = Duration::from_millis(100);
/// A busy app needs no new message to prove it, unless the ones in hand are the cause.
const NEW_PROBE_GAP: Duration = Duration::from_secs(1);
/// Bounds the bookkeeping of small messages, which `REDRIVE_MEMORY` alone would not.
const MAX_WAITING: usize = 10_000;
/// A batch grows no further than this, which is what many HTTP servers accept by default.
const BATCH_BYTES: usize = 1 << 20;
/// While looking ahead, so many messages stay here to choose probes from, and never fewer than the least.
const PROBE_CHOICE: usize = 256;
const LEAST_PROBE_CHOICE: usize = 8;
/// Due retries that may be ready ahead of the app: enough to keep it busy between two rounds of fetching them.
const RETRIES_AHEAD: std::ops::RangeInclusive<usize> = 256..=1024;

/// How many messages to pull from each place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted {
    pub consumer: usize,
    pub replay_queue: usize,
}

pub struct Scheduler {
    concurrency: usize,
    batch: usize,
    rate: Option<Rate>,
    prefetch: Prefetch,
    lookahead: Lookahead,
    random: fastrand::Rng,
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
    pub fn new(now: Instant, rules: &Rules, random: fastrand::Rng) -> Self {
        Self {
            concurrency: rules.concurrency,
            batch: rules.batch,
            rate: rules.rate.and_then(|gap| Rate::new(now, gap)),
            prefetch: Prefetch::new(now),
            lookahead: Lookahead::new(now),
            random,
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

    pub fn arrived(&mut self, delivery: &DeliveryInfo) {
        if delivery.id.source == Source::Consumer {
            self.lookahead.pulled();
        }
    }

    pub fn removed(&mut self) {
        self.lookahead.removed();
    }

    pub fn answered(&mut self, now: Instant, request: &Request, outcome: Outcome) {
        self.in_flight.requests -= 1;
        self.in_flight.isolated &= !request.isolated;
        self.in_flight.probe &= !request.probe;
        if matches!(outcome, Outcome::Accepted | Outcome::Rejected) {
            self.prefetch.cleared(now, request.ids.len());
        }
        if outcome == Outcome::Accepted {
            self.lookahead.accepted(request.ids.len());
        }
    }

    pub fn holds_too_many<T>(&self, queues: &Queues<T>, app: &Evidence) -> bool {
        queues.len() >= MAX_WAITING + app.limit.current() * self.batch
    }

    /// Makes room to look further, by moving the older half of what is ready to the retry queue.
    pub fn look_ahead<T>(&mut self, now: Instant, queues: &mut Queues<T>, app: &Evidence) {
        self.lookahead.tick(now, app.health.is_probing());
        if !looks_ahead(queues, app) {
            return;
        }
        let ready = queues.queued(Queue::New) + queues.queued(Queue::Retries);
        let is_crowded = queues.placement.is_crowded(queues.holding());
        if ready > LEAST_PROBE_CHOICE && (is_crowded || ready > PROBE_CHOICE + self.concurrency * self.batch) {
            let older = queues.in_line().take(ready - (ready / 2).max(LEAST_PROBE_CHOICE));
            let movable = older.filter(|held| queues.placement.can_move(held));
            let ids: Vec<MessageId> = movable.map(|held| held.delivery.id).collect();
            queues.set_aside(now, &ids);
        }
    }

    pub fn wanted_retries<T>(&self, queues: &Queues<T>, app: &Evidence) -> usize {
        match app.health.state() {
            State::Down => 0,
            _ if app.health.is_probing() => usize::from(needs_a_probe(queues, app)),
            _ => (2 * app.limit.current() * self.batch).clamp(*RETRIES_AHEAD.start(), *RETRIES_AHEAD.end()),
        }
    }

    /// The free slots, and what the app clears in the `round_trip` of a pull.
    pub fn wanted<T>(&mut self, now: Instant, round_trip: Duration, queues: &Queues<T>, app: &Evidence) -> Wanted {
        let (state, slots) = (app.health.state(), app.limit.current() * self.batch);
        let (new, retries) = (queues.queued(Queue::New), queues.queued(Queue::Retries));
        if state == State::Down || self.holds_too_many(queues, app) {
            return Wanted::default();
        }
        if app.health.is_probing() {
            let due = state != State::Busy || self.last_new.is_none_or(|last| now >= last + NEW_PROBE_GAP);
            let one = usize::from(due && new == 0 && now >= app.send_after());
            let ahead = if looks_ahead(queues, app) { self.lookahead.wanted(now, app.peers.probing()) } else { 0 };
            let consumer = ahead.min(PROBE_CHOICE.saturating_sub(queues.moving())).max(one);
            return Wanted { consumer, replay_queue: one.min(needs_a_probe(queues, app).into()) };
        }
        if self.in_flight.isolated || queues.queued(Queue::CrashSuspects) > 0 {
            return Wanted::default();
        }
        let mut free = app.limit.current().saturating_sub(self.in_flight.requests) * self.batch;
        free += self.prefetch.messages(now, round_trip).min(slots);
        let max = self.rate.as_ref().map_or(usize::MAX, |rate| rate.burst() + 1);
        // Retries take turns with new messages, so that a pile of bad ones starves nobody.
        let for_new = if retries > 0 { free.saturating_sub(retries).max(self.batch) } else { free };
        let consumer = for_new.min(max).saturating_sub(new);
        Wanted { consumer, replay_queue: if retries > slots { 0 } else { consumer } }
    }

    pub fn next_request<T>(&mut self, now: Instant, queues: &mut Queues<T>, app: &mut Evidence) -> Option<Request> {
        self.wake = None;
        let probe = app.health.is_probing();
        let InFlight { requests, probe: probing, isolated: isolating } = self.in_flight;
        if app.health.state() == State::Down || isolating {
            return None;
        }
        if probe && looks_ahead(queues, app) {
            self.wake = Some(now + PROBE_GAP);
        }
        if let Some((last, _)) = self.last_sent.filter(|_| !probe && requests >= app.limit.current()) {
            self.wake = app.limit.double_after_silence(now, last);
        }
        if requests >= if probe { self.concurrency } else { app.limit.current() } || (probe && probing) {
            return None;
        }
        let [new, retries, suspects] =
            [Queue::New, Queue::Retries, Queue::CrashSuspects].map(|queue| queues.queued(queue) > 0);
        if !(new || retries || suspects) {
            let new_due = self.last_new.map(|last| app.send_after().max(last + NEW_PROBE_GAP));
            self.wake = self.wake.or(new_due.filter(|due| probe && *due > now));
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
            self.wake = Some(self.wake.map_or(earliest, |wake| wake.min(earliest)));
            return None;
        }
        if probe && turn == Queue::New {
            // The newest is the likeliest to lie past a run of bad messages, unless the good ones lie within it.
            let newest = queues.queued(Queue::New) - 1;
            queues.bring_forward(Queue::New, if self.random.bool() { newest } else { self.random.usize(..=newest) });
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
        let gap = if probe { PROBE_GAP * app.peers.probing() } else { PROBE_GAP };
        let is_refusing = app.health.is_refusing();
        let spaced = self.last_sent.filter(|_| probe || is_refusing).map(|(last, _)| last + gap);
        // Whether a `Retry-After` is meant for all is to be found out soon.
        let is_paced = !(probe || (is_refusing && app.refusals.has_asked_to_wait()));
        let paced = app.limit.learned_rate.next_send().filter(|_| is_paced);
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

/// Where another worker may be healthy, the messages are better left to it.
fn looks_ahead<T>(queues: &Queues<T>, app: &Evidence) -> bool {
    app.health.is_probing()
        && app.health.state() != State::Down
        && queues.placement.can_move_any()
        && matches!(app.peers.company(), Company::Nobody | Company::Troubled(_))
}

/// Whether to take a retry or a replay during an outage. It is not to take back what was handed over.
fn needs_a_probe<T>(queues: &Queues<T>, app: &Evidence) -> bool {
    queues.queued(Queue::New) == 0 && (queues.len() == 0 || app.peers.company() != Company::Healthy)
}
