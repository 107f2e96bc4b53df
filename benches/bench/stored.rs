//! Entries written straight in format 1: far quicker than failing that many messages.

use async_nats::HeaderMap;

use crate::sidecar::STREAM;
use crate::sidecar::source::SUBJECT;

/// The headers of an entry that was never replayed. `fields` has the others, without their `Redrive-`.
pub fn headers(consumer: &str, sequence: u64, body: &str, fields: &[(&str, &str)]) -> HeaderMap {
    let (sequence, size) = (sequence.to_string(), body.len().to_string());
    let original =
        [("Stream", STREAM), ("Consumer", consumer), ("Sequence", &sequence), ("Subject", SUBJECT), ("Size", &size)];
    let mut headers = HeaderMap::new();
    for (name, value) in [("Format", "1"), ("Replays", "0")].iter().chain(fields).chain(&original) {
        headers.insert(format!("Redrive-{name}"), *value);
    }
    headers
}
