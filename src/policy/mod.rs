//! Decisions, with no I/O and no clock.
//!
//! The [`Dispatcher`] is handed `now` with every event, and gives back requests
//! to send, actions to take and its next deadline. So an hour's outage can be
//! tested in a moment. A message's fate is decided in `judge`.

mod attempts;
mod dispatcher;
mod evidence;
mod health;
mod held;
mod judge;
mod learned_rate;
mod limit;
mod meter;
mod outcome;
mod peer_release;
mod prefetch;
mod queues;
mod rate;
mod refusals;
mod request;
mod rules;
mod scheduler;
#[cfg(test)]
mod simulation;
mod verdict;

pub use attempts::{DeliveryInfo, MessageId, RefusalCounts, Source};
pub use dispatcher::{ConsumerState, Dispatcher};
pub use health::State;
pub use outcome::{Outcome, Reason, retry_after};
pub use rate::Rate;
pub use request::{Reply, Request};
pub use rules::Rules;
pub use verdict::Action;
