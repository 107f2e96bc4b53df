//! Decisions, with no I/O and no clock.
//!
//! The [`Dispatcher`] is handed `now` with every event, and gives back requests
//! to send, actions to take and its next deadline. So an hour's outage can be
//! tested in a moment.

mod answer;
mod attempts;
mod dispatcher;
mod health;
mod learned_rate;
mod limit;
mod meter;
mod prefetch;
mod rate;
mod refusals;
#[cfg(test)]
mod simulation;

use std::time::Duration;

pub use answer::{Outcome, Reason, retry_after};
pub use attempts::{Arrival, Key};
pub use dispatcher::{Action, Dispatcher, Reply, Request, Source};
pub use health::State;
pub use rate::Rate;

/// The settings that decisions depend on.
#[derive(Clone, Debug)]
pub struct Rules {
    pub concurrency: usize,
    pub batch: usize,
    /// The time between two messages at the configured rate.
    pub rate: Option<Duration>,
    pub timeout: Duration,
    pub backoff: Vec<Duration>,
    pub outage_grace: Duration,
    pub has_health_check: bool,
}
