//! Decides a message's fate: from the app's answer to an ack, a retry or a dead letter.
//!
//! One question decides: is this answer about the message? A failure stays *undecided* until its neighbours
//! tell. If they fail too, it is refunded. If a later one succeeds, or none comes, it stands.

use std::time::{Duration, Instant};

use super::attempts::{SHORT_STEPS, backoff, jittered};
use super::evidence::{AFTER_A_LOSS, Evidence, LONGEST_PAUSE};
use super::health::Health;
use super::held::Held;
use super::request::Try;
use super::verdict::{Failure, Retry, Verdict};
use super::{Outcome, Reason, Rules};

/// Refusals of one message alone, each after others were accepted, before they count as failures.
const MAX_LONE_REFUSALS: u32 = 5;
/// An app that is always slow, or fails now and then, must still let a bad message die.
const MAX_REFUNDS: u32 = 5;
const MAX_REFUNDS_OF_LAST: u32 = 8;
/// How long after a failure the next first try may still show that it was an outage.
const NEIGHBOURS: Duration = Duration::from_millis(500);
/// What is learned this long after a failure says nothing of the app as it was then.
pub const TOO_LATE_TO_TELL: Duration = Duration::from_secs(2);
/// The wait after a first refusal. It doubles for [`SHORT_STEPS`], and then follows the backoff.
const FIRST_WAIT: Duration = Duration::from_millis(100);

pub struct Judge {
    backoff: Vec<Duration>,
    outage_grace: Duration,
    has_health_check: bool,
    random: fastrand::Rng,
}

impl Judge {
    pub fn new(rules: &Rules, random: fastrand::Rng) -> Self {
        let Rules { outage_grace, has_health_check, .. } = *rules;
        Self { backoff: rules.backoff.clone(), outage_grace, has_health_check, random }
    }

    /// For a message that the app answered by itself: alone in its request, or by name in a 207.
    pub fn verdict(&mut self, tried: Try<'_>, held: &mut Held, app: &mut Evidence) -> Verdict {
        held.history.crash_suspect &= matches!(tried.outcome, Outcome::Lost | Outcome::Unreachable);
        if let Some(reason) = tried.failure(held) {
            return self.failed(tried, reason, held, app);
        }
        match tried.outcome {
            Outcome::Accepted => Verdict::Ack,
            Outcome::Rejected if app.health.excuses_rejections() => {
                held.history.has_failed = true;
                Verdict::Resend
            }
            Outcome::Rejected => Verdict::DeadLetter(Reason::Rejected),
            Outcome::Undeliverable => Verdict::DeadLetter(Reason::Undeliverable),
            Outcome::NotNow { .. } => self.refused(tried, held, app),
            Outcome::Lost => {
                held.history.lost_before = true;
                held.blameless_failure.get_or_insert(tried.now);
                Verdict::ResendAt(tried.now + AFTER_A_LOSS)
            }
            _ => Verdict::Resend,
        }
    }

    /// For a message whose batch failed as a whole. Nobody is blamed until it fails alone.
    pub fn split(&self, tried: Try<'_>, held: &mut Held, app: &Evidence) -> Verdict {
        let Try { now, request, outcome, .. } = tried;
        let half = request.ids.len().div_ceil(2);
        match outcome {
            Outcome::Unreachable => return Verdict::ResendFirst,
            Outcome::NotNow { after } => {
                // Only a message's own refusal tells whom it is meant for.
                if std::mem::replace(&mut held.batch_refused, true) || !app.refusals.may_concern_all() {
                    held.max_batch = 1;
                }
                return match app.refusals.may_concern_all() {
                    true => Verdict::ResendAt(now + after.unwrap_or_default().clamp(FIRST_WAIT, LONGEST_PAUSE)),
                    false => Verdict::Resend,
                };
            }
            // Each halving of a hung batch would cost a whole timeout.
            Outcome::TimedOut => held.max_batch = half.isqrt(),
            _ => held.max_batch = half,
        }
        held.blameless_failure.get_or_insert(now);
        held.history.crash_suspect &= outcome == Outcome::Lost;
        if outcome == Outcome::Lost { Verdict::ResendAt(now + AFTER_A_LOSS) } else { Verdict::ResendFirst }
    }

    /// The verdict on a failure that nothing has excused in time.
    pub fn uphold(&self, failure: Failure) -> Verdict {
        failure.next.map_or(Verdict::DeadLetter(failure.reason), |due| Verdict::Retry(Retry { due, spent: true }))
    }

    /// A later request has succeeded. If it was sent much later, as when NATS was away, an outage may have ended unseen.
    pub fn after_success(&self, failure: Failure, held: &mut Held, health: &Health) -> Verdict {
        let is_late = health.succeeded_since(failure.at + TOO_LATE_TO_TELL);
        is_late.then(|| self.refund_once(failure, held)).flatten().unwrap_or(self.uphold(failure))
    }

    /// For a failure whose neighbours could not be tried.
    pub fn refund_once(&self, failure: Failure, held: &mut Held) -> Option<Verdict> {
        (held.history.refunds == 0).then(|| {
            held.history.refunds += 1;
            self.refund(failure)
        })
    }

    /// It was the app's trouble after all.
    pub fn refund(&self, failure: Failure) -> Verdict {
        failure.next.map_or(Verdict::Resend, |due| Verdict::Retry(Retry { due, spent: false }))
    }

    /// A success has ended `failures` first tries in a row. A last attempt gets more benefit of the doubt.
    pub fn after_short_outage(&self, failures: u32, failure: Failure, held: &mut Held) -> Option<Verdict> {
        let (enough, max_refunds) = if failure.next.is_some() { (3, MAX_REFUNDS) } else { (2, MAX_REFUNDS_OF_LAST) };
        (failures >= enough && held.history.refunds < max_refunds).then(|| {
            held.history.refunds += 1;
            // Its backoff keeps step with the outages, and only now is the app known to work.
            if held.history.refunds > 2 && !failure.asked_to_wait { Verdict::Resend } else { self.refund(failure) }
        })
    }

    /// Whether a failure stands, although there was no new message to try at `asked`, and so no later success.
    pub fn stands_with_nothing_to_try(&self, asked: Instant, failure: Failure, health: &Health) -> bool {
        failure.at <= asked && (!self.has_health_check || health.passed_since(failure.at))
    }

    /// When a failure stands, whatever its neighbours have yet to tell.
    pub fn stands_anyway_at(&self, failure: Failure) -> Instant {
        failure.next.unwrap_or(failure.at + self.outage_grace)
    }

    /// When a failure stands, unless more first tries fail.
    pub fn stands_at(&self, failure: Failure, health: &Health) -> Instant {
        match failure.next {
            Some(due) => {
                due.min(health.last_first_failure().map_or(failure.at, |last| last.max(failure.at)) + NEIGHBOURS)
            }
            None => self.stands_anyway_at(failure),
        }
    }

    fn failed(&mut self, tried: Try<'_>, reason: Reason, held: &mut Held, app: &Evidence) -> Verdict {
        held.history.has_failed = true;
        // A crash takes the app down, which cannot then be its excuse.
        let excused = match reason == Reason::Crashed && tried.request.isolated {
            true => app.health.grace_ends().is_some(),
            false => app.health.excuses(tried.request.sent_at()) || is_in_outage_of_key(tried.now, held, app),
        };
        match tried.outcome.retry_after() {
            _ if !excused => self.charge(tried, reason, held, app),
            Some(after) => Verdict::Retry(Retry { due: tried.now + after, spent: false }),
            // An outage does not bring forward what was already waiting out its backoff.
            None if held.attempt() > 1 && held.history.releases == 0 && !tried.request.isolated => {
                let wait = backoff(&self.backoff, held.attempt() - 1, &mut self.random);
                Verdict::Retry(Retry { due: tried.now + wait, spent: false })
            }
            None => Verdict::Resend,
        }
    }

    fn refused(&mut self, tried: Try<'_>, held: &mut Held, app: &mut Evidence) -> Verdict {
        let is_not_alone = held.has_followers || is_in_outage_of_key(tried.now, held, app);
        let (now, sequence, history) = (tried.now, held.delivery.origin.sequence, &mut held.history);
        let amid_success = history.refused_at.replace(now).is_some_and(|last| app.health.succeeded_since(last));
        // It counts among the many before its wait is known.
        app.refusals.remember(sequence, now);
        let (many, counts) = (app.refusals.are_many() || is_not_alone, &mut history.refusals);
        counts.lone = if many { 0 } else { counts.lone.saturating_add(amid_success.into()) };
        counts.step = match counts.step.saturating_add(1) {
            step if many && app.refusals.are_selective() => step.max(SHORT_STEPS + 1),
            step if (many && amid_success) || counts.step > SHORT_STEPS => step,
            step => step.min(SHORT_STEPS),
        };
        let wait = match tried.outcome.retry_after() {
            Some(after) => after.max(FIRST_WAIT),
            None => self.free_wait(counts.step),
        };
        app.refusals.remember(sequence, now + wait);
        app.peers.refused(now, sequence, wait);
        if amid_success && counts.lone == 2 {
            app.limit.undo_last_cut();
        }
        if amid_success && counts.lone >= MAX_LONE_REFUSALS {
            history.has_failed = true;
            return self.charge(tried, Reason::Failed, held, app);
        }
        Verdict::Retry(Retry { due: now + wait, spent: false })
    }

    fn free_wait(&mut self, step: u32) -> Duration {
        let short = jittered(FIRST_WAIT * 2u32.pow(step.clamp(1, SHORT_STEPS) - 1), &mut self.random);
        if step > SHORT_STEPS { short.max(backoff(&self.backoff, step - SHORT_STEPS, &mut self.random)) } else { short }
    }

    /// For a failure that has no excuse so far.
    fn charge(&mut self, tried: Try<'_>, reason: Reason, held: &mut Held, app: &Evidence) -> Verdict {
        let (now, attempt) = (tried.now, held.attempt());
        let first_charged = *held.history.first_charged.get_or_insert(now);
        let asked = tried.outcome.retry_after();
        let wait = asked.unwrap_or_else(|| backoff(&self.backoff, attempt, &mut self.random));
        let next = (!held.is_on_last_attempt()).then(|| now + wait);
        let all_without_success = next.is_none() && first_charged < now && !app.health.succeeded_since(first_charged);
        let (isolated, asked_to_wait) = (tried.request.isolated, asked.is_some());
        let failure =
            Failure { at: now, key: held.delivery.key, reason, isolated, next, asked_to_wait, all_without_success };
        let was_slow = reason == Reason::Timeout && app.limit.was_slow_near(first_charged);
        if next.is_none() && was_slow && held.history.refunds < MAX_REFUNDS {
            held.history.refunds += 1;
            let wait = backoff(&self.backoff, held.history.refunds, &mut self.random);
            return Verdict::Retry(Retry { due: now + wait, spent: false });
        }
        // The cause of its dead letter may be that of an outage too, so its neighbours decide if it has any.
        let is_expected = held.fails_as_before && !app.has_backlog && !app.health.has_recent_evidence(now);
        let is_certain = tried.amid_success || is_expected || app.health.grace_is_spent();
        match is_certain || self.outage_grace.is_zero() {
            true => self.uphold(failure),
            false => Verdict::Undecided(failure),
        }
    }
}

fn is_in_outage_of_key(now: Instant, held: &Held, app: &Evidence) -> bool {
    held.delivery.key.is_some_and(|key| app.keys.outage(now, key).is_some())
}
