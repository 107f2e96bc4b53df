//! From the app's answer to an ack, a retry or a death.

use std::time::{Duration, Instant};

use super::{Action, Dispatcher, Key, Outcome, Phase, Reason, Reply, Request, State};
use crate::policy::attempts::backoff;

/// Refusals in a row, each while other messages were accepted, before they are the message's own fault.
const STRIKES: u32 = 5;
/// An app that is always slow must still let a message that hangs die.
const REPRIEVES: u32 = 5;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(1);
/// A dying process may still accept a connection, and the next message would get the blame.
const AFTER_A_CRASH: Duration = Duration::from_millis(250);

impl<T> Dispatcher<T> {
    pub fn answered(&mut self, now: Instant, request: Request, reply: Reply) {
        self.in_flight -= 1;
        self.isolating &= !request.isolated;
        self.probe_in_flight &= !request.probe;
        let was = self.state();
        let outcomes = match &reply {
            Reply::Whole(outcome) => std::slice::from_ref(outcome),
            Reply::Each(outcomes) => outcomes,
        };
        let some_accepted = outcomes.contains(&Outcome::Accepted);
        if some_accepted || outcomes.contains(&Outcome::Rejected) {
            self.ahead.cleared(now, request.keys.len());
        }
        self.learn(now, &request, outcomes);
        match reply {
            Reply::Whole(outcome) if request.keys.len() > 1 && outcome != Outcome::Accepted => {
                self.split(now, &request, outcome);
            }
            Reply::Whole(outcome) => {
                request.keys.iter().for_each(|key| self.judge(now, &request, *key, outcome, some_accepted))
            }
            Reply::Each(outcomes) => {
                for (key, outcome) in request.keys.iter().zip(outcomes) {
                    self.judge(now, &request, *key, outcome, some_accepted);
                }
            }
        }
        self.changed_from(now, was);
        if some_accepted {
            self.hear_witnesses();
        }
    }

    /// What one answer says of the app, whatever becomes of the messages.
    fn learn(&mut self, now: Instant, request: &Request, outcomes: &[Outcome]) {
        let sent = request.sent;
        let Some(&outcome) = outcomes.iter().find(|outcome| **outcome == Outcome::Accepted).or(outcomes.first()) else {
            return;
        };
        let first = request.keys.first().and_then(|key| self.held.get(key));
        let (past, last_refusal) = first.map(|held| (held.past, held.refused)).unwrap_or_default();
        let refused = matches!(outcome, Outcome::NotNow { .. });
        match last_refusal {
            None => self.refusals.first_try(refused),
            Some((_, successes, _)) if successes < self.health.successes => self.refusals.retry(refused),
            Some(_) => {}
        }
        match outcome {
            Outcome::Accepted => {
                self.limit.accepted(now, sent);
                if self.health.succeeded(now, sent.at) {
                    self.pardon(|_| true);
                }
            }
            Outcome::Rejected => {
                self.limit.accepted(now, sent);
                self.health.served();
            }
            Outcome::NotNow { .. } if self.refusals.are_selective() => self.limit.forgive(),
            Outcome::NotNow { after } if past.strikes < 2 => {
                self.limit.refused(now, sent);
                self.health.refused(now, sent.at, self.in_flight == 0);
                // When different messages are all told to wait, the wait is meant for the sidecar.
                if let Some(after) =
                    after.filter(|_| self.health.is_refusing() && self.in_flight == 0 && self.held.len() > 2)
                {
                    self.send_after = self.send_after.max(now + after);
                    self.health.told_to_wait();
                }
            }
            Outcome::TimedOut if !past.has_failed => {
                self.limit.timed_out(now, sent);
                self.health.timed_out(sent.at);
            }
            Outcome::Failed { .. } => self.health.served(),
            Outcome::Lost => self.send_after = self.send_after.max(now + AFTER_A_CRASH),
            // A later request got through, so the app is up and its queue of new connections was full.
            Outcome::Unreachable if self.health.succeeded_since(sent.at) => self.limit.timed_out(now, sent),
            Outcome::Unreachable => self.health.went_down(),
            _ => {}
        }
    }

    /// A batch failed as a whole. Nobody is blamed until it fails alone.
    fn split(&mut self, now: Instant, request: &Request, outcome: Outcome) {
        let half = request.keys.len().div_ceil(2);
        for &key in request.keys.iter().rev() {
            let Some(held) = self.held.get_mut(&key) else { continue };
            match outcome {
                Outcome::Unreachable => {}
                Outcome::NotNow { after } => {
                    if held.refused.replace((1, self.health.successes, self.first_refusals)).is_some() {
                        held.share = half;
                    }
                    self.rest(key, now + after.unwrap_or_default().max(FIRST_RETRY), false);
                    continue;
                }
                _ => {
                    // Each halving of a hung batch would cost a whole timeout.
                    held.share = if outcome == Outcome::TimedOut { half.isqrt() } else { half };
                    held.past.suspect = outcome == Outcome::Lost;
                    held.split.get_or_insert(now);
                }
            }
            held.phase = Phase::Queued;
            if held.past.suspect { &mut self.suspects } else { &mut self.again }.push_front(key);
        }
    }

    fn judge(&mut self, now: Instant, request: &Request, key: Key, outcome: Outcome, amid_success: bool) {
        if outcome == Outcome::Accepted {
            if let Some(held) = self.take(key) {
                self.actions.push_back(Action::Ack(held.message));
            }
            return;
        }
        let Some(held) = self.held.get_mut(&key) else { return };
        if outcome != Outcome::Unreachable {
            held.past.suspect = outcome == Outcome::Lost && (request.isolated || !request.probe);
        }
        let (reason, after) = match outcome {
            Outcome::Rejected => return self.bury(key, Reason::Rejected),
            Outcome::Undeliverable => return self.bury(key, Reason::Undeliverable),
            Outcome::NotNow { after } => return self.refused(now, key, after),
            // With no wait at all, a short outage would spend every attempt.
            Outcome::Failed { after } => (Reason::Failed, after.filter(|after| !after.is_zero())),
            Outcome::TimedOut => (Reason::Timeout, None),
            Outcome::Lost if request.isolated => (Reason::Crashed, None),
            Outcome::Accepted | Outcome::Lost | Outcome::Unreachable => return self.requeue(key),
        };

        // A sidecar that starts in mid-outage gets only redeliveries, and must see the outage too.
        let first_ever = held.past.attempt(&held.arrival) == 1 || self.health.successes == 0;
        // The culprits of split batches fail in a row, long after the successes that came between them.
        let amid_success = amid_success || held.split.is_some_and(|at| self.health.succeeded_since(at));
        if !std::mem::replace(&mut held.past.has_failed, true) && first_ever && !held.arrival.replay && !amid_success {
            self.health.first_failure(now, request.sent.at);
        }
        // A crash takes the app down, which cannot then be its excuse.
        let excused = match reason {
            Reason::Crashed => self.health.grace_ends().is_some(),
            _ => self.health.excuses(request.sent.at),
        };
        match after {
            _ if !excused => self.count_failure(now, key, reason, after),
            Some(after) => self.rest(key, now + after, false),
            None => self.requeue(key),
        }
    }

    fn refused(&mut self, now: Instant, key: Key, after: Option<Duration>) {
        let Some(held) = self.held.get_mut(&key) else { return };
        let (times, singled_out) = match held.refused {
            Some((times, successes, first_refusals)) => {
                let others_refused =
                    if self.refusals.are_selective() { 0 } else { self.first_refusals - first_refusals };
                let others_accepted = self.health.successes - successes;
                if others_accepted > 0 && others_refused * 4 >= others_accepted {
                    held.past.strikes = 0;
                }
                (times + 1, others_refused * 4 < others_accepted)
            }
            None => {
                self.first_refusals += u64::from(held.past.strikes == 0);
                (1, false)
            }
        };
        held.refused = Some((times, self.health.successes, self.first_refusals));
        held.past.strikes += u32::from(singled_out);
        if singled_out && held.past.strikes == 2 {
            self.limit.forgive();
        }
        if singled_out && held.past.strikes >= STRIKES {
            held.past.has_failed = true;
            return self.count_failure(now, key, Reason::Failed, after);
        }
        let wait = (FIRST_RETRY * 2u32.pow(times.min(8) - 1)).min(LAST_RETRY).mul_f64(1.0 + 0.2 * self.random.f64());
        self.rest(key, now + after.map_or(wait, |after| after.max(FIRST_RETRY)), false);
    }

    fn count_failure(&mut self, now: Instant, key: Key, reason: Reason, after: Option<Duration>) {
        let Some(held) = self.held.get_mut(&key) else { return };
        let attempt = held.past.attempt(&held.arrival);
        let earlier = held.past.first_failed;
        held.past.first_failed.get_or_insert(now);
        if held.arrival.max_attempts.is_none_or(|max| attempt < max) {
            let wait = after.unwrap_or_else(|| backoff(&self.rules.backoff, attempt, &mut self.random));
            if held.arrival.last_delivery {
                held.past.correction += 1;
                self.rest(key, now + wait, false);
            } else if held.arrival.wait_here {
                self.rest(key, now + wait, true);
            } else {
                self.redeliver(key, wait);
            }
        } else if reason == Reason::Timeout
            && held.past.reprieves < REPRIEVES
            && self.limit.was_slow_near(earlier.unwrap_or(now))
        {
            held.past.reprieves += 1;
            let wait = backoff(&self.rules.backoff, held.past.reprieves, &mut self.random);
            self.rest(key, now + wait, false);
        } else if held.arrival.replay
            || self.rules.outage_grace.is_zero()
            || self.health.grace_is_spent()
            || earlier.is_some_and(|failed| self.health.succeeded_since(failed))
        {
            self.bury(key, reason);
        } else {
            held.phase = Phase::Doubted { since: now, reason };
            self.doubted.push_back(key);
        }
    }

    pub(super) fn bury(&mut self, key: Key, reason: Reason) {
        if let Some(held) = self.take(key) {
            let attempts = held.past.attempt(&held.arrival);
            self.actions.push_back(Action::Bury { message: held.message, reason, attempts });
        }
    }

    pub(super) fn changed_from(&mut self, now: Instant, was: State) {
        match self.state() {
            state if state == was => {}
            State::Healthy => {
                self.limit.restart(now);
                self.pull_after = now;
            }
            State::Down => self.pardon(|reason| reason != Reason::Crashed),
            State::Busy | State::Failing => self.pardon(|_| true),
        }
    }
}
