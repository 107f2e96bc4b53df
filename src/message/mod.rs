//! A message, its identity and its header bytes.
//!
//! NATS checks almost nothing about subjects and headers, so all three parts
//! of a message stay bytes here, and become text only where they are shown.

#[cfg(test)]
mod fuzz;
mod headers;
pub mod json;
mod origin;
pub mod subject;

use bytes::Bytes;

pub use headers::Headers;
pub use origin::{Origin, Time};

/// A message exactly as it was published.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub subject: Bytes,
    pub headers: Headers,
    pub body: Bytes,
}

impl Message {
    /// The bytes that holding this message costs.
    pub fn size(&self) -> usize {
        self.subject.len() + self.headers.as_bytes().len() + self.body.len()
    }
}
