//! Why a consumer lags, and what to change.
//!
//! `observe` and `ack_listener` gather samples of each consumer, without pulling a message.
//! `measure` turns samples into rates and `rules` turns those into findings; both are pure.
//! `fix` applies the settings that the findings name, and `saved` compares a later diagnosis with an earlier one.

mod ack_listener;
mod consumer_samples;
mod diagnosis;
mod finding;
mod fix;
mod measure;
mod monitor;
mod observe;
mod patch;
mod retry_samples;
mod rules;
mod saved;
mod stream_samples;
mod verification;

pub use diagnosis::Diagnosis;
pub use finding::{Finding, Severity};
pub use fix::Fix;
pub use observe::{Doctor, RecentSamples};
pub use saved::{Baseline, SaveFile};
pub use verification::VerifyResult;
