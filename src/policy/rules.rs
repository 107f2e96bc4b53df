//! The settings that decisions depend on.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Rules {
    pub concurrency: usize,
    pub batch: usize,
    /// The time between two messages at the configured rate.
    pub rate: Option<Duration>,
    /// The same, for all of the consumer's sidecars together.
    pub total_rate: Option<Duration>,
    pub timeout: Duration,
    pub backoff: Vec<Duration>,
    pub outage_grace: Duration,
    /// Zero is off.
    pub reject_limit: u32,
    pub memory: usize,
    pub has_health_check: bool,
    /// The app's side keeps the requests within what it can take, so the limit need not start small.
    pub is_paced_by_app: bool,
    pub keys: KeyRules,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct KeyRules {
    /// Each key's messages come one at a time, from a [`Sequencer`](super::Sequencer).
    pub ordered: bool,
    pub concurrency: Option<usize>,
    /// The time between two messages of a key.
    pub rate: Option<Duration>,
}
