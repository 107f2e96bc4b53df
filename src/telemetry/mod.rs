//! What a running sidecar or watcher tells of itself.

pub mod admin;
mod backlogs;
mod histogram;
pub mod logs;
mod metrics;
mod readings;
pub mod service;
mod status;

pub use backlogs::{Backlog, Backlogs};
pub use histogram::{Histogram, Quantiles};
pub use readings::Telemetry;
pub use status::{Blocked, Role, Status, StuckKey, StuckReason};
