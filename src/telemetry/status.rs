//! What a process reports: to `redrive status`, on the admin port, and to the doctor.

use serde::{Deserialize, Serialize};

use super::histogram::Quantiles;
use crate::config::Scope;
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

/// One process, as `status` shows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub id: String,
    pub role: Role,
    pub host: String,
    pub version: String,
    pub started: Time,
    /// A watcher may have neither.
    pub stream: Option<String>,
    pub consumer: Option<String>,
    /// Why it is not connected and bound.
    pub unready: Option<String>,
    pub state: State,
    /// Why the app is not healthy; or, whatever the state, that it rejects everything.
    pub cause: Option<String>,
    pub limit: usize,
    pub concurrency: usize,
    pub in_flight: usize,
    /// Messages pulled and not yet acknowledged, those in flight included.
    pub held: usize,
    pub max_attempts: Option<u32>,
    /// `REDRIVE_RATE`, a second.
    pub rate: Option<f64>,
    /// The consumer's, as of a few seconds ago.
    pub pending: Option<u64>,
    pub unacknowledged: Option<u64>,
    /// The consumer's messages in the retry queue, as of a few seconds ago. Unknown if that may not be read.
    pub retries_waiting: Option<u64>,
    pub processed: u64,
    pub dead_letters: u64,
    pub handler: Option<Quantiles>,
    pub publish_to_ack: Option<Quantiles>,
}

impl Status {
    /// What it serves or watches.
    pub fn scope(&self) -> Scope {
        Scope { stream: self.stream.clone(), consumer: self.consumer.clone() }
    }
}
