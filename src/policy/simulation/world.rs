//! The simulated server, apps and clock.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::policy::{
    Action, ConsumerState, DeliveryInfo, Dispatcher, MessageId, Outcome, Reason, Reply, Request, Rules, Source, State,
};

const SEEDS: Range<u64> = 0..2;
pub const NOBODY: [u64; 0] = [];
pub const OK: Outcome = Outcome::Accepted;
pub const ERROR: Outcome = Outcome::Failed { after: None };
pub const NOT_NOW: Outcome = Outcome::NotNow { after: None };
/// A handler time that no timeout outlasts.
pub const FOR_EVER: f64 = 1e6;
/// How long a crashed app takes to listen again.
const RESTART: f64 = 1.0;

/// Messages from this number on come from the replay queue.
pub const FIRST_REPLAY: u64 = 1 << 40;

/// What an app sees of a request. Times are in seconds from the start.
pub struct Call<'a> {
    pub at: f64,
    pub messages: &'a [u64],
    /// Requests that it is already working on.
    pub busy: usize,
    pub random: &'a mut fastrand::Rng,
    /// Filled in, this makes the answer a 207: an outcome for each message.
    pub each: &'a mut Vec<Outcome>,
}

/// Gives the handler time and the answer. [`Outcome::Lost`] crashes the app.
type Handler = Box<dyn FnMut(Call<'_>) -> (f64, Outcome)>;

pub struct Sidecar {
    pub dispatcher: Dispatcher<u64>,
    rules: Rules,
    handler: Handler,
    /// When the app does not listen, or fails its health check.
    pub down: Range<f64>,
    running: Vec<Running>,
    checked: Option<Instant>,
    described: Instant,
    sent: Vec<Sent>,
}

struct Running {
    due: Instant,
    request: Request,
    outcome: Outcome,
    each: Vec<Outcome>,
}

#[derive(Clone, Debug)]
pub struct Sent {
    pub at: f64,
    pub took: f64,
    pub messages: Vec<u64>,
    pub outcome: Outcome,
}

pub struct World {
    start: Instant,
    now: Instant,
    random: fastrand::Rng,
    pub sidecars: Vec<Sidecar>,
    pub max_deliver: Option<u32>,
    /// Messages that have never been delivered.
    pub backlog: Range<u64>,
    pub replay_queue: Range<u64>,
    redeliveries: BTreeSet<(Instant, u64)>,
    pub deliveries: BTreeMap<u64, u32>,
    pub acked: BTreeMap<u64, f64>,
    pub dead: BTreeMap<u64, (f64, Reason, u32)>,
    /// Moved to the replay queue at a shutdown, with the attempts that each had made.
    pub requeued: BTreeMap<u64, u32>,
}

/// The default settings.
pub fn rules() -> Rules {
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
    pub fn new(
        seed: u64,
        messages: u64,
        rules: Rules,
        handler: impl FnMut(Call<'_>) -> (f64, Outcome) + 'static,
    ) -> Self {
        let start = Instant::now();
        let mut world = Self {
            start,
            now: start,
            random: fastrand::Rng::with_seed(seed),
            sidecars: Vec::new(),
            max_deliver: None,
            backlog: 0..messages,
            replay_queue: FIRST_REPLAY..FIRST_REPLAY,
            redeliveries: BTreeSet::new(),
            deliveries: BTreeMap::new(),
            acked: BTreeMap::new(),
            dead: BTreeMap::new(),
            requeued: BTreeMap::new(),
        };
        world.add_sidecar(rules, handler);
        world
    }

    pub fn add_sidecar(&mut self, rules: Rules, handler: impl FnMut(Call<'_>) -> (f64, Outcome) + 'static) {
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

    pub fn run_until(&mut self, seconds: f64) -> &mut Self {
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
        let answers = sidecar.running.iter().map(|running| running.due);
        let check = sidecar.checked.filter(|_| checks).map(|last| last + check_every);
        answers
            .chain(check)
            .chain(sidecar.dispatcher.deadline(now))
            .fold(sidecar.described + describe_every, Instant::min)
    }

    fn take_answers(&mut self, sidecar: &mut Sidecar) {
        let now = self.now;
        if sidecar.running.iter().any(|running| running.due <= now && running.outcome == Outcome::Lost) {
            sidecar.down = self.seconds()..self.seconds() + RESTART;
            sidecar.running.iter_mut().for_each(|running| (running.due, running.outcome) = (now, Outcome::Lost));
        }
        for Running { request, outcome, each, .. } in sidecar.running.extract_if(.., |running| running.due <= now) {
            let reply = if outcome == OK && !each.is_empty() { Reply::Each(each) } else { Reply::Whole(outcome) };
            sidecar.dispatcher.answered(now, request, reply);
        }
    }

    fn send(&mut self, sidecar: &mut Sidecar) {
        let at = self.seconds();
        while let Some(request) = sidecar.dispatcher.next_request(self.now) {
            let messages: Vec<u64> = request.ids.iter().map(|id| id.sequence).collect();
            let busy = sidecar.running.iter().filter(|running| running.outcome != NOT_NOW).count();
            let mut each = Vec::new();
            let (took, outcome) = match sidecar.down.contains(&at) && !sidecar.rules.has_health_check {
                true => (0.0001, Outcome::Unreachable),
                false => {
                    (sidecar.handler)(Call { at, messages: &messages, busy, random: &mut self.random, each: &mut each })
                }
            };
            let timeout = sidecar.rules.timeout.as_secs_f64();
            let (took, outcome) = if took > timeout { (timeout, Outcome::TimedOut) } else { (took, outcome) };
            sidecar.sent.push(Sent { at, took, messages, outcome });
            sidecar.running.push(Running { due: self.now + Duration::from_secs_f64(took), request, outcome, each });
        }
    }

    /// Answers the pulls on the consumer and on the replay queue, each for all the free slots.
    /// Redeliveries come first, as on the server. Tells whether anything came.
    fn deliver(&mut self, sidecar: &mut Sidecar) -> bool {
        let wanted = sidecar.dispatcher.wanted(self.now, Duration::ZERO);
        let next = || {
            let due = self.redeliveries.first().is_some_and(|(due, _)| *due <= self.now);
            let again = if due { self.redeliveries.pop_first().map(|(_, sequence)| sequence) } else { None };
            again.or_else(|| self.backlog.next())
        };
        let pulled: Vec<u64> =
            std::iter::from_fn(next).take(wanted).chain(self.replay_queue.by_ref().take(wanted)).collect();
        for &sequence in &pulled {
            let deliveries = *self.deliveries.entry(sequence).and_modify(|count| *count += 1).or_insert(1);
            let replay = sequence >= FIRST_REPLAY;
            let max_deliver = self.max_deliver.filter(|_| !replay);
            assert!(max_deliver.is_none_or(|max| deliveries <= max), "{sequence} left on its last delivery");
            let delivery = DeliveryInfo {
                id: id(sequence),
                deliveries,
                last_delivery: max_deliver == Some(deliveries),
                max_attempts: Some(if replay { 1 } else { max_deliver.unwrap_or(5) }),
                replay,
                wait_here: false,
                bytes: 256,
                batch_bytes: 256,
            };
            sidecar.dispatcher.arrived(self.now, delivery, sequence);
        }
        !pulled.is_empty()
    }

    fn act(&mut self, action: Action<u64>) {
        let at = self.seconds();
        match action {
            Action::Ack(sequence) => assert_eq!(self.acked.insert(sequence, at), None),
            Action::Nak { message, after } => assert!(self.redeliveries.insert((self.now + after, message))),
            Action::DeadLetter { message, reason, attempts } => {
                assert_eq!(self.dead.insert(message, (at, reason, attempts)), None);
            }
            Action::RequeueOnShutdown { message, attempts } => {
                assert_eq!(self.requeued.insert(message, attempts), None)
            }
        }
    }

    /// What `dlq replay --cancel` does: the queue is emptied, and each sidecar is told.
    pub fn cancel_replays(&mut self) {
        for sequence in FIRST_REPLAY..self.replay_queue.end {
            self.sidecars.iter_mut().for_each(|sidecar| sidecar.dispatcher.withdraw(id(sequence)));
        }
        self.replay_queue.start = self.replay_queue.end;
    }

    /// Stops the first sidecar, with no grace for its requests.
    pub fn stop_sidecar(&mut self) {
        let mut dispatcher = self.sidecars.remove(0).dispatcher;
        dispatcher.release_all(self.now);
        while let Some(action) = dispatcher.next_action() {
            self.act(action);
        }
        assert_eq!((dispatcher.held(), dispatcher.bytes()), (0, 0));
    }

    /// When the first sidecar sent this message.
    pub fn sends_of(&self, message: u64) -> Vec<f64> {
        self.sidecars[0].sent.iter().filter(|sent| sent.messages.contains(&message)).map(|sent| sent.at).collect()
    }

    /// The first sidecar's requests in a span of time.
    pub fn sent(&self, during: Range<f64>) -> impl Iterator<Item = &Sent> {
        self.sidecars[0].sent.iter().filter(move |sent| during.contains(&sent.at))
    }

    pub fn acked_in(&self, during: Range<f64>) -> usize {
        self.acked.values().filter(|at| during.contains(at)).count()
    }

    /// The most messages, and the most requests, in any one second of a span.
    pub fn busiest_second(&self, during: Range<f64>) -> (usize, usize) {
        let sent: Vec<&Sent> = self.sent(during).collect();
        let second_from = |first: usize| {
            sent[first..]
                .iter()
                .take_while(|later| later.at < sent[first].at + 1.0)
                .fold((0, 0), |(messages, requests), sent| (messages + sent.messages.len(), requests + 1))
        };
        (0..sent.len()).map(second_from).fold((0, 0), |max, next| (max.0.max(next.0), max.1.max(next.1)))
    }

    pub fn dead(&self) -> Vec<u64> {
        self.dead.keys().copied().collect()
    }
}

fn id(sequence: u64) -> MessageId {
    MessageId {
        source: if sequence < FIRST_REPLAY { Source::Consumer } else { Source::ReplayQueue },
        sequence,
        time: 0,
    }
}

/// Runs a scenario with each seed, one message a request and in batches.
pub fn each(scenario: impl Fn(u64, Rules)) {
    for (seed, batch) in SEEDS.flat_map(|seed| [(seed, 1), (seed, 8)]) {
        println!("seed {seed}, batch {batch}");
        scenario(seed, Rules { batch, ..rules() });
    }
}

/// A handler time within a fifth of `mean`.
pub fn about(mean: f64, call: &mut Call<'_>) -> f64 {
    mean * (0.8 + 0.4 * call.random.f64())
}
