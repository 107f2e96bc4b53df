//! An entry as JSON.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::message::json::{self, Data};
use crate::message::{Headers, Key, Message, Time};
use crate::policy::Reason;
use crate::store::{Cause, Entry, Parked};
use crate::util::text;

/// What `dlq ls` tells.
#[derive(Serialize)]
struct EntrySummary<'a> {
    entry: u64,
    id: String,
    stream: &'a str,
    consumer: &'a str,
    subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    holds_key: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    reprocess: bool,
    sequence: u64,
    published: Option<Time>,
    died: Time,
    reason: Reason,
    status: Option<u16>,
    error: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_cause: Option<CauseSummary<'a>>,
    group: &'a str,
    attempts: u32,
    replays: u32,
    size: usize,
    payload_missing: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_missing_reason: Option<&'a str>,
}

#[derive(Serialize)]
struct CauseSummary<'a> {
    reason: Reason,
    status: Option<u16>,
    error: &'a str,
}

impl<'a> From<&'a Cause> for CauseSummary<'a> {
    fn from(Cause { reason, status, error }: &'a Cause) -> Self {
        Self { reason: *reason, status: *status, error }
    }
}

impl<'a> From<&'a Entry> for EntrySummary<'a> {
    fn from(Entry { number, head, .. }: &'a Entry) -> Self {
        let record = &head.record;
        Self {
            entry: *number,
            id: record.origin.id(),
            stream: &record.origin.stream,
            consumer: &record.origin.consumer,
            subject: json::text(&head.subject),
            key: record.key.as_ref().map(Key::to_string),
            holds_key: record.holds_key,
            reprocess: record.reprocess,
            sequence: record.origin.sequence,
            published: record.origin.published,
            died: record.died,
            reason: record.reason,
            status: record.status,
            error: &record.error,
            first_cause: record.first_cause.as_ref().map(CauseSummary::from),
            group: &head.group,
            attempts: record.attempts,
            replays: record.replays,
            size: head.size,
            payload_missing: record.missing.is_some(),
            payload_missing_reason: record.missing.as_deref(),
        }
    }
}

/// An entry in a list, with what it waits for and what waits for it.
#[derive(Serialize)]
pub struct ListedEntry<'a> {
    #[serde(flatten)]
    entry: EntrySummary<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parked: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting_behind: Option<u64>,
}

impl<'a> ListedEntry<'a> {
    pub fn new(entry: &'a Entry, is_retry: bool, waiting_behind: Option<u64>) -> Self {
        let record = &entry.head.record;
        let due = is_retry.then(|| record.wait.map_or(record.died, |wait| wait.due));
        Self { entry: entry.into(), due, parked: record.parked.map(Parked::name), waiting_behind }
    }
}

/// What `dlq show` and an export tell. The `_base64` fields appear where the readable ones lose something.
#[derive(Serialize)]
pub struct FullEntry<'a> {
    #[serde(flatten)]
    listed: EntrySummary<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    headers: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    headers_base64: Option<String>,
    #[serde(flatten)]
    data: Option<Data<'a>>,
}

impl<'a> FullEntry<'a> {
    pub fn new(entry: &'a Entry, message: &'a Message) -> Self {
        let headers = json::headers(&message.headers);
        let exact = block_of(&headers) == message.headers;
        Self {
            listed: entry.into(),
            subject_base64: unless_text(&message.subject),
            key_base64: entry.head.record.key.as_ref().and_then(|key| unless_text(key.as_bytes())),
            headers_base64: (!exact).then(|| BASE64_STANDARD.encode(message.headers.as_bytes())),
            headers,
            data: entry.head.record.missing.is_none().then(|| data(&message.body)),
        }
    }

    /// As a line of an export.
    pub fn line(&self) -> serde_json::Result<String> {
        Ok(text::harmless_json(serde_json::to_string(self)?) + "\n")
    }
}

fn unless_text(bytes: &[u8]) -> Option<String> {
    std::str::from_utf8(bytes).is_err().then(|| BASE64_STANDARD.encode(bytes))
}

/// Escaped, a text can be six times as long, and so too long for an import.
fn data(body: &[u8]) -> Data<'_> {
    const MAX_TEXT_SIZE: usize = 86 << 20;
    let escaped = |byte: &u8| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        // The last two begin the other characters that `harmless_json` escapes.
        ..b' ' | 0x7f | 0xc2 | 0xe2 => 6,
        _ => 1,
    };
    if body.len() > MAX_TEXT_SIZE / 6 && body.iter().map(escaped).sum::<usize>() > MAX_TEXT_SIZE {
        return Data::DataBase64(BASE64_STANDARD.encode(body));
    }
    body.into()
}

/// The header block that a `headers` object stands for.
pub fn block_of(headers: &Map<String, Value>) -> Headers {
    Headers::from_fields(headers.iter().flat_map(|(name, values)| {
        let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
        values.iter().map(move |value| {
            (name, value.as_str().map_or_else(|| Cow::from(value.to_string()), Cow::from).into_owned())
        })
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_that_would_outgrow_an_import_is_given_as_base64() {
        for escaped in ["\0", "\u{7f}", "\u{85}", "\u{202e}"] {
            assert!(matches!(data(escaped.repeat(17 << 20).as_bytes()), Data::DataBase64(_)), "{escaped:?}");
        }
        assert!(matches!(data(&vec![b'"'; 17 << 20]), Data::Data(_)));
    }
}
