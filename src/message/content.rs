//! A subject, headers and a body.

use bytes::Bytes;

use super::Headers;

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
