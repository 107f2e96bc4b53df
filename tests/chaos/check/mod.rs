//! The checker.

pub mod drained;
pub mod exits;
pub mod growth;
pub mod messages;
pub mod resume;
