//! What tells one consumer's message from every other.

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Key, Message, Time, subject};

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

    pub fn parse_id(id: &str) -> Result<Self, String> {
        let parse = || {
            let [stream, consumer, sequence, time] = id.trim().split('.').collect::<Vec<_>>()[..] else { return None };
            let name =
                |name| Some(percent_decode_str(name).decode_utf8().ok().filter(|it| subject::is_name(it))?.into());
            Some(Self {
                stream: name(stream)?,
                consumer: name(consumer)?,
                sequence: sequence.parse().ok().filter(|sequence| *sequence > 0)?,
                published: Some(time.parse().ok()?).filter(|nanos| *nanos != 0).map(Time::from_nanos),
            })
        };
        parse().ok_or_else(|| {
            "give a Redrive-Id, such as ORDERS.billing.17.1772357400000000000; an id of your own is found with --contains or --where".into()
        })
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
