//! Decisions, with no I/O and no clock.
//!
//! The [`Dispatcher`] is handed `now` with every event, and gives back requests
//! to send, actions to take and its next deadline. So an hour's outage can be
//! tested in a moment. A message's fate is decided in `judge`.

mod attempts;
mod barrier;
mod batch;
mod consumer_state;
mod dispatcher;
mod evidence;
mod granter;
mod hand_over;
mod health;
mod held;
mod judge;
mod key_health;
mod key_overflow;
mod key_queues;
mod learned_rate;
mod limit;
mod lookahead;
mod losses;
mod meter;
mod outcome;
mod peers;
mod placement;
mod prefetch;
mod queues;
mod rate;
mod refusals;
mod request;
mod rules;
mod scheduler;
mod sequencer;
#[cfg(test)]
mod simulation;
mod streaks;
mod total_rate;
mod verdict;

pub use attempts::{DeliveryInfo, MessageId, Moved, RefusalCounts, Source};
pub use barrier::{Barrier, Opening};
pub use consumer_state::ConsumerState;
pub use dispatcher::Dispatcher;
pub use health::State;
pub use key_health::Stuck;
pub use outcome::{Outcome, Reason, Statuses, retry_after};
pub use peers::News;
pub use placement::RetryQueueState;
pub use rate::Rate;
pub use request::{Reply, Request};
pub use rules::{KeyRules, Rules};
pub use scheduler::Wanted;
pub use sequencer::{First, Place, Sequencer, Step, Waiting};
pub use total_rate::{RateNotice, TotalRate};
pub use verdict::{Action, Move};
