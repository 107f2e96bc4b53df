//! What tells one consumer's message from every other.

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Key, Message, Time};

const UNSAFE_IN_ID: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Where a message came from.
///
/// Sequences start again when a stream is re-created, so the time at which the
/// server stored the message is part of its identity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub stream: Arc<str>,
    pub consumer: Arc<str>,
    pub sequence: u64,
    /// Unknown only when the message was gone before redrive could read it.
    pub published: Option<Time>,
}

impl Origin {
    /// The app's idempotency key.
    pub fn id(&self) -> String {
        let mut id = Vec::with_capacity(64);
        self.write_id(&mut id);
        String::from_utf8(id).unwrap_or_default()
    }

    /// Appends the id, which is plain ASCII.
    pub fn write_id(&self, out: &mut Vec<u8>) {
        for name in [&self.stream, &self.consumer] {
            utf8_percent_encode(name, UNSAFE_IN_ID).for_each(|piece| out.extend_from_slice(piece.as_bytes()));
            out.push(b'.');
        }
        let mut digits = itoa::Buffer::new();
        out.extend_from_slice(digits.format(self.sequence).as_bytes());
        out.push(b'.');
        out.extend_from_slice(digits.format(self.published.map_or(0, Time::nanos)).as_bytes());
    }
}

/// A message as one consumer received it.
#[derive(Debug)]
pub struct Received {
    pub origin: Origin,
    pub message: Message,
    pub key: Option<Key>,
}
