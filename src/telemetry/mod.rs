//! What a running sidecar or watcher tells of itself.

pub mod admin;
mod backlogs;
mod gauges;
mod histogram;
mod log_buffer;
pub mod logs;
mod metrics;
mod process;
mod readings;
pub mod service;
mod status;
mod traces;
mod watched;

pub use backlogs::{Backlog, Backlogs};
pub use histogram::{Histogram, Quantiles};
pub use process::ProcessTelemetry;
pub use readings::Telemetry;
pub use status::{Blocked, Role, Status, StuckKey, StuckReason};
pub use traces::Traces;
