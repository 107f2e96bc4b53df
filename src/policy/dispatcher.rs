//! The sidecar's one way into the policy: events go in; requests, actions and a deadline come out.

use std::time::{Duration, Instant};

use super::evidence::{Evidence, Load};
use super::held::Held;
use super::judge::{Attempt, Judge};
use super::peer_release::PeerRelease;
use super::queues::Queues;
use super::scheduler::Scheduler;
use super::verdict::Verdict;
use super::{Action, DeliveryInfo, MessageId, Outcome, Reason, Reply, Request, Rules, State};

/// A consumer that keeps up is always empty for a moment. Only a longer gap shows that no more is coming.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// The consumer, as the server described it.
#[derive(Clone, Copy, Debug)]
pub struct ConsumerState {
    pub asked: Instant,
    /// It is empty, or at `max_ack_pending`.
    pub nothing_new: bool,
    /// There are new messages, but no memory to take one.
    pub memory_full: bool,
    /// Other workers pull from it too.
    pub has_peers: bool,
}

pub struct Dispatcher<T> {
    queues: Queues<T>,
    scheduler: Scheduler,
    evidence: Evidence,
    judge: Judge,
    peer_release: PeerRelease,
}

impl<T> Dispatcher<T> {
    pub fn new(now: Instant, rules: &Rules, random: fastrand::Rng) -> Self {
        Self {
            queues: Queues::new(),
            scheduler: Scheduler::new(now, rules),
            evidence: Evidence::new(now, rules),
            judge: Judge::new(rules, random),
            peer_release: PeerRelease::new(now),
        }
    }

    pub fn state(&self) -> State {
        self.evidence.health.state()
    }

    pub fn grace_is_spent(&self) -> bool {
        self.evidence.health.grace_is_spent()
    }

    pub fn limit(&self) -> usize {
        match self.state() {
            State::Down => 0,
            _ if self.evidence.health.is_probing() => 1,
            _ => self.evidence.limit.current(),
        }
    }

    /// Requests, not messages.
    pub fn in_flight(&self) -> usize {
        self.scheduler.in_flight()
    }

    pub fn held(&self) -> usize {
        self.queues.len()
    }

    pub fn bytes(&self) -> usize {
        self.queues.bytes()
    }

    /// Whether a verdict waits on a [`ConsumerState`].
    pub fn has_pending_dead_letters(&self) -> bool {
        self.queues.oldest_pending_dead_letter().is_some()
    }

    /// A held message, and the number of its present attempt.
    pub fn get(&self, id: MessageId) -> Option<(&T, u32)> {
        self.queues.get(id).map(|(message, held)| (message, held.attempt()))
    }

    pub fn get_mut(&mut self, id: MessageId) -> Option<&mut T> {
        self.queues.message_mut(id)
    }

    pub fn messages_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.queues.messages_mut()
    }

    /// How many more messages there is work for, before subtracting what open pulls will bring.
    pub fn wanted(&mut self, now: Instant, round_trip: Duration) -> usize {
        if !self.peer_release.allows_pulls(now) {
            return 0;
        }
        self.scheduler.wanted(now, round_trip, &self.queues, &self.evidence)
    }

    /// The next request that may go now. Call it until it returns `None`.
    pub fn next_request(&mut self, now: Instant) -> Option<Request> {
        self.scheduler.next_request(now, &mut self.queues, &mut self.evidence)
    }

    pub fn next_action(&mut self) -> Option<Action<T>> {
        self.queues.next_action()
    }

    /// When [`Self::tick`] or [`Self::next_request`] next has something to do.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let deadlines = [
            self.queues.next_wait_ends(),
            self.peer_release.head_start_ends(now),
            self.scheduler.deadline(),
            self.evidence.health.grace_ends(),
            self.oldest_pending_until(),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn arrived(&mut self, now: Instant, delivery: DeliveryInfo, message: T) {
        self.queues.add(now, delivery, message, self.scheduler.batch());
    }

    pub fn answered(&mut self, now: Instant, request: Request, reply: Reply) {
        let (was, outcomes) = (self.state(), reply.outcomes());
        self.scheduler.answered(now, &request, outcomes);
        let first = request.ids.first().and_then(|id| self.queues.get(*id)).map(|(_, held)| held);
        let load = Load { in_flight: self.in_flight(), held: self.held() };
        if self.evidence.learn(now, request.sent, outcomes, first, load) {
            self.refund_attempts(|_| true);
        }

        let Self { queues, judge, evidence, .. } = self;
        let amid_success = outcomes.contains(&Outcome::Accepted);
        let attempt = |outcome| Attempt { now, request: &request, outcome, amid_success };
        match reply {
            // Backwards, because each goes to the front of its queue.
            Reply::Whole(outcome) if request.ids.len() > 1 && outcome != Outcome::Accepted => {
                for id in request.ids.iter().rev() {
                    queues.decide(*id, |held| judge.split(attempt(outcome), held, evidence));
                }
            }
            Reply::Whole(outcome) => {
                for id in &request.ids {
                    queues.decide(*id, |held| judge.verdict(attempt(outcome), held, evidence));
                }
            }
            Reply::Each(outcomes) => {
                for (id, outcome) in request.ids.iter().zip(outcomes) {
                    queues.decide(*id, |held| judge.verdict(attempt(outcome), held, evidence));
                }
            }
        }

        self.changed_from(now, was);
        if amid_success {
            let health = &self.evidence.health;
            self.queues.decide_pending(|held, pending| self.judge.after_later_success(held, pending, health));
        }
    }

    /// The result of the health check or, without one, of a try to connect.
    pub fn checked(&mut self, now: Instant, started: Instant, passed: bool) {
        let (was, health) = (self.state(), &mut self.evidence.health);
        if passed {
            health.passed_check(now, started)
        } else {
            health.went_down()
        }
        self.changed_from(now, was);
    }

    pub fn described(&mut self, now: Instant, consumer: ConsumerState) {
        let ConsumerState { asked, nothing_new, memory_full, has_peers } = consumer;
        self.peer_release.consider(now, has_peers, self.state(), &self.queues);
        // The usual count is out of reach when few messages fit, or when each takes a whole timeout.
        let stuck = memory_full && self.has_pending_dead_letters() && self.in_flight() == 0;
        if stuck || (!nothing_new && self.evidence.health.is_hanging()) {
            let was = self.state();
            self.evidence.health.suspect_outage(now, 2);
            self.changed_from(now, was);
        }
        if (nothing_new || memory_full)
            && self.has_pending_dead_letters()
            && self.scheduler.last_new().is_none_or(|last| asked >= last + QUIET_TIME)
            && !self.queues.all().any(Held::is_untried)
        {
            let health = &self.evidence.health;
            self.queues.decide_pending(|_, pending| self.judge.with_nothing_to_try(asked, pending, health));
        }
    }

    /// `pulling` is whether any pull is open.
    pub fn tick(&mut self, now: Instant, pulling: bool) {
        self.evidence.health.tick(now);
        self.queues.end_waits(now);
        if self.oldest_pending_until().is_some_and(|until| until <= now) {
            self.queues.decide_pending(|_, pending| {
                (self.judge.pending_until(pending) <= now).then_some(Verdict::DeadLetter(pending.reason))
            });
        }
        if !pulling {
            self.peer_release.release_to_peers(now, self.state(), &mut self.queues);
        }
    }

    /// Forgets a message that is no longer wanted, unless the app has it.
    pub fn withdraw(&mut self, id: MessageId) {
        self.queues.withdraw(id);
    }

    /// Gives up every message, at shutdown.
    pub fn release_all(&mut self, now: Instant) {
        self.queues.release_all(now);
    }

    fn oldest_pending_until(&self) -> Option<Instant> {
        self.queues.oldest_pending_dead_letter().map(|pending| self.judge.pending_until(pending))
    }

    /// Takes back the pending dead letters that have such a reason.
    fn refund_attempts(&mut self, applies: impl Fn(Reason) -> bool) {
        self.queues.decide_pending(|held, pending| applies(pending.reason).then(|| self.judge.refund_attempt(held)));
    }

    fn changed_from(&mut self, now: Instant, was: State) {
        match self.state() {
            state if state == was => {}
            State::Healthy => {
                self.evidence.limit.restart(now);
                self.peer_release.end_head_start(now);
            }
            State::Down => self.refund_attempts(|reason| reason != Reason::Crashed),
            State::Busy | State::Failing => self.refund_attempts(|_| true),
        }
    }
}
