//! What an administrator does ahead of time: create redrive's streams, or declare them, and grant permissions.

pub mod nack;
mod permissions;
mod streams;

pub use permissions::{Permissions, Role};
pub use streams::{StreamReport, StreamState, create_streams};
