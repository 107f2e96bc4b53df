//! Sidecars, their apps and a consumer, on a virtual clock that jumps from deadline to deadline.
//!
//! Only the [`Dispatcher`] is the real one. `tests/it` runs the same scenarios, shortened, on a real
//! server. `cargo test simulation -- --nocapture` prints the figures.

mod outages;
mod overload;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::{
    Action, ConsumerState, DeliveryInfo, Dispatcher, MessageId, Outcome, Reason, Reply, Request, Rules, Source, State,
};

const SEEDS: Range<u64> = 0..2;
const NOBODY: [u64; 0] = [];
const OK: Outcome = Outcome::Accepted;
const ERROR: Outcome = Outcome::Failed { after: None };
const NOT_NOW: Outcome = Outcome::NotNow { after: None };
/// A handler time that no timeout outlasts.
const FOR_EVER: f64 = 1e6;
/// How long a crashed app takes to listen again.
const RESTART: f64 = 1.0;

/// What an app sees of a request. Times are in seconds from the start.
struct Call<'a> {
    at: f64,
    messages: &'a [u64],
    /// Requests that it is already working on.
    busy: usize,
    random: &'a mut fastrand::Rng,
}

/// Gives the handler time and the answer. [`Outcome::Lost`] crashes the app.
type Handler = Box<dyn FnMut(Call<'_>) -> (f64, Outcome)>;

struct Sidecar {
    dispatcher: Dispatcher<u64>,
    rules: Rules,
    handler: Handler,
    /// When the app does not listen, or fails its health check.
    down: Range<f64>,
    running: Vec<(Instant, Request, Outcome)>,
    checked: Option<Instant>,
    described: Instant,
    sent: Vec<Sent>,
}

#[derive(Clone, Copy, Debug)]
struct Sent {
    at: f64,
    took: f64,
    size: usize,
    outcome: Outcome,
}

struct World {
    start: Instant,
    now: Instant,
    random: fastrand::Rng,
    sidecars: Vec<Sidecar>,
    max_deliver: Option<u32>,
    /// Messages that have never been delivered.
    backlog: Range<u64>,
    redeliveries: BTreeSet<(Instant, u64)>,
    deliveries: BTreeMap<u64, u32>,
    acked: BTreeMap<u64, f64>,
    dead: BTreeMap<u64, (f64, Reason, u32)>,
}

/// The default settings.
fn rules() -> Rules {
    Rules {
        concurrency: 64,
        batch: 1,
        rate: None,
        timeout: Duration::from_secs(60),
        backoff: [1, 5, 30, 120].map(Duration::from_secs).into(),
        outage_grace: Duration::from_secs(600),
        has_health_check: false,
    }
}

impl World {
    fn new(seed: u64, messages: u64, rules: Rules, handler: impl FnMut(Call<'_>) -> (f64, Outcome) + 'static) -> Self {
        let start = Instant::now();
        let mut world = Self {
            start,
            now: start,
            random: fastrand::Rng::with_seed(seed),
            sidecars: Vec::new(),
            max_deliver: None,
            backlog: 0..messages,
            redeliveries: BTreeSet::new(),
            deliveries: BTreeMap::new(),
            acked: BTreeMap::new(),
            dead: BTreeMap::new(),
        };
        world.add_sidecar(rules, handler);
        world
    }

    fn add_sidecar(&mut self, rules: Rules, handler: impl FnMut(Call<'_>) -> (f64, Outcome) + 'static) {
        self.sidecars.push(Sidecar {
            dispatcher: Dispatcher::new(self.now, &rules, self.random.fork()),
            rules,
            handler: Box::new(handler),
            down: 0.0..0.0,
            running: Vec::new(),
            checked: None,
            described: self.now,
            sent: Vec::new(),
        });
    }

    fn seconds(&self) -> f64 {
        (self.now - self.start).as_secs_f64()
    }

    fn run_until(&mut self, seconds: f64) -> &mut Self {
        let end = self.start + Duration::from_secs_f64(seconds);
        while self.now < end {
            let mut sidecars = std::mem::take(&mut self.sidecars);
            let shared = sidecars.len() > 1;
            let wakes: Vec<Instant> = sidecars.iter_mut().map(|sidecar| self.turn(sidecar, shared)).collect();
            self.sidecars = sidecars;
            let redelivery = self.redeliveries.range((self.now, u64::MAX)..).next().map(|(due, _)| *due);
            let next = wakes.into_iter().chain(redelivery).fold(end, Instant::min);
            self.now = next.max(self.now + Duration::from_micros(10));
        }
        self
    }

    /// What the real sidecar's loop does. Returns when to look again.
    fn turn(&mut self, sidecar: &mut Sidecar, shared: bool) -> Instant {
        let now = self.now;
        self.take_answers(sidecar);
        let down = sidecar.dispatcher.state() == State::Down;
        let check_every = Duration::from_millis(if down { 250 } else { 1000 });
        let checks = down || sidecar.rules.has_health_check;
        if checks && sidecar.checked.is_none_or(|last| now >= last + check_every) {
            sidecar.checked = Some(now);
            sidecar.dispatcher.checked(now, now, !sidecar.down.contains(&self.seconds()));
        }
        let describe_every =
            Duration::from_millis(if sidecar.dispatcher.has_pending_dead_letters() { 100 } else { 5000 });
        if now >= sidecar.described + describe_every {
            sidecar.described = now;
            sidecar.dispatcher.described(
                now,
                ConsumerState {
                    asked: now,
                    nothing_new: self.backlog.is_empty(),
                    memory_full: false,
                    has_peers: shared,
                },
            );
        }
        sidecar.dispatcher.tick(now, false);
        while let Some(action) = sidecar.dispatcher.next_action() {
            self.act(action);
        }
        self.send(sidecar);
        while self.deliver(sidecar) {
            self.send(sidecar);
        }
        let answers = sidecar.running.iter().map(|(due, ..)| *due);
        let check = sidecar.checked.filter(|_| checks).map(|last| last + check_every);
        answers
            .chain(check)
            .chain(sidecar.dispatcher.deadline(now))
            .fold(sidecar.described + describe_every, Instant::min)
    }

    fn take_answers(&mut self, sidecar: &mut Sidecar) {
        let now = self.now;
        if sidecar.running.iter().any(|(due, _, outcome)| *due <= now && *outcome == Outcome::Lost) {
            sidecar.down = self.seconds()..self.seconds() + RESTART;
            sidecar.running.iter_mut().for_each(|(due, _, outcome)| (*due, *outcome) = (now, Outcome::Lost));
        }
        for (_, request, outcome) in sidecar.running.extract_if(.., |(due, ..)| *due <= now) {
            sidecar.dispatcher.answered(now, request, Reply::Whole(outcome));
        }
    }

    fn send(&mut self, sidecar: &mut Sidecar) {
        let at = self.seconds();
        while let Some(request) = sidecar.dispatcher.next_request(self.now) {
            let messages: Vec<u64> = request.ids.iter().map(|id| id.sequence).collect();
            let busy = sidecar.running.iter().filter(|(.., outcome)| *outcome != NOT_NOW).count();
            let (took, outcome) = match sidecar.down.contains(&at) && !sidecar.rules.has_health_check {
                true => (0.0001, Outcome::Unreachable),
                false => (sidecar.handler)(Call { at, messages: &messages, busy, random: &mut self.random }),
            };
            let timeout = sidecar.rules.timeout.as_secs_f64();
            let (took, outcome) = if took > timeout { (timeout, Outcome::TimedOut) } else { (took, outcome) };
            sidecar.sent.push(Sent { at, took, size: messages.len(), outcome });
            sidecar.running.push((self.now + Duration::from_secs_f64(took), request, outcome));
        }
    }

    /// Answers a pull, redeliveries first, as the server does. Tells whether anything came.
    fn deliver(&mut self, sidecar: &mut Sidecar) -> bool {
        let held = sidecar.dispatcher.held();
        for _ in 0..sidecar.dispatcher.wanted(self.now, Duration::ZERO) {
            let due = self.redeliveries.first().is_some_and(|(due, _)| *due <= self.now);
            let again = if due { self.redeliveries.pop_first().map(|(_, sequence)| sequence) } else { None };
            let Some(sequence) = again.or_else(|| self.backlog.next()) else { break };
            let deliveries = *self.deliveries.entry(sequence).and_modify(|count| *count += 1).or_insert(1);
            assert!(self.max_deliver.is_none_or(|max| deliveries <= max), "{sequence} left on its last delivery");
            let arrival = DeliveryInfo {
                id: MessageId { source: Source::Consumer, sequence, time: 0 },
                deliveries,
                last_delivery: self.max_deliver == Some(deliveries),
                max_attempts: Some(self.max_deliver.unwrap_or(5)),
                replay: false,
                wait_here: false,
                bytes: 256,
                batch_bytes: 256,
            };
            sidecar.dispatcher.arrived(self.now, arrival, sequence);
        }
        sidecar.dispatcher.held() > held
    }

    fn act(&mut self, action: Action<u64>) {
        let at = self.seconds();
        match action {
            Action::Ack(sequence) => assert_eq!(self.acked.insert(sequence, at), None),
            Action::Nak { message, after } => assert!(self.redeliveries.insert((self.now + after, message))),
            Action::DeadLetter { message, reason, attempts } => {
                assert_eq!(self.dead.insert(message, (at, reason, attempts)), None);
            }
            Action::RequeueOnShutdown { .. } => unreachable!("no sidecar stops here"),
        }
    }

    /// The first sidecar's requests in a span of time.
    fn sent(&self, during: Range<f64>) -> impl Iterator<Item = &Sent> {
        self.sidecars[0].sent.iter().filter(move |sent| during.contains(&sent.at))
    }

    fn acked_in(&self, during: Range<f64>) -> usize {
        self.acked.values().filter(|at| during.contains(at)).count()
    }

    /// The most messages, and the most requests, in any one second of a span.
    fn busiest_second(&self, during: Range<f64>) -> (usize, usize) {
        let sent: Vec<&Sent> = self.sent(during).collect();
        let second_from = |first: usize| {
            sent[first..]
                .iter()
                .take_while(|later| later.at < sent[first].at + 1.0)
                .fold((0, 0), |(messages, requests), sent| (messages + sent.size, requests + 1))
        };
        (0..sent.len()).map(second_from).fold((0, 0), |max, next| (max.0.max(next.0), max.1.max(next.1)))
    }

    fn dead(&self) -> Vec<u64> {
        self.dead.keys().copied().collect()
    }
}

/// Runs a scenario with each seed, one message a request and in batches.
fn each(scenario: impl Fn(u64, Rules)) {
    for (seed, batch) in SEEDS.flat_map(|seed| [(seed, 1), (seed, 8)]) {
        println!("seed {seed}, batch {batch}");
        scenario(seed, Rules { batch, ..rules() });
    }
}

/// A handler time within a fifth of `mean`.
fn about(mean: f64, call: &mut Call<'_>) -> f64 {
    mean * (0.8 + 0.4 * call.random.f64())
}
