//! A request to the app, and what came of it.

use std::time::Instant;

use super::limit::Sent;
use super::{MessageId, Outcome};

/// It comes back to the dispatcher with its [`Reply`].
#[derive(Debug)]
pub struct Request {
    pub ids: Vec<MessageId>,
    /// Nothing else is in flight, and nothing will be, so a crash is its doing.
    pub isolated: bool,
    pub(super) probe: bool,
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
    pub(super) fn outcomes(&self) -> &[Outcome] {
        match self {
            Self::Whole(outcome) => std::slice::from_ref(outcome),
            Self::Each(outcomes) => outcomes,
        }
    }
}
