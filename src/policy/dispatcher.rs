//! The sidecar's one way into the policy: events go in; requests, actions and a deadline come out.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::evidence::Evidence;
use super::hand_over::HandOver;
use super::held::Held;
use super::judge::{Judge, TOO_LATE_TO_TELL};
use super::key_health::Stuck;
use super::peers::Company;
use super::placement::RetryQueueState;
use super::queues::Queues;
use super::request::Try;
use super::scheduler::{Scheduler, Wanted};
use super::total_rate::{RateNotice, TotalRate};
use super::verdict::{Failure, Verdict};
use super::{Action, ConsumerState, DeliveryInfo, MessageId, News, Outcome, Reason, Reply, Request, Rules, State};
use crate::message::KeyId;

/// A consumer that keeps up is always empty for a moment. Only a longer gap shows that no more is coming.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// Undecided failures are all looked at together, this often.
const JUDGE_EVERY: Duration = Duration::from_millis(20);
/// So many messages that spent their attempts while nothing succeeded get one more try, once something does.
const EXHAUSTED_TOGETHER: usize = 3;
const AFTER_NOT_SENT: Duration = Duration::from_millis(50);
const DESCRIBE_FOR_FAILURES: Duration = Duration::from_millis(100);
const DESCRIBE_FOR_WAITS: Duration = Duration::from_millis(250);

pub struct Dispatcher<T> {
    queues: Queues<T>,
    scheduler: Scheduler,
    evidence: Evidence,
    judge: Judge,
    judge_at: Instant,
    last_described: Instant,
    hand_over: HandOver,
}

impl<T> Dispatcher<T> {
    pub fn new(now: Instant, rules: &Rules, mut random: fastrand::Rng) -> Self {
        Self {
            queues: Queues::new(now, rules),
            scheduler: Scheduler::new(now, rules, random.fork()),
            evidence: Evidence::new(now, rules, random.u32(..)),
            judge: Judge::new(rules, random),
            judge_at: now,
            last_described: now,
            hand_over: HandOver::new(now),
        }
    }

    pub fn state(&self) -> State {
        self.evidence.health.state()
    }

    pub fn grace_is_spent(&self) -> bool {
        self.evidence.health.grace_is_spent()
    }

    pub fn rejects_everything(&self) -> bool {
        self.evidence.health.rejects_everything()
    }

    /// Whether requests have outlasted the timeout while they waited for one of the app's workers, as far as can be told.
    pub fn is_overrun(&self) -> bool {
        self.evidence.limit.is_overrun()
    }

    pub fn limit(&self) -> usize {
        match self.state() {
            State::Down => 0,
            _ if self.evidence.health.is_probing() => 1,
            _ => self.evidence.limit.current(),
        }
    }

    /// A limit that has nothing to do with the app. At 0, nothing is sent or pulled.
    pub fn set_max_in_flight(&mut self, max: usize) {
        self.scheduler.max_in_flight = max;
    }

    /// Whether a message waits for nothing but its turn.
    pub fn has_ready(&self) -> bool {
        self.queues.has_ready()
    }

    pub fn total_rate(&mut self) -> Option<&mut TotalRate> {
        self.scheduler.total_rate.as_mut()
    }

    /// Comes after the last [`Self::next_request`] of a turn. Gives `tell` what the other sidecars are to hear.
    pub fn ask_for_permits(&mut self, now: Instant, tell: impl FnMut(RateNotice)) {
        self.scheduler.ask_for_permits(now, &self.queues, &self.evidence, tell);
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

    pub fn stuck_keys(&self, now: Instant) -> impl Iterator<Item = (KeyId, Stuck)> {
        self.evidence.keys.stuck(now, |key| self.queues.keys.has_any(key))
    }

    pub fn has_healthy_peer(&self) -> bool {
        self.evidence.peers.company() == Company::Healthy
    }

    /// How often a [`ConsumerState`] is needed, while a decision waits on one.
    pub fn describe_every(&self) -> Option<Duration> {
        if self.has_undecided() {
            return Some(DESCRIBE_FOR_FAILURES);
        }
        self.queues.placement.has_new_waits().then_some(DESCRIBE_FOR_WAITS)
    }

    /// Whether, since the last call, a message has had to wait in the consumer for want of the retry queue.
    pub fn take_missed_retry_queue(&mut self) -> bool {
        std::mem::take(&mut self.queues.placement.missed_retry_queue)
    }

    pub fn set_retry_queue(&mut self, state: RetryQueueState) {
        self.queues.placement.retry_queue = state;
    }

    /// How many due retries there is work for.
    pub fn wanted_retries(&self) -> usize {
        self.scheduler.wanted_retries(&self.queues, &self.evidence)
    }

    /// A held message, and the number of its present attempt.
    pub fn get(&self, id: MessageId) -> Option<(&T, u32)> {
        self.queues.get(id).map(|(message, held)| (message, held.attempt()))
    }

    pub fn is_in_flight(&self, id: MessageId) -> bool {
        self.queues.is_in_flight(id)
    }

    pub fn due(&self, id: MessageId) -> Option<Instant> {
        self.queues.due(id)
    }

    pub fn get_mut(&mut self, id: MessageId) -> Option<&mut T> {
        self.queues.get_mut(id).map(|(message, _)| message)
    }

    pub fn messages_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.queues.messages_mut()
    }

    /// How many more messages there is work for, before subtracting what open pulls will bring.
    pub fn wanted(&mut self, now: Instant, round_trip: Duration) -> Wanted {
        if !self.hand_over.allows_pulls(now) {
            return Wanted::default();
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

    /// What the consumer's other sidecars should hear now.
    pub fn take_news(&mut self, now: Instant) -> Option<News> {
        self.evidence.peers.take_news(now)
    }

    /// When [`Self::tick`], [`Self::next_request`] or [`Self::take_news`] next has something to do.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let deadlines = [
            self.queues.next_wait_ends(),
            self.hand_over.head_start_ends(now),
            self.scheduler.deadline(&self.queues),
            self.scheduler.total_rate.as_ref().and_then(|rate| rate.deadline(now)),
            self.evidence.peers.deadline(),
            self.evidence.health.grace_ends(),
            self.has_undecided().then_some(self.judge_at),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn arrived(&mut self, now: Instant, delivery: DeliveryInfo, message: T) {
        self.scheduler.arrived(&delivery);
        self.queues.add(now, delivery, message, self.scheduler.batch(), self.evidence.health.is_probing());
        if self.state() != State::Healthy
            && self.queues.get(delivery.id).is_some_and(|(_, held)| held.history.releases > 0)
        {
            self.hand_over.came_back(now);
        }
    }

    /// Later messages of its key wait for this one.
    pub fn note_followers(&mut self, id: MessageId) {
        if let Some((_, held)) = self.queues.get_mut(id) {
            held.has_followers = true;
        }
    }

    /// Comes before [`Self::answered`], for a replay: whether its answer has the cause of its dead letter.
    pub fn compare_with_death(&mut self, id: MessageId, same: bool) {
        if let Some((_, held)) = self.queues.get_mut(id) {
            held.fails_as_before = same;
        }
    }

    pub fn answered(&mut self, now: Instant, request: Request, reply: Reply) {
        let (was, outcome) = (self.state(), reply.overall());
        let Self { queues, judge, evidence, scheduler, .. } = self;
        scheduler.answered(now, &request, outcome);
        let overtaken =
            request.turns.first().is_some_and(|turn| queues.keys.succeeded_since(turn.key, request.sent_at()));
        for turn in &request.turns {
            queues.keys.answered(now, *turn, request.sent_at(), outcome == Outcome::Accepted);
        }
        if evidence.is_own_fault(&request, outcome) {
            return request.ids.iter().for_each(|id| queues.decide(now, *id, |_| Verdict::Resend));
        }
        let whole = Try { now, request: &request, outcome, amid_success: outcome == Outcome::Accepted };
        let first = request.ids.first().and_then(|id| queues.get(*id)).map(|(_, held)| held);
        let short_outage = evidence.learn_of_request(whole, first, scheduler.in_flight());
        if matches!(reply, Reply::Whole(_)) && request.ids.len() > 1 && outcome != Outcome::Accepted {
            // Backwards, because each goes to the front of its queue.
            for id in request.ids.iter().rev() {
                queues.decide(now, *id, |held| {
                    let verdict = judge.split(whole, held, evidence);
                    if request.turns.len() == 1 {
                        evidence.learn_of_key(whole, held, false, overtaken);
                    }
                    verdict
                });
            }
        } else {
            for (id, outcome) in request.ids.iter().zip(reply.each()) {
                let tried = Try { outcome, ..whole };
                queues.decide(now, *id, |held| {
                    evidence.learn_of_message(tried, held);
                    evidence.learn_of_key(tried, held, true, overtaken);
                    judge.verdict(tried, held, evidence)
                });
            }
        }
        self.refund_short_outage(now, short_outage);
        self.follow_evidence(now, was);
    }

    /// Comes before [`Self::answered`], for a request whose worker has ended.
    pub fn expect_crash(&mut self) {
        self.evidence.losses.expect_crash();
    }

    /// A request says nothing of its messages or of the app, since it was never tried.
    pub fn not_sent(&mut self, now: Instant, request: &Request) {
        self.scheduler.answered(now, request, Outcome::Unreachable);
        request.turns.iter().for_each(|turn| self.queues.keys.answered(now, *turn, request.sent_at(), false));
        request.ids.iter().for_each(|id| self.queues.decide(now, *id, |_| Verdict::ResendAt(now + AFTER_NOT_SENT)));
    }

    /// The result of the health check or, without one, of a try to connect.
    pub fn checked(&mut self, now: Instant, started: Instant, passed: bool) {
        let (was, health) = (self.state(), &mut self.evidence.health);
        if passed {
            health.passed_check(now, started)
        } else {
            health.went_down()
        }
        self.follow_evidence(now, was);
    }

    pub fn heard(&mut self, now: Instant, news: &News) {
        let was = self.state();
        let short_outage = self.evidence.learn_of_peer(now, news);
        self.refund_short_outage(now, short_outage);
        if news.failures > 0 && self.has_undecided() {
            self.evidence.health.failed(now, now, false);
            self.follow_evidence(now, was);
        }
    }

    pub fn described(&mut self, now: Instant, consumer: ConsumerState) {
        let ConsumerState { asked, nothing_new, has_peers, .. } = consumer;
        // An undecided failure has the consumer described often, so a gap shows that NATS was away.
        let before = std::mem::replace(&mut self.last_described, now);
        let was_cut_off = |failure: Failure| now >= before.max(failure.at) + TOO_LATE_TO_TELL;
        self.queues.decide_failures(now, was_cut_off, |failure, held| self.judge.refund_once(failure, held));
        let is_full = consumer.memory_full || self.scheduler.holds_too_many(&self.queues, &self.evidence);
        (self.evidence.peers.are_present, self.evidence.has_backlog) = (has_peers, !nothing_new);
        self.evidence.has_pending = consumer.pending > 0;
        self.queues.placement.described(&consumer, self.queues.holding());
        if !self.queues.keys.rules().ordered {
            self.hand_over.consider(now, self.evidence.peers.company(), self.state(), &self.queues);
        }
        // The usual streak is out of reach when few messages fit, or when each takes a whole timeout.
        let stuck = is_full && self.has_undecided() && self.in_flight() == 0;
        let is_cut_short = !nothing_new && (stuck || self.evidence.health.is_hanging());
        if is_cut_short || ((nothing_new || is_full) && self.waits_behind_failures()) {
            let was = self.state();
            self.evidence.health.suspect_outage(now, if is_cut_short { 2 } else { 3 });
            self.follow_evidence(now, was);
        }

        let (judge, health) = (&self.judge, &self.evidence.health);
        let is_quiet_since = |time: Option<Instant>| time.is_none_or(|time| asked >= time + QUIET_TIME);
        if (nothing_new || is_full)
            && is_quiet_since(self.scheduler.last_new().max(health.last_first_failure().filter(|_| has_peers)))
            && self.has_undecided()
            && !self.queues.all().any(|held| held.is_untried() && !self.is_of_stuck_key(now, held))
        {
            // With peers, the new messages may be going to them, and their failures take a moment to be heard.
            let open = self.keys_yet_to_tell(now);
            let stands = |failure: Failure| {
                is_quiet_since(has_peers.then_some(failure.at))
                    && failure.key.is_none_or(|key| !open.contains(&key))
                    && judge.stands_with_nothing_to_try(asked, failure, health)
            };
            self.queues.decide_failures(now, stands, |failure, _| Some(judge.uphold(failure)));
        }
    }

    /// `pulling` is whether any pull is open.
    pub fn tick(&mut self, now: Instant, pulling: bool) {
        self.evidence.tick(now);
        self.queues.end_waits(now);
        self.queues.keys.tick(now);
        if now >= self.judge_at {
            self.judge_failures(now);
            self.judge_at = now + JUDGE_EVERY;
        }
        self.scheduler.look_ahead(now, &mut self.queues, &self.evidence);
        self.scheduler.move_overflow(now, &mut self.queues, &self.evidence);
        if !pulling {
            self.hand_over.carry_out(now, self.state(), &mut self.queues);
        }
    }

    /// The sidecar has not been running for a while, so a request that is in flight may fail through no fault of its own.
    pub fn woke(&mut self, now: Instant) {
        if self.in_flight() > 0 {
            self.evidence.woke = Some(now);
        }
    }

    /// The end of an [`Action::Move`].
    pub fn moved(&mut self, now: Instant, id: MessageId, confirmed: bool) {
        self.queues.moved(now, id, confirmed);
    }

    /// Its stream has dropped a held message.
    pub fn removed(&mut self, now: Instant, id: MessageId) {
        self.scheduler.removed();
        self.queues.mark_removed(now, id);
    }

    /// Forgets a message that is no longer wanted, unless the app has it.
    pub fn withdraw(&mut self, now: Instant, id: MessageId) {
        self.queues.withdraw(now, id);
    }

    /// Tells the other sidecars, whose answers show who will take the messages.
    pub fn begin_shutdown(&mut self, now: Instant) {
        self.evidence.peers.stop(now);
    }

    /// Gives up every message, at shutdown. Those that move are held until they have, unless it is `too_late`.
    pub fn release_all(&mut self, now: Instant, too_late: bool) {
        if too_late {
            self.queues.abandon_moves(now);
        }
        let mut ids: Vec<MessageId> = self.queues.all().map(|held| held.delivery.id).collect();
        ids.sort();
        let only_sidecars = self.queues.keys.rules().ordered || self.evidence.peers.company() != Company::Unknown;
        self.queues.release(now, &ids, !too_late && only_sidecars);
    }

    fn has_undecided(&self) -> bool {
        self.queues.undecided().next().is_some()
    }

    /// In order, several keys have messages behind one that has failed, and no other can be tried.
    fn waits_behind_failures(&self) -> bool {
        self.has_undecided()
            && self.queues.all().filter(|held| held.has_followers && held.history.has_failed).nth(1).is_some()
            && !self.queues.all().any(Held::is_untried)
    }

    fn is_of_stuck_key(&self, now: Instant, held: &Held) -> bool {
        held.delivery.key.is_some_and(|key| self.evidence.keys.is_troubled(now, key))
    }

    /// The keys of undecided failures that are, or may yet turn out to be, an outage of that key.
    fn keys_yet_to_tell(&self, now: Instant) -> FxHashSet<KeyId> {
        let (health, queues) = (&self.evidence.keys, &self.queues.keys);
        let is_open =
            |key: &KeyId| health.outage(now, *key).is_some() || health.is_undecided(now, *key, queues.has_work(*key));
        self.queues
            .undecided()
            .filter_map(|failure| failure.key)
            .filter(|key| !queues.rules().ordered && is_open(key))
            .collect()
    }

    /// Decides the failures whose time is up, and those that their key has settled.
    fn judge_failures(&mut self, now: Instant) {
        let (open, judge, Evidence { health, keys, .. }) = (self.keys_yet_to_tell(now), &self.judge, &self.evidence);
        let verdict = |failure: Failure, held: &mut Held| match failure.key {
            Some(key) if keys.outage(now, key).is_some() => Some(judge.refund(failure)),
            Some(key) if open.contains(&key) => (judge.stands_anyway_at(failure) <= now).then(|| judge.uphold(failure)),
            _ if health.succeeded_since(failure.at) => Some(judge.after_success(failure, held, health)),
            _ => (judge.stands_at(failure, health) <= now).then(|| judge.uphold(failure)),
        };
        let applies = |failure: Failure| {
            failure.key.is_some() || health.succeeded_since(failure.at) || judge.stands_at(failure, health) <= now
        };
        self.queues.decide_failures(now, applies, verdict);
    }

    fn refund_short_outage(&mut self, now: Instant, failures: u32) {
        if failures > 0 {
            self.queues.decide_failures(
                now,
                |_| true,
                |failure, held| self.judge.after_short_outage(failures, failure, held),
            );
        }
    }

    /// Decides the failures that the latest evidence settles. `was` is the state before it.
    fn follow_evidence(&mut self, now: Instant, was: State) {
        let suspects = self.evidence.take_crash_suspects(now);
        if !suspects.is_empty() {
            self.queues.suspect_of_crash(now, &suspects);
        }
        let state = self.state();
        let Self { queues, judge, evidence, hand_over, .. } = self;
        evidence.peers.set_state(now, state);
        if state != was && state == State::Healthy {
            evidence.limit.restart(now);
            hand_over.end_head_start(now);
        } else if state != was {
            let caused_it =
                |failure: Failure| state == State::Down && failure.reason == Reason::Crashed && failure.isolated;
            queues.decide_failures(now, |failure| !caused_it(failure), |failure, _| Some(judge.refund(failure)));
        }
        let (health, ordered) = (&evidence.health, queues.keys.rules().ordered);
        let waits_for_key = |failure: Failure| failure.key.is_some() && !ordered;
        let stands = |failure: Failure| health.succeeded_since(failure.at) && !waits_for_key(failure);
        if queues.undecided().next().is_some_and(stands) {
            // Retries are no evidence, so an outage that met only those shows only now.
            let met_an_outage = |failure: Failure| failure.all_without_success && stands(failure);
            if queues.undecided().filter(|failure| met_an_outage(*failure)).count() >= EXHAUSTED_TOGETHER {
                queues.decide_failures(now, met_an_outage, |failure, _| Some(judge.refund(failure)));
            }
            queues.decide_failures(now, stands, |failure, held| Some(judge.after_success(failure, held, health)));
        }
    }
}
