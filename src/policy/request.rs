//! A request to the app, and what came of it.

use std::time::Instant;

use super::held::Held;
use super::key_queues::Turn;
use super::limit::Sent;
use super::{MessageId, Outcome, Reason};

/// It comes back to the dispatcher with its [`Reply`].
#[derive(Debug)]
pub struct Request {
    pub ids: Vec<MessageId>,
    /// Nothing else is in flight, and nothing will be, so a crash is its doing.
    pub isolated: bool,
    pub(super) probe: bool,
    /// One for each key that it has messages of.
    pub(super) turns: Vec<Turn>,
    pub(super) sent: Sent,
}

impl Request {
    pub fn sent_at(&self) -> Instant {
        self.sent.at
    }
}

pub enum Reply {
    Whole(Outcome),
    /// One outcome for each of the request's messages.
    Each(Vec<Outcome>),
}

impl Reply {
    /// What it says of the app: one accepted message shows that it works.
    pub(super) fn overall(&self) -> Outcome {
        match self {
            Self::Whole(outcome) => *outcome,
            Self::Each(outcomes) if outcomes.contains(&Outcome::Accepted) => Outcome::Accepted,
            Self::Each(outcomes) => outcomes.first().copied().unwrap_or(Outcome::Accepted),
        }
    }

    /// The outcomes of the request's messages, in order.
    pub(super) fn each(&self) -> impl Iterator<Item = Outcome> {
        match self {
            Self::Whole(outcome) => std::slice::from_ref(outcome),
            Self::Each(outcomes) => outcomes,
        }
        .iter()
        .copied()
        .cycle()
    }
}

/// One try of a message, and what came of it.
#[derive(Clone, Copy)]
pub struct Try<'a> {
    pub now: Instant,
    pub request: &'a Request,
    pub outcome: Outcome,
    /// Other messages of the same request were accepted.
    pub amid_success: bool,
}

impl Try<'_> {
    /// Why it failed, if it did. One lost connection is no failure yet: another message may have broken it.
    pub fn failure(&self, held: &Held) -> Option<Reason> {
        match self.outcome {
            Outcome::Failed { .. } => Some(Reason::Failed),
            Outcome::TimedOut => Some(Reason::Timeout),
            Outcome::Lost if self.request.isolated || held.history.lost_before => Some(Reason::Crashed),
            _ => None,
        }
    }
}
