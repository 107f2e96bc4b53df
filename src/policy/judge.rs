//! Decides a message's fate: from the app's answer to an ack, a retry or a dead letter.
//!
//! A failure costs an attempt only when the [`Evidence`] gives the app no excuse. A last
//! failure may be the start of an outage, so its dead letter is pending until a later success
//! shows that the app works, or until none can come.

use std::time::{Duration, Instant};

use super::attempts::backoff;
use super::evidence::Evidence;
use super::health::Health;
use super::held::{Held, Refused};
use super::verdict::{PendingDeadLetter, Verdict};
use super::{Outcome, Reason, Request, Rules};

/// Refusals in a row, each while other messages were accepted, before they are the message's own fault.
const MAX_LONE_REFUSALS: u32 = 5;
/// An app that is always slow must still let a message that hangs die.
const MAX_REFUNDED_TIMEOUTS: u32 = 5;
/// The waits after a refusal that costs no attempt.
const FIRST_WAIT: Duration = Duration::from_millis(100);
const MAX_WAIT: Duration = Duration::from_secs(1);

pub struct Judge {
    backoff: Vec<Duration>,
    outage_grace: Duration,
    has_health_check: bool,
    random: fastrand::Rng,
}

/// One try of one message, and what came of it.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub now: Instant,
    pub request: &'a Request,
    pub outcome: Outcome,
    /// Other messages of the same request were accepted.
    pub amid_success: bool,
}

impl Judge {
    pub fn new(rules: &Rules, random: fastrand::Rng) -> Self {
        let Rules { outage_grace, has_health_check, .. } = *rules;
        Self { backoff: rules.backoff.clone(), outage_grace, has_health_check, random }
    }

    /// For a message that the app answered by itself: alone in its request, or by name in a 207.
    pub fn verdict(&mut self, attempt: Attempt<'_>, held: &mut Held, app: &mut Evidence) -> Verdict {
        let Attempt { now, request, outcome, .. } = attempt;
        if outcome != Outcome::Unreachable {
            held.history.crash_suspect = outcome == Outcome::Lost && (request.isolated || !request.probe);
        }
        match outcome {
            Outcome::Accepted => Verdict::Ack,
            Outcome::Rejected => Verdict::DeadLetter(Reason::Rejected),
            Outcome::Undeliverable => Verdict::DeadLetter(Reason::Undeliverable),
            Outcome::NotNow { after } => self.refused(now, after, held, app),
            // With no wait at all, a short outage would spend every attempt.
            Outcome::Failed { after } => {
                self.failed(attempt, Reason::Failed, after.filter(|after| !after.is_zero()), held, app)
            }
            Outcome::TimedOut => self.failed(attempt, Reason::Timeout, None, held, app),
            Outcome::Lost if request.isolated => self.failed(attempt, Reason::Crashed, None, held, app),
            Outcome::Lost | Outcome::Unreachable => Verdict::Resend,
        }
    }

    /// For a message whose batch failed as a whole. Nobody is blamed until it fails alone.
    pub fn split(&self, attempt: Attempt<'_>, held: &mut Held, app: &Evidence) -> Verdict {
        let Attempt { now, request, outcome, .. } = attempt;
        let half = request.ids.len().div_ceil(2);
        match outcome {
            Outcome::Unreachable => {}
            Outcome::NotNow { after } => {
                if held.refused.replace(refused(1, app)).is_some() {
                    held.max_batch = half;
                }
                return Verdict::ResendAt(now + after.unwrap_or_default().max(FIRST_WAIT));
            }
            _ => {
                // Each halving of a hung batch would cost a whole timeout.
                held.max_batch = if outcome == Outcome::TimedOut { half.isqrt() } else { half };
                held.history.crash_suspect = outcome == Outcome::Lost;
                held.split.get_or_insert(now);
            }
        }
        Verdict::ResendFirst
    }

    fn failed(
        &mut self,
        attempt: Attempt<'_>,
        reason: Reason,
        after: Option<Duration>,
        held: &mut Held,
        app: &mut Evidence,
    ) -> Verdict {
        let (now, sent, health) = (attempt.now, attempt.request.sent_at(), &mut app.health);
        // A sidecar that starts in mid-outage gets only redeliveries, and must see the outage too.
        let first_ever = held.attempt() == 1 || health.successes == 0;
        // The bad messages of split batches fail in a row, long after the successes that came between them.
        let amid_success = attempt.amid_success || held.split.is_some_and(|at| health.succeeded_since(at));
        let failed_before = std::mem::replace(&mut held.history.has_failed, true);
        if !failed_before && first_ever && !held.delivery.replay && !amid_success {
            health.first_failure(now, sent);
        }
        // A crash takes the app down, which cannot then be its excuse.
        let excused = if reason == Reason::Crashed { health.grace_ends().is_some() } else { health.excuses(sent) };
        match after {
            _ if !excused => self.spend_attempt(now, reason, after, held, app),
            Some(after) => Verdict::ResendAt(now + after),
            None => Verdict::Resend,
        }
    }

    fn refused(&mut self, now: Instant, after: Option<Duration>, held: &mut Held, app: &mut Evidence) -> Verdict {
        let (times, singled_out) = match held.refused {
            Some(last) => {
                let others_refused =
                    if app.refusals.are_selective() { 0 } else { app.refusals.first_refusals - last.first_refusals };
                let others_accepted = app.health.successes - last.successes;
                if others_accepted > 0 && others_refused * 4 >= others_accepted {
                    held.history.lone_refusals = 0;
                }
                (last.times + 1, others_refused * 4 < others_accepted)
            }
            None => {
                app.refusals.first_refusals += u64::from(held.history.lone_refusals == 0);
                (1, false)
            }
        };
        held.refused = Some(refused(times, app));
        held.history.lone_refusals += u32::from(singled_out);
        if singled_out && held.history.lone_refusals == 2 {
            app.limit.undo_cut();
        }
        if singled_out && held.history.lone_refusals >= MAX_LONE_REFUSALS {
            held.history.has_failed = true;
            return self.spend_attempt(now, Reason::Failed, after, held, app);
        }
        let wait = (FIRST_WAIT * 2u32.pow(times.min(8) - 1)).min(MAX_WAIT).mul_f64(1.0 + 0.2 * self.random.f64());
        Verdict::ResendAt(now + after.map_or(wait, |after| after.max(FIRST_WAIT)))
    }

    fn spend_attempt(
        &mut self,
        now: Instant,
        reason: Reason,
        after: Option<Duration>,
        held: &mut Held,
        app: &Evidence,
    ) -> Verdict {
        let (attempt, earlier) = (held.attempt(), held.history.first_failed);
        held.history.first_failed.get_or_insert(now);
        if held.delivery.max_attempts.is_none_or(|max| attempt < max) {
            let wait = after.unwrap_or_else(|| backoff(&self.backoff, attempt, &mut self.random));
            if held.delivery.last_delivery {
                held.history.correction += 1;
                Verdict::ResendAt(now + wait)
            } else if held.delivery.wait_here {
                Verdict::NakAt(now + wait)
            } else {
                Verdict::Nak(wait)
            }
        } else if reason == Reason::Timeout
            && held.history.refunded_timeouts < MAX_REFUNDED_TIMEOUTS
            && app.limit.was_slow_near(earlier.unwrap_or(now))
        {
            held.history.refunded_timeouts += 1;
            Verdict::ResendAt(now + backoff(&self.backoff, held.history.refunded_timeouts, &mut self.random))
        } else if held.delivery.replay
            || self.outage_grace.is_zero()
            || app.health.grace_is_spent()
            || earlier.is_some_and(|failed| app.health.succeeded_since(failed))
        {
            Verdict::DeadLetter(reason)
        } else {
            Verdict::PendingDeadLetter(PendingDeadLetter { since: now, reason })
        }
    }

    /// A later request succeeded, so the app works and the message does not.
    pub fn after_later_success(&self, held: &Held, pending: PendingDeadLetter, health: &Health) -> Option<Verdict> {
        let stands = held.history.first_failed.is_some_and(|at| health.succeeded_since(at));
        stands.then_some(Verdict::DeadLetter(pending.reason))
    }

    /// There was no new message to try at `asked`, so waiting for a success would be waiting for ever.
    pub fn with_nothing_to_try(&self, asked: Instant, pending: PendingDeadLetter, health: &Health) -> Option<Verdict> {
        let stands = pending.since <= asked && (!self.has_health_check || health.passed_since(pending.since));
        stands.then_some(Verdict::DeadLetter(pending.reason))
    }

    /// When a pending dead letter stands, whatever the app does.
    pub fn pending_until(&self, pending: PendingDeadLetter) -> Instant {
        pending.since + self.outage_grace
    }

    /// It was an outage after all, so that last attempt did not count.
    pub fn refund_attempt(&self, held: &mut Held) -> Verdict {
        held.history.first_failed = None;
        Verdict::Resend
    }
}

fn refused(times: u32, app: &Evidence) -> Refused {
    Refused { times, successes: app.health.successes, first_refusals: app.refusals.first_refusals }
}
