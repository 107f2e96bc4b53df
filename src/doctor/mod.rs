//! Why a consumer lags, and what to change.
//!
//! `observer` gathers samples of each consumer, without pulling a message: for one window in `observe`, and on and on in `recent`.
//! `measure` turns samples into rates and `rules` turns those into findings; both are pure.
//! `fix` applies the settings that the findings name, and `saved` compares a later diagnosis with an earlier one.

mod ack_listener;
mod consumer_samples;
mod diagnosis;
mod finding;
mod fix;
mod headline;
mod measure;
mod monitor;
mod observe;
mod observer;
mod patch;
mod recent;
mod retry_samples;
mod rules;
mod saved;
mod sidecar_samples;
mod stream_samples;
mod verification;

pub use diagnosis::{Diagnosis, Health};
pub use finding::{Finding, Severity};
pub use fix::Fix;
pub use observe::Doctor;
pub use recent::{LOOKS_BACK, Recent};
pub use saved::{Baseline, SaveFile};
pub use sidecar_samples::SidecarSamples;
pub use verification::VerifyResult;
