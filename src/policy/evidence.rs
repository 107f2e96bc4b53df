//! What the answers say of the app, whatever becomes of the messages.

use std::time::{Duration, Instant};

use super::health::Health;
use super::held::Held;
use super::limit::{Limit, Sent};
use super::refusals::Refusals;
use super::{Outcome, Rules};

/// A dying process may still accept a connection, and the next message would get the blame.
const AFTER_A_CRASH: Duration = Duration::from_millis(250);

pub struct Evidence {
    pub health: Health,
    pub limit: Limit,
    pub refusals: Refusals,
    send_after: Instant,
}

/// What else the sidecar had when an answer came.
#[derive(Clone, Copy)]
pub struct Load {
    /// Requests.
    pub in_flight: usize,
    /// Messages.
    pub held: usize,
}

impl Evidence {
    pub fn new(now: Instant, rules: &Rules) -> Self {
        Self {
            health: Health::new(rules.outage_grace),
            limit: Limit::new(now, rules.concurrency, rules.timeout),
            refusals: Refusals::default(),
            send_after: now,
        }
    }

    /// The app has asked for a pause until then, or is restarting.
    pub fn send_after(&self) -> Instant {
        self.send_after
    }

    /// Takes in the answer to a request whose first message is `first`.
    /// Tells whether it ended what looks, in hindsight, like an outage.
    pub fn learn(&mut self, now: Instant, sent: Sent, outcomes: &[Outcome], first: Option<&Held>, load: Load) -> bool {
        let Some(&outcome) = outcomes.iter().find(|outcome| **outcome == Outcome::Accepted).or(outcomes.first()) else {
            return false;
        };
        let (history, last_refusal) = first.map(|held| (held.history, held.refused)).unwrap_or_default();
        let refused = matches!(outcome, Outcome::NotNow { .. });
        match last_refusal {
            None => self.refusals.first_try(refused),
            Some(last) if last.successes < self.health.successes => self.refusals.retry(refused),
            Some(_) => {}
        }
        match outcome {
            Outcome::Accepted => {
                self.limit.accepted(now, sent);
                return self.health.succeeded(now, sent.at);
            }
            Outcome::Rejected => {
                self.limit.accepted(now, sent);
                self.health.served();
            }
            Outcome::NotNow { .. } if self.refusals.are_selective() => self.limit.undo_cut(),
            Outcome::NotNow { after } if history.lone_refusals < 2 => self.overloaded(now, sent, after, load),
            Outcome::TimedOut if !history.has_failed => {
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
        false
    }

    fn overloaded(&mut self, now: Instant, sent: Sent, retry_after: Option<Duration>, load: Load) {
        self.limit.refused(now, sent);
        self.health.refused(now, sent.at, load.in_flight == 0);
        // When different messages are all told to wait, the wait is meant for the sidecar.
        if let Some(after) = retry_after.filter(|_| self.health.is_refusing() && load.in_flight == 0 && load.held > 2) {
            self.send_after = self.send_after.max(now + after);
            self.health.told_to_wait();
        }
    }
}
