//! The checker.

pub mod exits;
pub mod growth;
pub mod messages;
pub mod resume;
