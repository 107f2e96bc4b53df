//! How much to pull, and what to send next.

use std::time::{Duration, Instant};

use super::batch::Batch;
use super::evidence::Evidence;
use super::key_overflow::{Pressure, overflow};
use super::key_queues::{Slots, Turn};
use super::limit::Sent;
use super::lookahead::Lookahead;
use super::peers::Company;
use super::prefetch::Prefetch;
use super::queues::{Queue, Queues};
use super::{DeliveryInfo, Outcome, Rate, RateNotice, Request, Rules, Source, State, TotalRate};

/// At most ten requests a second reach an app that is in trouble, from all sidecars together.
const PROBE_GAP: Duration = Duration::from_millis(100);
/// A busy app needs no new message to prove it, unless the ones in hand are the cause.
const NEW_PROBE_GAP: Duration = Duration::from_secs(1);
/// However large `REDRIVE_MEMORY` is.
const MAX_WAITING: usize = 10_000;
/// While looking ahead, so many messages stay here to choose probes from, and never fewer than the least.
const PROBE_CHOICE: usize = 256;
const LEAST_PROBE_CHOICE: usize = 8;
/// Due retries that may be ready ahead of the app: enough to keep it busy between two rounds of fetching them.
const RETRIES_AHEAD: std::ops::RangeInclusive<usize> = 256..=1024;

/// Under a rate, the messages of this time are pulled ahead, beyond those of the round trip.
const AT_A_RATE: Duration = Duration::from_millis(50);
/// While few keys have messages here, so many more are pulled at a time, to find other keys.
const KEY_SEARCH: usize = 64;
const OVERFLOW_EVERY: Duration = Duration::from_millis(20);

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
    pub total_rate: Option<TotalRate>,
    /// Between two messages, at the lower of those.
    gap: Option<Duration>,
    /// The total rate kept the last request from going.
    lacks_permit: bool,
    /// For reasons of the sidecar's own. At 0, nothing is pulled either.
    pub max_in_flight: usize,
    prefetch: Prefetch,
    lookahead: Lookahead,
    random: fastrand::Rng,
    in_flight: InFlight,
    /// The last request, and whether it was the turn of the new messages or of the retries.
    last_sent: Option<(Instant, Queue)>,
    last_new: Option<Instant>,
    /// Messages with a key and those without take turns.
    last_had_key: bool,
    overflow_at: Instant,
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
    pub fn new(now: Instant, rules: &Rules, mut random: fastrand::Rng) -> Self {
        Self {
            concurrency: rules.concurrency,
            batch: rules.batch,
            rate: rules.rate.and_then(|gap| Rate::new(now, gap)),
            total_rate: rules.total_rate.map(|gap| TotalRate::new(now, gap, random.u32(..))),
            gap: rules.rate.max(rules.total_rate),
            lacks_permit: false,
            max_in_flight: usize::MAX,
            prefetch: Prefetch::new(now),
            lookahead: Lookahead::new(now),
            random,
            in_flight: InFlight::default(),
            last_sent: None,
            last_new: None,
            last_had_key: false,
            overflow_at: now + OVERFLOW_EVERY,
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

    pub fn deadline<T>(&self, queues: &Queues<T>) -> Option<Instant> {
        let may_overflow = queues.keys.all_wait() || queues.placement.is_crowded(queues.holding());
        let overflow = (queues.keys.len() > 0 && may_overflow).then_some(self.overflow_at + 4 * OVERFLOW_EVERY);
        [self.wake, queues.keys.deadline(), overflow].into_iter().flatten().min()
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
        let (new, retries) = queues.ready();
        let ready = new + retries;
        let is_crowded = queues.placement.is_crowded(queues.holding());
        if ready > LEAST_PROBE_CHOICE && (is_crowded || ready > PROBE_CHOICE + self.concurrency * self.batch) {
            let older = queues.in_line().take(ready - (ready / 2).max(LEAST_PROBE_CHOICE));
            let moves = older.map(|held| (held.delivery.id, now)).collect();
            queues.set_aside(now, moves);
        }
    }

    /// Makes room for other keys, by moving what one key cannot send soon to the retry queue.
    pub fn move_overflow<T>(&mut self, now: Instant, queues: &mut Queues<T>, app: &Evidence) {
        if now < self.overflow_at {
            return;
        }
        let since = std::mem::replace(&mut self.overflow_at, now + OVERFLOW_EVERY) - OVERFLOW_EVERY;
        if queues.keys.len() == 0 || queues.keys.rules().ordered || !queues.placement.can_move_any() {
            return;
        }
        let is_crowded = queues.placement.is_crowded(queues.holding()) || queues.keys.len() > MAX_WAITING / 2;
        let has_idle_slots = queues.keys.left_a_slot_since(since);
        // While the limit still grows, a key's pace is not known.
        let is_settled = has_idle_slots || app.limit.current() == self.concurrency;
        let needs_room = is_crowded && is_settled && app.health.state() == State::Healthy;
        let pressure = Pressure { needs_room, is_crowded, has_idle_slots, batch: self.batch };
        let moves = overflow(now, queues.keys_and_movable(), &app.keys, pressure, &mut self.random);
        if !moves.is_empty() {
            queues.set_aside(now, moves);
        }
    }

    fn slots<T>(&self, queues: &Queues<T>, app: &Evidence) -> Slots {
        let probes = queues.keys.probes_in_flight();
        let limit = app.limit.current().min(self.concurrency.min(self.max_in_flight).saturating_sub(probes));
        Slots { limit, taken: self.in_flight.requests.saturating_sub(probes) }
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
        let (new, retries) = queues.ready();
        if state == State::Down || self.max_in_flight == 0 || self.holds_too_many(queues, app) {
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
        let Slots { limit, taken } = self.slots(queues, app);
        let mut free = limit.saturating_sub(taken) * self.batch;
        free += self.prefetch.messages(now, round_trip).min(slots);
        let max = self.gap.map_or(usize::MAX, |gap| {
            ((AT_A_RATE + 2 * round_trip).div_duration_f64(gap) as usize).clamp(1, MAX_WAITING * self.batch) + 1
        });
        // Retries take turns with new messages, so that a pile of bad ones starves nobody.
        let for_new = if retries > 0 { free.saturating_sub(retries).max(self.batch) } else { free };
        let consumer = for_new.min(max).saturating_sub(new);
        // With other workers, what is pulled ahead here is kept from them.
        let has_few_keys = (1..limit).contains(&queues.keys.keys()) && !queues.keys.rules().ordered;
        if has_few_keys && !app.peers.are_present && !queues.placement.is_crowded(queues.holding()) {
            return Wanted { consumer: consumer.max(KEY_SEARCH), replay_queue: consumer.max(KEY_SEARCH) };
        }
        Wanted { consumer, replay_queue: if retries > slots { 0 } else { consumer } }
    }

    pub fn next_request<T>(&mut self, now: Instant, queues: &mut Queues<T>, app: &mut Evidence) -> Option<Request> {
        (self.wake, self.lacks_permit) = (None, false);
        let probe = app.health.is_probing();
        let InFlight { requests, probe: probing, isolated: isolating } = self.in_flight;
        if app.health.state() == State::Down || isolating || requests >= self.max_in_flight {
            return None;
        }
        if probe && looks_ahead(queues, app) {
            self.wake = Some(now + PROBE_GAP);
        }
        let Slots { limit, taken } = self.slots(queues, app);
        if let Some((last, _)) = self.last_sent.filter(|_| !probe && taken >= limit) {
            let among_keys = queues.keys.keys() > 1 && !queues.keys.rules().ordered;
            self.wake = app.limit.double_after_silence(now, last, among_keys);
        }
        let slots = self.slots(queues, app);
        if if probe { probing || requests >= self.concurrency } else { slots.taken >= slots.limit } {
            return None;
        }
        let [new, retries, suspects] =
            [Queue::New, Queue::Retries, Queue::CrashSuspects].map(|queue| queues.queued(queue) > 0);
        let earliest = self.earliest_send(probe, app);
        if probe && now >= earliest {
            queues.keys.bring_forward(|count| self.pick_probe(count));
        }
        let has_keys_turn = queues.keys.len() > 0 && !(self.last_had_key && (new || retries));
        let keyed = has_keys_turn.then(|| queues.keys.next_turn(now, slots, &app.keys)).flatten();
        if !(new || retries || suspects || keyed.is_some()) {
            let new_due = self.last_new.map(|last| app.send_after().max(last + NEW_PROBE_GAP));
            self.wake = self.wake.or(new_due.filter(|due| probe && *due > now));
            return None;
        }
        let new_has_turn = self.last_sent.is_some_and(|(_, turn)| turn != Queue::New);
        let mut turn = if new && (probe || new_has_turn || !retries) { Queue::New } else { Queue::Retries };
        let isolated = suspects && !(probe && (new || retries || keyed.is_some()));
        if isolated && requests > 0 {
            return None;
        }
        if now < earliest {
            self.wake = Some(self.wake.map_or(earliest, |wake| wake.min(earliest)));
            return None;
        }
        if probe && turn == Queue::New {
            queues.bring_forward(Queue::New, self.pick_probe(queues.queued(Queue::New)));
        }

        let mut batch = Batch::new(now, probe, self.rate.as_mut(), self.total_rate.as_mut());
        let (mut ids, mut turns) = (Vec::new(), Vec::new());
        match keyed.filter(|_| !isolated) {
            Some(first) => (ids, turns, turn) = batch.of_keys(first, slots, queues, app),
            None => {
                let queue = if isolated { Queue::CrashSuspects } else { turn };
                ids.reserve(queues.queued(queue).min(self.batch));
                ids.extend(std::iter::from_fn(|| queues.send_first(queue, |held| batch.admits(held))));
            }
        }
        self.lacks_permit = batch.lacks_permit;
        self.wake = batch.rate_allows_at.or(self.wake.filter(|_| ids.is_empty()));
        if ids.is_empty() {
            return None;
        }
        self.last_had_key = !turns.is_empty();
        // A key's probe may hang for that key's own reasons, so it keeps no other from probing the app.
        let probe = probe && !turns.iter().any(|turn: &Turn| turn.is_probe);
        self.in_flight = InFlight { requests: requests + 1, probe: probe || probing, isolated };
        self.last_sent = Some((now, turn));
        if turn == Queue::New {
            self.last_new = Some(now);
        }
        app.limit.learned_rate.sent(now);
        Some(Request { ids, isolated, probe, turns, sent: Sent { at: now, level: slots.taken + 1 } })
    }

    /// Comes after the last [`Self::next_request`] of a turn.
    pub fn ask_for_permits<T>(
        &mut self,
        now: Instant,
        queues: &Queues<T>,
        app: &Evidence,
        tell: impl FnMut(RateNotice),
    ) {
        let (Slots { limit, taken }, (new, retries)) = (self.slots(queues, app), queues.ready());
        let could_go =
            if app.health.is_probing() { 1 } else { (new + retries).min(limit.saturating_sub(taken) * self.batch) };
        let need = if std::mem::take(&mut self.lacks_permit) { could_go.max(1) } else { 0 };
        if let Some(rate) = &mut self.total_rate {
            rate.tick(now, need, tell);
        }
    }

    /// The newest is the likeliest to lie past a run of bad messages, unless the good ones lie within it.
    fn pick_probe(&mut self, count: usize) -> usize {
        if self.random.bool() { count - 1 } else { self.random.usize(..=count - 1) }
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
}

/// Where another worker may be healthy, the messages are better left to it.
fn looks_ahead<T>(queues: &Queues<T>, app: &Evidence) -> bool {
    app.health.is_probing()
        && app.health.state() != State::Down
        && queues.placement.can_move_any()
        && matches!(app.peers.company(), Company::Nobody | Company::Troubled)
}

/// Whether to take a retry or a replay during an outage. It is not to take back what was handed over.
fn needs_a_probe<T>(queues: &Queues<T>, app: &Evidence) -> bool {
    queues.ready().0 == 0 && (queues.len() == 0 || app.peers.company() != Company::Healthy)
}
