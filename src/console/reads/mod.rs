//! The GET handlers, which change nothing in NATS.

pub mod consumers;
pub mod downloads;
pub mod entries;
pub mod stories;
