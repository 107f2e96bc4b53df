//! What takes a while, or changes something. Each is planned first, so that what is confirmed is exactly what is done.

mod export;
pub mod handlers;
mod job;
mod progress;
mod registry;
mod work;

pub use job::Job;
pub use registry::Jobs;
