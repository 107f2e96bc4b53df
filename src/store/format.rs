//! Stored format 1, as `docs/format.md` describes it.
//!
//! The original headers are kept as one encoded value. Copied as they are,
//! they would act again: `Nats-Rollup` would erase the DLQ. A prefix is no
//! cure, because servers before 2.11 look for those names anywhere in the
//! block, even inside values. So the text `Nats-` never appears in a value.

use std::borrow::Cow;
use std::str::FromStr;

use bytes::Bytes;
use percent_encoding::{percent_decode, percent_encode_byte};

use super::fingerprint::is_decomposed;
use super::parts::{LARGEST_MESSAGE, Parts};
use super::{Cause, EntryKind, Parked, Record, Wait};
use crate::message::{Headers, Key, Message, Origin, subject};
use crate::policy::RefusalCounts;
use crate::util::text;

const VERSION: &str = "1";
/// Keeps listings quick, and far below the 65,535 bytes that a stream allows a header block.
pub(super) const LARGEST_HEAD: usize = 24 * 1024;
/// Room for the `Nats-*` headers that steer the write.
const CONTROL: usize = 192;
/// How much of a very long subject the head shows.
const SUBJECT_START: usize = 256;

/// A stored message's headers: all that a listing needs.
#[derive(Clone, Debug)]
pub struct Head {
    pub record: Record,
    pub group: String,
    /// Only its start, if `parts` holds a longer one.
    pub subject: Bytes,
    /// Of the body.
    pub size: usize,
    /// Empty if `parts` holds them.
    pub headers: Headers,
    pub parts: Option<Parts>,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum Unreadable {
    #[error("it was not written by redrive")]
    Foreign,
    #[error("it is in format {0}; upgrade redrive to read it")]
    Newer(String),
    #[error("its {0} header is missing or damaged")]
    Damaged(&'static str),
}

impl Head {
    /// Of a whole message.
    pub fn new(record: &Record, message: &Message) -> Self {
        Self {
            record: record.clone(),
            group: record.group(),
            subject: message.subject.clone(),
            size: message.body.len(),
            headers: message.headers.clone(),
            parts: None,
        }
    }

    /// Lays a message out for a server that takes `max_payload` bytes: whole if it fits, else in parts.
    /// It must fit as base64 too, in which it is read, for a reader behind a leaf node.
    pub fn lay_out(record: &Record, message: &Message, max_payload: usize) -> (Self, Vec<u8>) {
        let mut head = Self::new(record, message);
        let room = max_payload.saturating_sub(CONTROL);
        let whole = if message.body.is_empty() {
            room
        } else {
            (room / 4 * 3).saturating_sub(record.subject_end().len() + CONTROL)
        };
        let fields = head.fields();
        if fields.len() <= LARGEST_HEAD && fields.len() + message.body.len() <= whole {
            return (head, fields);
        }
        head.parts = Some(Parts::plan(message, max_payload));
        head.headers = Headers::default();
        loop {
            let fields = head.fields();
            let Record { error, first_cause, .. } = &mut head.record;
            let error =
                first_cause.as_mut().map(|first| &mut first.error).filter(|first| !first.is_empty()).unwrap_or(error);
            if fields.len() <= room.min(LARGEST_HEAD) {
                return (head, fields);
            } else if head.subject.len() > SUBJECT_START {
                head.subject.truncate(SUBJECT_START);
            } else if error.is_empty() && head.subject.is_empty() {
                return (head, fields);
            } else {
                error.truncate(text::clip(error, error.len() / 2).len());
                head.subject.truncate(head.subject.len() / 2);
            }
        }
    }

    pub fn subject_is_whole(&self) -> bool {
        self.parts.as_ref().is_none_or(|parts| parts.subject == self.subject.len())
    }

    /// Checks it against the message that it was read from, whose body a listing leaves out.
    pub fn check(&self, stored: &Message) -> Result<(), Unreadable> {
        let size = match stored.body.len() {
            0 => stored
                .headers
                .fields()
                .filter(|(name, _)| name == b"Nats-Msg-Size")
                .last()
                .map_or(Some(0), |(_, size)| subject::decimal(size)),
            size => Some(size as u64),
        };
        if self.parts.is_none() && size != Some(self.size as u64) {
            return Err(Unreadable::Damaged("Size"));
        }
        let needs_subject = self.parts.is_none() && self.record.missing.is_none();
        if (needs_subject && self.subject.is_empty()) || self.subject.iter().any(|byte| b" \t\r\n".contains(byte)) {
            return Err(Unreadable::Damaged("Subject"));
        }
        Ok(())
    }

    /// The `Redrive-*` lines of the header block.
    fn fields(&self) -> Vec<u8> {
        let Self { record, .. } = self;
        let mut lines = Vec::with_capacity(512);
        let mut field = |name: &str, value: &[u8]| {
            if !value.is_empty() {
                lines.extend_from_slice(b"Redrive-");
                lines.extend_from_slice(name.as_bytes());
                lines.extend_from_slice(b": ");
                escape(value, &mut lines);
                lines.extend_from_slice(b"\r\n");
            }
        };
        fn shown(value: Option<impl ToString>) -> Vec<u8> {
            value.map(|value| value.to_string().into_bytes()).unwrap_or_default()
        }
        field("Format", VERSION.as_bytes());
        field("Reason", record.reason.name().as_bytes());
        field("Status", &shown(record.status));
        field("Error", record.error.as_bytes());
        field("Group", self.group.as_bytes());
        field("Died", &shown(Some(record.died)));
        field("Attempts", &shown(Some(record.attempts)));
        field("Replays", &shown(Some(record.replays)));
        field("Stream", record.origin.stream.as_bytes());
        field("Consumer", record.origin.consumer.as_bytes());
        field("Sequence", &shown(Some(record.origin.sequence)));
        field("Published", &shown(record.origin.published));
        field("Subject", &self.subject);
        field("Size", &shown(Some(self.size)));
        field("Headers", self.headers.as_bytes());
        field("Parts", &shown(self.parts.as_ref()));
        field("Payload-Missing", &shown(record.missing.as_ref()));
        if let Some(first) = &record.first_cause {
            field("First-Reason", first.reason.name().as_bytes());
            field("First-Status", &shown(first.status));
            field("First-Error", first.error.as_bytes());
        }
        if let Some(Wait { due, refusals }) = record.wait {
            field("Due", &shown(Some(due)));
            field("Busy-Step", &shown(Some(refusals.step).filter(|count| *count > 0)));
            field("Lone-Refusals", &shown(Some(refusals.lone).filter(|count| *count > 0)));
        }
        field("Key", record.key.as_ref().map_or(&[], Key::as_bytes));
        field("Parked", &shown(record.parked.map(Parked::name)));
        field("Holds-Key", &shown(record.holds_key.then_some(true)));
        field("Reprocess", &shown(record.reprocess.then_some(true)));
        match record.kind {
            EntryKind::Dead => {}
            EntryKind::Edited => field("Lane", b"edited"),
            EntryKind::Requeued => field("Lane", b"rescued"),
        }
        lines
    }

    pub fn read(headers: &Headers) -> Result<Self, Unreadable> {
        let fields = Fields(
            headers.fields().filter_map(|(name, value)| Some((name.strip_prefix(b"Redrive-")?, value))).collect(),
        );
        match fields.text("Format") {
            None => return Err(Unreadable::Foreign),
            Some(version) if version != VERSION => return Err(Unreadable::Newer(text::clip(&version, 20).to_owned())),
            Some(_) => {}
        }
        let name = |field| fields.text(field).filter(|name| subject::is_name(name)).ok_or(Unreadable::Damaged(field));
        let first_status = fields.optional("First-Status")?;
        let refusals = RefusalCounts {
            step: fields.optional("Busy-Step")?.unwrap_or(0),
            lone: fields.optional("Lone-Refusals")?.unwrap_or(0),
        };
        let record = Record {
            origin: Origin {
                stream: name("Stream")?.into(),
                consumer: name("Consumer")?.into(),
                sequence: fields.required("Sequence")?,
                published: fields.optional("Published")?,
            },
            died: fields.required("Died")?,
            reason: fields.required("Reason")?,
            status: fields.optional("Status")?,
            error: fields.text("Error").unwrap_or_default().into_owned(),
            attempts: fields.required("Attempts")?,
            replays: fields.required("Replays")?,
            missing: match fields.text("Payload-Missing") {
                // An empty reason would not be stored again, and the copy would pass for an empty message.
                Some(why) if why.is_empty() => return Err(Unreadable::Damaged("Payload-Missing")),
                why => why.map(Cow::into_owned),
            },
            kind: match fields.text("Lane").as_deref() {
                None => EntryKind::Dead,
                Some("edited") => EntryKind::Edited,
                Some("rescued") => EntryKind::Requeued,
                Some(_) => return Err(Unreadable::Damaged("Lane")),
            },
            first_cause: fields.optional("First-Reason")?.map(|reason| Cause {
                reason,
                status: first_status,
                error: fields.text("First-Error").unwrap_or_default().into_owned(),
            }),
            wait: fields.optional("Due")?.map(|due| Wait { due, refusals }),
            key: fields.bytes("Key").and_then(|key| Key::new(&key)),
            parked: match fields.text("Parked") {
                None => None,
                Some(name) => {
                    let place = [Parked::Head, Parked::Queue].into_iter().find(|place| place.name() == name);
                    Some(place.ok_or(Unreadable::Damaged("Parked"))?)
                }
            },
            holds_key: fields.optional("Holds-Key")?.unwrap_or(false),
            reprocess: fields.optional("Reprocess")?.unwrap_or(false),
        };
        let bytes = |field| fields.bytes(field).map(|value| Bytes::from(value.into_owned())).unwrap_or_default();
        let group = match fields.required("Group")? {
            _ if is_decomposed(&record.error) => record.group(),
            stored => stored,
        };
        Ok(Self {
            record,
            group,
            subject: bytes("Subject"),
            size: fields
                .optional("Size")?
                .filter(|size| *size <= LARGEST_MESSAGE)
                .ok_or(Unreadable::Damaged("Size"))?,
            headers: Headers::from_block(bytes("Headers")),
            parts: fields.optional("Parts")?,
        })
    }
}

/// The whole header block of a write that the server accepts only if `last` is its subject's newest message.
pub fn block(fields: &[u8], last: u64, once: Option<&str>) -> Headers {
    block_expecting(&format!("Nats-Expected-Last-Subject-Sequence: {last}\r\n"), fields, once)
}

/// The whole header block of a write that goes after whatever its subject holds.
pub fn appended_block(fields: &[u8], once: Option<&str>) -> Headers {
    block_expecting("", fields, once)
}

fn block_expecting(expected: &str, fields: &[u8], once: Option<&str>) -> Headers {
    let once = once.map(|id| format!("Nats-Msg-Id: {id}\r\n")).unwrap_or_default();
    Headers::from_block([b"NATS/1.0\r\n", expected.as_bytes(), once.as_bytes(), fields, b"\r\n"].concat().into())
}

/// Whether the server took this only because its subject was empty. It ignores a header that is spelled
/// otherwise, and a second one can point the check at another subject.
pub fn was_first(headers: &Headers) -> bool {
    let block = headers.as_bytes();
    block.starts_with(b"NATS/1.0\r\nNats-Expected-Last-Subject-Sequence: 0\r\n")
        && memchr::memmem::find_iter(block, b"Nats-Expected-").count() == 1
}

struct Fields<'a>(Vec<(&'a [u8], &'a [u8])>);

impl<'a> Fields<'a> {
    fn bytes(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        let (_, value) = self.0.iter().find(|(found, _)| *found == name.as_bytes())?;
        Some(if memchr::memchr(b'%', value).is_some() { percent_decode(value).into() } else { Cow::Borrowed(value) })
    }

    fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        Some(match self.bytes(name)? {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        })
    }

    fn optional<T: FromStr>(&self, name: &'static str) -> Result<Option<T>, Unreadable> {
        self.text(name).map(|text| text.parse().map_err(|_| Unreadable::Damaged(name))).transpose()
    }

    fn required<T: FromStr>(&self, name: &'static str) -> Result<T, Unreadable> {
        self.optional(name)?.ok_or(Unreadable::Damaged(name))
    }
}

/// Percent-encodes all but printable ASCII, and whatever a server or a client would act on or trim.
fn escape(value: &[u8], out: &mut Vec<u8>) {
    if value.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_')) {
        return out.extend_from_slice(value);
    }
    for (index, &byte) in value.iter().enumerate() {
        let plain = match byte {
            b'%' => false,
            b' ' => index != 0 && index != value.len() - 1,
            b'-' => !value[..index].last_chunk::<4>().is_some_and(|word| word.eq_ignore_ascii_case(b"nats")),
            _ => byte.is_ascii_graphic(),
        };
        if plain { out.push(byte) } else { out.extend_from_slice(percent_encode_byte(byte).as_bytes()) }
    }
}

#[cfg(test)]
mod roundtrip;
