//! What a process reports: to `redrive status`, on the admin port, and to the doctor.

use serde::{Deserialize, Serialize};

use super::histogram::Quantiles;
use crate::config::{HIDDEN, Namespace, Scope};
use crate::message::Time;
use crate::policy::State;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Run,
    Watch,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Watch => "watch",
        }
    }
}

/// One watcher, or one consumer's sidecar, as `status` shows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub id: String,
    pub role: Role,
    pub host: String,
    pub version: String,
    pub started: Time,
    /// A process of the first release does not say.
    pub namespace: Option<String>,
    /// A watcher may have neither.
    pub stream: Option<String>,
    pub consumer: Option<String>,
    /// Why it is not connected and bound.
    pub unready: Option<String>,
    pub state: State,
    /// Why the app is not healthy; or, whatever the state, that it rejects everything.
    pub cause: Option<String>,
    /// Why work is not moving although the app may be well.
    pub blocked: Option<Blocked>,
    /// The same in words, with the remedy.
    pub blocked_cause: Option<String>,
    pub limit: usize,
    /// The process has run out of file descriptors, and `limit` is lower for that.
    pub short_of_descriptors: bool,
    pub concurrency: usize,
    pub in_flight: usize,
    /// Messages pulled and not yet acknowledged, those in flight included.
    pub held: usize,
    pub max_attempts: Option<u32>,
    /// `REDRIVE_RATE`, a second.
    pub rate: Option<f64>,
    pub total_rate: Option<f64>,
    /// The consumer's, as of a few seconds ago.
    pub pending: Option<u64>,
    pub unacknowledged: Option<u64>,
    /// The consumer's messages in the retry queue, as of a few seconds ago. Unknown if that may not be read.
    pub retries_waiting: Option<u64>,
    pub processed: u64,
    pub dead_letters: u64,
    pub handler: Option<Quantiles>,
    pub publish_to_ack: Option<Quantiles>,
    /// Messages in which `REDRIVE_KEY_FROM` found nothing.
    pub without_key: u64,
    pub stuck_key_count: u64,
    /// The oldest of them.
    pub stuck_keys: Vec<StuckKey>,
    /// Why `REDRIVE_ORDER` cannot be promised.
    pub order_warning: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Blocked {
    DlqFull,
    Paused,
    AckWindowFull,
    Denied,
    MemoryFull,
    /// It keeps the order, and does not have the lease.
    Standby,
    /// A reason from a later version.
    #[serde(other)]
    Other,
}

impl Blocked {
    pub const ALL: [Self; 6] =
        [Self::DlqFull, Self::Paused, Self::AckWindowFull, Self::Denied, Self::MemoryFull, Self::Standby];

    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::DlqFull => "dlq-full",
            Self::Paused => "paused",
            Self::AckWindowFull => "ack-window-full",
            Self::Denied => "denied",
            Self::MemoryFull => "memory-full",
            Self::Standby => "standby",
            Self::Other => "blocked",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StuckKey {
    pub key: String,
    pub reason: StuckReason,
    /// The app's last answer for it.
    pub cause: String,
    pub since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StuckReason {
    Failing,
    Hanging,
    RetryAfter,
    Retrying,
    DeadLettering,
    Held,
}

impl StuckReason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Failing => "all its messages fail, so it is probed, and no attempt is spent",
            Self::Hanging => "its last request timed out, so it has one at a time",
            Self::DeadLettering => "its next message has died, and the DLQ has not taken it yet",
            Self::RetryAfter => "the app has told it to wait",
            Self::Retrying => "its next message is being retried",
            Self::Held => "a dead letter holds it, until that is replayed with success or removed",
        }
    }
}

impl Status {
    /// One that does not tell its namespace may be in any.
    pub fn is_in(&self, namespace: &Namespace) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace.as_str())
    }

    /// With nothing that came from a message or from the app.
    pub fn without_texts(mut self) -> Self {
        let of_keys = self.stuck_keys.iter_mut().flat_map(|stuck| [&mut stuck.key, &mut stuck.cause]);
        of_keys.chain(&mut self.cause).for_each(|text| *text = HIDDEN.into());
        self
    }

    /// What it serves or watches.
    pub fn scope(&self) -> Scope {
        Scope { stream: self.stream.clone(), consumer: self.consumer.clone() }
    }
}
