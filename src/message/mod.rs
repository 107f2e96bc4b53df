//! A message, its identity, its key and its header bytes.
//!
//! NATS checks almost nothing about subjects and headers, so all three parts
//! of a message stay bytes here, and become text only where they are shown.

mod content;
#[cfg(test)]
mod fuzz;
mod headers;
pub mod json;
mod key;
mod origin;
pub mod subject;
mod subject_transform;
mod time;

pub use content::Message;
pub use headers::Headers;
pub use key::{Key, KeyFrom, KeyId};
pub use origin::{Origin, Received};
pub use subject_transform::transform;
pub use time::Time;
