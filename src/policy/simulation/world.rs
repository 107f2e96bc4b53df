//! The simulated apps and clock, and what the real sidecar's loop does.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

pub use super::server::FIRST_REPLAY;
use super::server::{Server, id};
use crate::policy::{
    Action, ConsumerState, Dispatcher, KeyRules, News, Outcome, RateNotice, Reason, Reply, Request, RetryQueueState,
    Rules, State,
};

/// An even seed has a retry queue, and an odd one has none.
const SEEDS: Range<u64> = 0..2;
pub const NOBODY: [u64; 0] = [];
pub const OK: Outcome = Outcome::Accepted;
pub const ERROR: Outcome = Outcome::Failed { after: None };
pub const NOT_NOW: Outcome = Outcome::NotNow { after: None };
/// A handler time that no timeout outlasts.
pub const FOR_EVER: f64 = 1e6;

/// What an app's [`Outcome::Lost`] does.
#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    /// It breaks that connection alone.
    Drop,
    /// It breaks all of them, and the app does not listen for so many seconds.
    Crash(f64),
}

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

/// Gives the handler time and the answer.
type Handler = Box<dyn FnMut(Call<'_>) -> (f64, Outcome)>;

pub struct Sidecar {
    pub dispatcher: Dispatcher<u64>,
    rules: Rules,
    handler: Handler,
    /// When the app does not listen, or fails its health check.
    pub down: Range<f64>,
    /// When the notices of the rate are held up on their way to it.
    pub stalled: Range<f64>,
    held_up: Vec<RateNotice>,
    /// When it neither hears the others' notices of the rate, nor is heard.
    pub alone: Range<f64>,
    running: Vec<Running>,
    checked: Option<Instant>,
    described: Option<Instant>,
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
    pub server: Server,
    pub loss: Loss,
    /// When no sidecar reaches the server.
    pub cut_off: Range<f64>,
    /// Replays fail, if they do, with the cause of their dead letter.
    pub replays_fail_as_before: bool,
    news: Vec<News>,
    /// With when each was sent.
    rate_notices: Vec<(Instant, RateNotice)>,
    /// How long those take.
    pub latency: Duration,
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
        total_rate: None,
        timeout: Duration::from_secs(60),
        backoff: [1, 5, 30, 120].map(Duration::from_secs).into(),
        outage_grace: Duration::from_secs(600),
        reject_limit: 0,
        memory: 32 << 20,
        has_health_check: false,
        is_paced_by_app: false,
        keys: KeyRules::default(),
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
            server: Server::new(messages, seed.is_multiple_of(2)),
            loss: Loss::Crash(1.0),
            cut_off: 0.0..0.0,
            replays_fail_as_before: true,
            news: Vec::new(),
            rate_notices: Vec::new(),
            latency: Duration::from_millis(1),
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
            stalled: 0.0..0.0,
            held_up: Vec::new(),
            alone: 0.0..0.0,
            running: Vec::new(),
            checked: None,
            described: None,
            sent: Vec::new(),
        });
    }

    /// A world with no backlog, whose `sidecars` all have the same app.
    pub fn with_replicas(
        seed: u64,
        sidecars: usize,
        rules: &Rules,
        handler: impl FnMut(Call<'_>) -> (f64, Outcome) + Clone + 'static,
    ) -> Self {
        let mut world = Self::new(seed, 0, rules.clone(), handler.clone());
        (1..sidecars).for_each(|_| world.add_sidecar(rules.clone(), handler.clone()));
        world
    }

    /// Runs on, while so many messages a second are published.
    pub fn publish_until(&mut self, seconds: f64, rate: f64) -> &mut Self {
        while self.seconds() + 0.5 / rate < seconds {
            self.server.backlog.end += 1;
            self.run_until(self.seconds() + 1.0 / rate);
        }
        self
    }

    fn seconds(&self) -> f64 {
        (self.now - self.start).as_secs_f64()
    }

    pub fn run_until(&mut self, seconds: f64) -> &mut Self {
        let end = self.start + Duration::from_secs_f64(seconds);
        while self.now < end {
            let mut sidecars = std::mem::take(&mut self.sidecars);
            let shared = sidecars.len() > 1;
            let (count, news) = (sidecars.len(), std::mem::take(&mut self.news));
            for (_, notice) in self.rate_notices.extract_if(.., |(sent, _)| *sent + self.latency <= self.now) {
                let at = (self.now - self.start).as_secs_f64();
                sidecars.iter_mut().filter(|it| !it.alone.contains(&at)).for_each(|it| it.held_up.push(notice.clone()));
            }
            // Any of them may be the next whose pull is answered.
            let first = if shared { self.random.usize(..count) } else { 0 };
            let wakes = (0..count).map(|index| self.turn(&mut sidecars[(first + index) % count], shared, &news));
            let mut next = wakes.fold(end, Instant::min);
            self.sidecars = sidecars;
            next =
                next.min(if self.news.is_empty() { self.server.next_due(self.now).unwrap_or(end) } else { self.now });
            next = self.rate_notices.first().map_or(next, |(sent, _)| next.min(*sent + self.latency));
            self.now = next.max(self.now + Duration::from_micros(10));
        }
        self
    }

    /// What the real sidecar's loop does. Returns when to look again.
    fn turn(&mut self, sidecar: &mut Sidecar, shared: bool, news: &[News]) -> Instant {
        let now = self.now;
        news.iter().for_each(|news| sidecar.dispatcher.heard(now, news));
        if let Some(rate) = sidecar.dispatcher.total_rate().filter(|_| !sidecar.stalled.contains(&self.seconds())) {
            sidecar.held_up.drain(..).for_each(|notice| rate.heard(now, notice));
        }
        let retry_queue = if self.server.has_retry_queue { RetryQueueState::Usable } else { RetryQueueState::Unusable };
        sidecar.dispatcher.set_retry_queue(retry_queue);
        self.take_answers(sidecar);
        let down = sidecar.dispatcher.state() == State::Down;
        let check_every = Duration::from_millis(if down { 250 } else { 1000 });
        let checks = down || sidecar.rules.has_health_check;
        if checks && sidecar.checked.is_none_or(|last| now >= last + check_every) {
            sidecar.checked = Some(now);
            sidecar.dispatcher.checked(now, now, !sidecar.down.contains(&self.seconds()));
        }
        let describe_every = |sidecar: &Sidecar| sidecar.dispatcher.describe_every().unwrap_or(Duration::from_secs(5));
        if sidecar.described.is_none_or(|last| now >= last + describe_every(sidecar)) {
            sidecar.described = Some(now);
            let state = ConsumerState {
                asked: now,
                nothing_new: self.server.has_nothing_new(),
                memory_full: false,
                has_peers: shared,
                pending: self.server.backlog.end - self.server.backlog.start,
                unacknowledged: self.server.unacknowledged.len() as u64,
                max_ack_pending: self.server.max_ack_pending,
            };
            if !self.cut_off.contains(&self.seconds()) {
                sidecar.dispatcher.described(now, state);
            }
        }
        sidecar.dispatcher.tick(now, false);
        self.act(&mut sidecar.dispatcher);
        self.send(sidecar);
        while self.deliver(sidecar) {
            self.send(sidecar);
        }
        let is_heard = !sidecar.alone.contains(&self.seconds());
        sidecar.dispatcher.ask_for_permits(now, |notice| self.rate_notices.extend(is_heard.then_some((now, notice))));
        self.news.extend(sidecar.dispatcher.take_news(now));
        let answers = sidecar.running.iter().map(|running| running.due);
        let check = sidecar.checked.filter(|_| checks).map(|last| last + check_every);
        let description = sidecar.described.unwrap_or(now) + describe_every(sidecar);
        answers.chain(check).chain(sidecar.dispatcher.deadline(now)).fold(description, Instant::min)
    }

    fn take_answers(&mut self, sidecar: &mut Sidecar) {
        let now = self.now;
        if let Loss::Crash(restart) = self.loss
            && sidecar.running.iter().any(|running| running.due <= now && running.outcome == Outcome::Lost)
        {
            sidecar.down = self.seconds()..self.seconds() + restart;
            sidecar.running.iter_mut().for_each(|running| (running.due, running.outcome) = (now, Outcome::Lost));
        }
        for Running { request, outcome, each, .. } in sidecar.running.extract_if(.., |running| running.due <= now) {
            for id in request.ids.iter().filter(|id| id.sequence >= FIRST_REPLAY) {
                sidecar.dispatcher.compare_with_death(*id, self.replays_fail_as_before);
            }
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

    /// Tells whether anything came.
    fn deliver(&mut self, sidecar: &mut Sidecar) -> bool {
        if self.cut_off.contains(&self.seconds()) {
            return false;
        }
        let pulled = self.server.pull(self.now, sidecar.dispatcher.wanted(self.now, Duration::ZERO));
        pulled.iter().for_each(|delivery| sidecar.dispatcher.arrived(self.now, *delivery, delivery.id.sequence));
        !pulled.is_empty()
    }

    fn act(&mut self, dispatcher: &mut Dispatcher<u64>) {
        let at = self.seconds();
        while let Some(action) = dispatcher.next_action() {
            let acknowledged = match action {
                Action::Nak { message, after, .. } => {
                    self.server.nak(message, self.now + after);
                    continue;
                }
                Action::Move(order) => {
                    self.server.store(self.now, order);
                    dispatcher.moved(self.now, order.id, true);
                    continue;
                }
                Action::Moved(message) => message,
                Action::Ack(message) => {
                    assert_eq!(self.acked.insert(message, at), None);
                    message
                }
                Action::DeadLetter { message, reason, attempts } => self.dead_letter(message, reason, attempts),
                Action::Removed { message, attempts } => self.dead_letter(message, Reason::Terminated, attempts),
                Action::RequeueOnShutdown { message, attempts } => {
                    assert_eq!(self.requeued.insert(message, attempts), None);
                    message
                }
            };
            self.server.unacknowledged.remove(&acknowledged);
        }
    }

    fn dead_letter(&mut self, message: u64, reason: Reason, attempts: u32) -> u64 {
        assert_eq!(self.dead.insert(message, (self.seconds(), reason, attempts)), None);
        message
    }

    /// What `dlq replay --cancel` does: the queue is emptied, and each sidecar is told.
    pub fn cancel_replays(&mut self) {
        for sequence in FIRST_REPLAY..self.server.replay_queue.end {
            self.sidecars.iter_mut().for_each(|sidecar| sidecar.dispatcher.withdraw(self.now, id(sequence)));
        }
        self.server.replay_queue.start = self.server.replay_queue.end;
    }

    /// The stream's limits drop a message that the first sidecar holds.
    pub fn remove(&mut self, message: u64) {
        self.sidecars[0].dispatcher.removed(self.now, id(message));
    }

    /// Stops the first sidecar, with no grace for its requests.
    pub fn stop_sidecar(&mut self) {
        let mut dispatcher = self.sidecars.remove(0).dispatcher;
        dispatcher.release_all(self.now, false);
        self.act(&mut dispatcher);
        assert_eq!((dispatcher.held(), dispatcher.bytes()), (0, 0));
    }

    /// The requests of all sidecars in a span of time.
    pub fn requests_in(&self, during: Range<f64>) -> usize {
        self.sidecars.iter().flat_map(|sidecar| &sidecar.sent).filter(|sent| during.contains(&sent.at)).count()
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

/// Runs a scenario with and without a retry queue, one message a request and in batches.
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

/// An app that takes 10 ms, and gives `answer` to a request that has a `bad` message, given the time and its number.
pub fn failing_if(
    bad: impl Fn(f64, u64) -> bool + Clone,
    answer: Outcome,
) -> impl FnMut(Call<'_>) -> (f64, Outcome) + Clone {
    move |mut call| {
        (about(0.01, &mut call), if call.messages.iter().any(|message| bad(call.at, *message)) { answer } else { OK })
    }
}

/// Whether a message is among a `share` of all, chosen at random.
pub fn is_among(share: f64, message: u64) -> bool {
    fastrand::Rng::with_seed(message).f64() < share
}
