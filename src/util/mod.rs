//! Plumbing that knows nothing of NATS or of dead letters.

pub mod http;
mod log_throttle;
mod retry;
mod supervisor;
pub mod text;
mod timer;
mod token;

pub use log_throttle::LogThrottle;
pub use retry::RetryPolicy;
pub use supervisor::{Panicked, supervise};
pub use timer::{every, sleep_until};
pub use token::unique_token;
