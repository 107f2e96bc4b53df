//! The checker.

mod deaths;
pub mod drained;
pub mod exits;
pub mod growth;
pub mod messages;
pub mod order;
mod outcomes;
pub mod resume;
pub mod retries;
