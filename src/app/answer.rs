//! What the app said, or why it said nothing.

use std::time::Duration;

use serde_json::value::RawValue;
use tracing::warn;

use crate::config;
use crate::policy::{Outcome, Reason, Statuses};
use crate::util::{LogThrottle, text};

/// How much of what the app says of a failure is kept as the error.
pub const ERROR_BYTES: usize = 1024;
/// A `Retry-After` is obeyed up to this, or up to the longest backoff.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Answer {
    pub outcome: Outcome,
    pub status: Option<u16>,
    /// What the app said, or what went wrong instead. Empty on success.
    pub error: String,
    /// For logs, where neither the status nor the error will do.
    pub summary: Option<Box<str>>,
    /// After a 207 to a batch, each message's own answer.
    pub each: Vec<Answer>,
    pub circumstance: Option<Circumstance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Circumstance {
    /// It says nothing of the message or the app: redrive had no descriptor, or it was behind one that hung.
    NotTried,
    /// Its worker ended while it had the message.
    Crash,
}

/// Takes the answer to a request.
pub type Done = Box<dyn FnOnce(Answer) + Send>;

impl Answer {
    pub fn without_status(outcome: Outcome, error: impl ToString) -> Self {
        Self { outcome, status: None, error: error.to_string(), summary: None, each: Vec::new(), circumstance: None }
    }

    pub fn not_tried() -> Self {
        Self { circumstance: Some(Circumstance::NotTried), ..Self::without_status(Outcome::Unreachable, "") }
    }

    pub fn was_not_tried(&self) -> bool {
        self.circumstance == Some(Circumstance::NotTried)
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
        if let Some(summary) = &self.summary {
            return summary.to_string();
        }
        match (self.status, self.outcome) {
            (None, _) => self.error.clone(),
            (Some(status), Outcome::NotNow { after: Some(after) }) => {
                format!("status {status}, Retry-After {}", text::duration(after))
            }
            (Some(status), _) => format!("status {status}"),
        }
    }
}

/// What a status means, over HTTP or in a line.
pub struct Meanings {
    statuses: Statuses,
    longest_wait: Duration,
    cut_waits: LogThrottle,
}

impl Meanings {
    pub fn new(settings: &config::Sidecar) -> Self {
        Self {
            statuses: Statuses { busy: settings.busy_status.clone(), rejecting: settings.reject_status.clone() },
            longest_wait: settings.backoff.iter().copied().fold(LONGEST_WAIT, Duration::max),
            cut_waits: LogThrottle::default(),
        }
    }

    pub fn answer(&self, status: u16, retry_after: Option<Duration>, error: String) -> Answer {
        if let Some(asked) = retry_after.filter(|asked| *asked > self.longest_wait && self.cut_waits.is_due()) {
            let (asked, longest) = (text::duration(asked), text::duration(self.longest_wait));
            warn!(
                "the app's Retry-After of {asked} is cut to {longest}; to allow more, add a longer step to REDRIVE_BACKOFF"
            );
        }
        let outcome = self.statuses.outcome(status, retry_after.map(|asked| asked.min(self.longest_wait)));
        Answer { outcome, status: Some(status), error, summary: None, each: Vec::new(), circumstance: None }
    }
}

/// A string is taken as it reads, and anything else as its JSON.
pub fn error_of_json(error: Option<&RawValue>) -> String {
    let text = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned());
    error_text(error.map_or(String::new(), text).as_bytes())
}

pub fn error_text(body: &[u8]) -> String {
    text::clip(&String::from_utf8_lossy(body), ERROR_BYTES).to_owned()
}
