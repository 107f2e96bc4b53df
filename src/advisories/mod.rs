//! Turns the server's advisories into dead letters, for `watch` and for `run`.

mod advisory;
mod capture;
mod clear_source;
mod consumers;
mod custody;
mod final_deliveries;
#[cfg(test)]
mod fuzz;
mod listener;
mod never_exhausted;
mod search_marks;
mod stranded;
mod watch;

pub use advisory::AdvisoryKind;
pub use capture::Capture;
pub use consumers::{ensure_captured, open_consumers, stream_config};
pub use final_deliveries::FinalDeliveries;
pub use listener::AdvisoryListener;
pub use watch::watch;
