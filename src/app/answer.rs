//! What the app said, or why it said nothing.

use crate::policy::{Outcome, Reason};
use crate::util::text;

/// How much of a failing answer's body is kept as the error.
pub const ERROR_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Answer {
    pub outcome: Outcome,
    pub status: Option<u16>,
    /// The start of the body, or what went wrong instead. Empty on success.
    pub error: String,
    /// After a 207 to a batch, each message's own answer.
    pub each: Vec<Answer>,
    /// redrive had no descriptor for the request, so this says nothing of the app.
    pub is_shortage: bool,
}

impl Answer {
    pub fn without_status(outcome: Outcome, error: impl ToString) -> Self {
        Self { outcome, status: None, error: error.to_string(), each: Vec::new(), is_shortage: false }
    }

    /// The reason of a dead letter whose last answer this is.
    pub fn reason(&self) -> Reason {
        match self.outcome {
            Outcome::Rejected => Reason::Rejected,
            Outcome::TimedOut => Reason::Timeout,
            Outcome::Lost => Reason::Crashed,
            Outcome::Unreachable | Outcome::Undeliverable => Reason::Undeliverable,
            Outcome::Accepted | Outcome::NotNow { .. } | Outcome::Failed { .. } => Reason::Failed,
        }
    }

    /// For logs. An answer's body may quote the message, so only its status is told.
    pub fn cause(&self) -> String {
        match (self.status, self.outcome) {
            (None, _) => self.error.clone(),
            (Some(status), Outcome::NotNow { after: Some(after) }) => {
                format!("status {status}, Retry-After {}", text::duration(after))
            }
            (Some(status), _) => format!("status {status}"),
        }
    }
}

pub fn error_text(body: &[u8]) -> String {
    text::clip(&String::from_utf8_lossy(body), ERROR_BYTES).to_owned()
}
