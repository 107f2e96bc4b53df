//! What the answers say of the app, whatever becomes of the messages.

use std::time::{Duration, Instant};

use super::health::Health;
use super::held::Held;
use super::key_health::{KeyHealth, Setback};
use super::limit::{Limit, Sent};
use super::losses::Losses;
use super::peers::{MAX_KEYS, News, Peers};
use super::refusals::{REMEMBERED, Refusals};
use super::request::Try;
use super::{MessageId, Outcome, Request, Rules, State};

/// A dying process may still accept a connection, and the next message would get the blame.
pub const AFTER_A_LOSS: Duration = Duration::from_millis(250);
/// When this many requests in a row are told to wait, the wait may be meant for the sidecar.
const ALL_TOLD_TO_WAIT: u32 = 10;
/// It may also be meant for one tenant, so all messages wait no longer than this before others are tried.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A key's known trouble says nothing of the app, unless nothing at all has succeeded for this long,
/// and other keys have failed too or there are none to try.
const ALL_KEYS_FAIL: Duration = Duration::from_secs(10);

pub struct Evidence {
    pub health: Health,
    pub keys: KeyHealth,
    pub limit: Limit,
    pub refusals: Refusals,
    pub peers: Peers,
    pub losses: Losses,
    send_after: Instant,
    /// When the sidecar last found that it had not been running.
    pub woke: Option<Instant>,
    /// The consumer had messages to deliver when it was last described.
    pub has_backlog: bool,
    /// It had some, even if it could not deliver them then.
    pub has_pending: bool,
}

impl Evidence {
    pub fn new(now: Instant, rules: &Rules, sidecar: u32) -> Self {
        Self {
            health: Health::new(rules),
            keys: KeyHealth::new(now, rules),
            limit: Limit::new(now, rules.concurrency, rules.timeout, rules.is_paced_by_app),
            refusals: Refusals::new(now),
            peers: Peers::new(sidecar),
            losses: Losses::default(),
            send_after: now,
            woke: None,
            has_backlog: false,
            has_pending: false,
        }
    }

    /// The app has asked for a pause until then, or is restarting.
    pub fn send_after(&self) -> Instant {
        self.send_after
    }

    pub fn tick(&mut self, now: Instant) {
        self.health.tick(now);
        self.keys.tick(now);
        self.refusals.tick(now);
        self.peers.forget_the_silent(now);
    }

    /// Whether the sidecar itself may have caused this outcome, by not running.
    pub fn is_own_fault(&self, request: &Request, outcome: Outcome) -> bool {
        matches!(outcome, Outcome::TimedOut | Outcome::Lost) && self.woke.is_some_and(|woke| request.sent_at() < woke)
    }

    /// Takes in what a request's answer says as a whole. `first` is its first message, and `in_flight` counts the
    /// other requests. Returns how many first tries failed in the short outage that this ends, or 0.
    pub fn learn_of_request(&mut self, whole: Try<'_>, first: Option<&Held>, in_flight: usize) -> u32 {
        let Try { now, request, outcome, .. } = whole;
        let (sent, history) = (request.sent, first.map(|held| held.history).unwrap_or_default());
        if outcome != Outcome::Lost {
            self.losses.answered_otherwise();
        }
        let has_key = !request.turns.is_empty();
        match outcome {
            Outcome::NotNow { .. } | Outcome::TimedOut
                if first.is_some_and(|held| self.is_only_its_keys(now, held)) => {}
            Outcome::Accepted => {
                self.limit.accepted(now, sent);
                self.refusals.request_accepted(now, sent.at);
                if request.ids.len() > 1 && first.is_some_and(|held| held.batch_refused) {
                    self.refusals.retry(false);
                }
                self.peers.succeeded(now);
                return self.health.succeeded(now, sent.at);
            }
            Outcome::Rejected => {
                self.limit.accepted(now, sent);
                self.health.served(now);
            }
            Outcome::NotNow { after } => {
                self.refusals.request_refused(now, after);
                if self.refusals.are_selective() {
                    self.limit.undo_cuts();
                    self.health.served(now);
                } else if !history.refusals.are_its_own() && (request.ids.len() == 1 || self.refusals.may_concern_all())
                {
                    let cuts = history.refusals.step < 2 && !(has_key && outcome.retry_after().is_some());
                    if cuts {
                        self.limit.refused(now, sent);
                    }
                    if !(has_key && self.other_keys_may_be_well()) {
                        self.overloaded(now, sent, after.filter(|_| !has_key), in_flight);
                    }
                }
            }
            Outcome::Failed { .. } => {
                self.limit.answered(now, sent);
                self.health.served(now);
            }
            Outcome::TimedOut if !history.has_failed => {
                // While other requests are quick, it is the key that hangs.
                if !has_key || self.limit.was_slow_near(now) {
                    self.limit.timed_out(now, sent);
                }
                self.health.timed_out(sent.at);
            }
            Outcome::Lost if request.isolated => self.send_after = self.send_after.max(now + AFTER_A_LOSS),
            Outcome::Lost if !request.probe => {
                let is_doubtful = !history.lost_before || first.is_some_and(Held::is_on_last_attempt);
                self.losses.lost(now, &request.ids, in_flight, is_doubtful);
            }
            // A later request got through, so the app is up and its queue of new connections was full.
            Outcome::Unreachable if self.health.succeeded_since(sent.at) => self.limit.timed_out(now, sent),
            Outcome::Unreachable => self.health.went_down(),
            _ => {}
        }
        0
    }

    /// Takes in a message's own answer, before its verdict.
    pub fn learn_of_message(&mut self, tried: Try<'_>, held: &Held) {
        let (Try { now, outcome, .. }, sent) = (tried, tried.request.sent_at());
        if outcome == Outcome::Unreachable || (outcome != Outcome::Accepted && self.is_only_its_keys(now, held)) {
            return;
        }
        let refused = matches!(outcome, Outcome::NotNow { .. });
        match held.history.refused_at {
            None => self.refusals.first_try(refused, !held.set_aside && !self.health.was_busy_since(held.arrived)),
            Some(at) if self.health.succeeded_since(at) => self.refusals.retry(refused),
            Some(_) => {}
        }
        if !refused && held.history.refused_at.is_some() {
            self.refusals.forget(held.delivery.origin.sequence);
        }
        match outcome {
            Outcome::Accepted => self.health.may_be_a_run &= !held.history.has_failed,
            Outcome::Rejected if !held.delivery.replay && self.is_first_try(tried, held) => {
                self.peers.rejected(now);
                self.health.rejected(now, sent);
            }
            _ if tried.failure(held).is_some() => {
                let first_try = self.is_first_try(tried, held) && !self.health.succeeded_since(sent);
                if first_try {
                    self.peers.failed(now);
                }
                self.health.failed(now, sent, first_try);
            }
            _ => {}
        }
    }

    /// Takes in what an answer says of a message's key. It comes after [`Self::learn_of_message`], if the answer is the
    /// message's `own` and not its batch's. `overtaken` is whether a later request of the key has succeeded.
    pub fn learn_of_key(&mut self, tried: Try<'_>, held: &Held, own: bool, overtaken: bool) {
        let (Try { now, outcome, .. }, Some(key)) = (tried, held.delivery.key) else { return };
        let refused = matches!(outcome, Outcome::NotNow { .. });
        if outcome == Outcome::Accepted && self.keys.succeeded(key, tried.request.sent_at()) {
            self.peers.key_served(now, key);
        }
        if !(refused || tried.failure(held).is_some()) {
            return;
        }
        let is_news = !(overtaken || tried.amid_success || held.fails_as_before || held.history.has_failed);
        let first_try = own && is_news && held.attempt() == 1 && held.history.refused_at.is_none();
        if first_try && !refused {
            self.peers.key_failed(now, key);
        }
        let timed_out = outcome == Outcome::TimedOut && !overtaken;
        let setback = Setback { first_try, refused, timed_out, retry_after: outcome.retry_after() };
        let others_are_well = self.health.has_recent_evidence(now) || self.other_keys_may_be_well();
        if self.keys.failed(now, key, setback) && refused && others_are_well {
            self.limit.undo_cuts();
        }
    }

    fn is_only_its_keys(&self, now: Instant, held: &Held) -> bool {
        held.delivery.key.is_some_and(|key| self.keys.is_troubled(now, key))
            && (self.health.succeeded_since(now.checked_sub(ALL_KEYS_FAIL).unwrap_or(held.arrived))
                || self.other_keys_may_be_well())
    }

    /// They would lie behind the backlog of the few that have failed.
    fn other_keys_may_be_well(&self) -> bool {
        self.has_pending && self.keys.are_few()
    }

    /// Takes in another sidecar's news. Returns what [`Self::learn_of_request`] does.
    pub fn learn_of_peer(&mut self, now: Instant, news: &News) -> u32 {
        if !self.peers.heard(now, news) {
            return 0;
        }
        for (sequence, seconds) in news.refused.iter().take(REMEMBERED) {
            self.refusals.remember(*sequence, now + Duration::from_secs((*seconds).into()));
        }
        news.served_keys.iter().take(MAX_KEYS).for_each(|key| self.keys.peer_succeeded(*key));
        news.failed_keys.iter().take(MAX_KEYS).for_each(|key| self.keys.peer_failed(now, *key));
        let short_outage = if news.succeeded { self.health.peer_succeeded() } else { 0 };
        self.health.peer_failed(now, news.failures, news.rejections);
        short_outage
    }

    /// The messages that were in flight, if the app turns out to have crashed.
    pub fn take_crash_suspects(&mut self, now: Instant) -> Vec<MessageId> {
        let suspects = self.losses.take_crash_suspects(now, self.health.state() == State::Down);
        if !suspects.is_empty() {
            self.send_after = self.send_after.max(now + AFTER_A_LOSS);
        }
        suspects
    }

    /// Whether a bad answer to this message was not to be expected.
    fn is_first_try(&self, tried: Try<'_>, held: &Held) -> bool {
        // A sidecar that starts in mid-outage gets only redeliveries, and must see the outage too.
        // Of those from the retry queue, it is known that they have failed.
        let may_be_untried = held.is_untried() && (held.delivery.was_lost || !self.health.has_succeeded());
        let first = !held.history.has_failed && (held.attempt() == 1 || may_be_untried);
        // Bad messages that get a second, free try fail in a row, long after the successes that came between them.
        let amid_success =
            tried.amid_success || held.blameless_failure.is_some_and(|at| self.health.succeeded_since(at));
        let is_expected = held.fails_as_before || (held.set_aside && self.health.may_be_a_run);
        first && !amid_success && !is_expected
    }

    fn overloaded(&mut self, now: Instant, sent: Sent, after: Option<Duration>, in_flight: usize) {
        let in_a_row = self.health.refused(now, sent.at, in_flight);
        if let Some(after) =
            after.filter(|_| in_a_row.is_multiple_of(ALL_TOLD_TO_WAIT) && self.refusals.may_concern_all())
        {
            self.send_after = self.send_after.max(now + after.min(LONGEST_PAUSE));
            self.health.told_to_wait();
        }
    }
}
