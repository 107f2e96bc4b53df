//! A stream of stored messages: the DLQ, or the replay lanes.

mod litter;
mod put;
mod room;

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use bytes::Bytes;
use tracing::warn;

pub use self::put::Put;
use self::room::Room;
use super::format::{self, Unreadable};
use super::parts::Parts;
use super::{Head, Kind, Record, ensure_stream, shelf_config};
use crate::config::{self, Scope};
use crate::jetstream::info::limit;
use crate::jetstream::{Error, JetStream, Lookup, Stored, code, found};
use crate::message::{Message, Time};

/// For this long, an entry's number is trusted without looking again.
const FRESH: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Shelf {
    pub js: JetStream,
    pub stream: String,
    settings: config::Streams,
    /// The subjects of heads and of parts start with these.
    heads: String,
    parts: String,
    is_dlq: bool,
    room: Room,
}

/// A stored message, without its body.
#[derive(Clone, Debug)]
pub struct Entry {
    pub number: u64,
    pub stored: Time,
    pub(super) read: Instant,
    pub head: Head,
}

impl Entry {
    /// Of two records of one death, that without the message gives way to that which has it.
    pub(super) fn stands_for(&self, twin: &Record) -> bool {
        self.head.record.missing.is_none() || twin.missing.is_some()
    }

    fn names(&self, token: &str) -> bool {
        self.head.parts.as_ref().is_some_and(|parts| parts.token == token)
    }
}

impl Shelf {
    pub fn dlq(js: &JetStream, settings: &config::Streams) -> Self {
        Self::new(js, settings, settings.namespace.dlq_stream(), "dlq")
    }

    pub fn lanes(js: &JetStream, settings: &config::Streams) -> Self {
        Self::new(js, settings, settings.namespace.replay_stream(), "replay")
    }

    fn new(js: &JetStream, settings: &config::Streams, stream: String, token: &str) -> Self {
        let (heads, parts) = (settings.namespace.subject(token), settings.namespace.subject(format!("parts.{token}")));
        Self {
            js: js.clone(),
            stream,
            settings: settings.clone(),
            heads,
            parts,
            is_dlq: token == "dlq",
            room: Room::default(),
        }
    }

    pub fn namespace(&self) -> &config::Namespace {
        &self.settings.namespace
    }

    /// Creates the stream if it is missing.
    pub async fn ensure(&self) -> anyhow::Result<()> {
        let config = ensure_stream(&self.js, &self.settings, shelf_config(&self.settings, self.is_dlq)).await?.config;
        for needed in [format!("{}.>", self.heads), format!("{}.>", self.parts)] {
            if !config.subjects.iter().any(|subject| crate::message::subject::covers(subject, needed.as_bytes())) {
                bail!(
                    "the stream {} exists but does not take {needed}; add that subject, or set REDRIVE_NAMESPACE",
                    self.stream
                );
            }
        }
        if self.is_dlq && config.num_replicas > 1 && self.js.client.server().is_2_9() {
            warn!(
                "on NATS 2.9, the replicas of {} can drift apart when servers restart, and lose entries; upgrade the cluster",
                self.stream
            );
        }
        let largest = self.js.client.max_payload() as u64;
        if config.discard == "new" && limit(config.max_bytes).is_some_and(|most| room::mark(most) < largest) {
            warn!(
                "{0} is too small for a message of the server's max_payload, {1}; raise its limit: nats stream edit {0} --max-bytes",
                self.stream,
                bytesize::ByteSize(largest)
            );
        }
        if config.discard == "old" && limit(config.max_msgs).or(limit(config.max_bytes)).is_some() {
            warn!(
                "when {0} is full it will drop old entries; to keep them: nats stream edit {0} --discard new",
                self.stream
            );
        }
        Ok(())
    }

    pub fn subject(&self, record: &Record) -> String {
        format!("{}.{}", self.heads, record.key())
    }

    pub fn filter(&self, scope: &Scope) -> String {
        format!("{}.{}.>", self.heads, scope.tokens())
    }

    /// `None` for a part.
    pub fn read(&self, stored: &Stored) -> Option<Result<Entry, Unreadable>> {
        if stored.message.subject.starts_with(self.parts.as_bytes()) {
            return None;
        }
        Some(Head::read(&stored.message.headers).and_then(|head| {
            // A head that claims another's key could have that one replayed or deleted in its place.
            if stored.message.subject != self.subject(&head.record) {
                return Err(Unreadable::Foreign);
            }
            if self.is_dlq && head.record.kind != Kind::Dead {
                return Err(Unreadable::Damaged("Lane"));
            }
            head.check(&stored.message)?;
            Ok(Entry { number: stored.sequence, stored: stored.time, read: Instant::now(), head })
        }))
    }

    /// The newest sequence on a subject, and its entries.
    async fn under(&self, subject: &str) -> Result<(u64, Vec<Entry>), Error> {
        let Some(newest) = self.js.get(&self.stream, Lookup::Last(subject)).await? else { return Ok((0, Vec::new())) };
        // What a write expected is stored with it, so the subject's entries form a chain.
        let entries = match format::was_first(&newest.message.headers) {
            true => self.read(&newest).and_then(Result::ok).into_iter().collect(),
            false => self.all_under(subject).await?,
        };
        Ok((newest.sequence, entries))
    }

    /// Slower, but also right on 2.9, which can lose track of a subject's last message when one is deleted.
    async fn all_under(&self, subject: &str) -> Result<Vec<Entry>, Error> {
        let (mut entries, mut from) = (Vec::new(), 1);
        while let Some(stored) = self.js.get(&self.stream, Lookup::Next(subject, from)).await? {
            entries.extend(self.read(&stored).and_then(Result::ok));
            from = stored.sequence + 1;
        }
        Ok(entries)
    }

    /// The entry of this death, if it is here.
    pub async fn find(&self, record: &Record) -> Result<Option<Entry>, Error> {
        Ok(self.find_all(record).await?.into_iter().next())
    }

    /// There are two only while a replay is being cancelled, or if that was cut short.
    pub async fn find_all(&self, record: &Record) -> Result<Vec<Entry>, Error> {
        let under = found(self.under(&self.subject(record)).await, &[code::STREAM_NOT_FOUND])?;
        Ok(under.unwrap_or_default().1.into_iter().filter(|entry| record.is_same_death(&entry.head.record)).collect())
    }

    /// The entry with this number and its message, or `None` if it is gone.
    pub async fn load(&self, number: u64) -> anyhow::Result<Option<(Entry, Message)>> {
        let stored = found(self.js.get(&self.stream, Lookup::Sequence(number)).await, &[code::STREAM_NOT_FOUND])?;
        let Some(stored) = stored.flatten() else { return Ok(None) };
        let Some(entry) = self.read(&stored) else { return Ok(None) };
        let mut entry = entry.with_context(|| format!("cannot read entry {number}"))?;
        let message = self.assemble(&mut entry.head, stored.message.body).await?;
        // Parts go after their head, so missing ones may only mean that it was just removed.
        if entry.head.record.missing.is_some() && self.js.get(&self.stream, Lookup::Sequence(number)).await?.is_none() {
            return Ok(None);
        }
        Ok(Some((entry, message)))
    }

    /// The message of a head with this body. If its parts are gone, the head is marked so.
    pub async fn assemble(&self, head: &mut Head, body: Bytes) -> Result<Message, Error> {
        let bare = Message { subject: head.subject.clone(), headers: head.headers.clone(), body };
        let Some(parts) = &head.parts else { return Ok(bare) };
        let (mut whole, mut from) = (Vec::new(), 1);
        for index in 0..parts.count {
            // Nobody can guess the token, so the first message on the subject is the writer's own.
            let subject = self.part_subject(&head.record, parts, index);
            let Some(part) = self.js.get(&self.stream, Lookup::Next(&subject, from)).await? else { break };
            whole.extend_from_slice(&part.message.body);
            from = part.sequence + 1;
            if whole.len() > parts.subject + parts.headers + head.size {
                break;
            }
        }
        let message = parts.join(whole.into(), head.size);
        match &message {
            Some(message) => head.subject = message.subject.clone(),
            None => head.record.missing = Some(format!("some of its parts are no longer in {}", self.stream)),
        }
        Ok(message.unwrap_or(bare))
    }

    /// Deletes an entry, and tells whether it was there.
    pub async fn remove(&self, entry: &Entry) -> Result<bool, Error> {
        if entry.read.elapsed() > FRESH && !self.js.still_holds(&self.stream, entry.number, entry.stored).await? {
            return Ok(false);
        }
        let removed = self.js.delete(&self.stream, entry.number).await?;
        // Parts stay for as long as any head names them, or deleting a forged one would gut the real one.
        if let Some(parts) = &entry.head.parts
            && let Ok(others) = Box::pin(self.all_under(&self.subject(&entry.head.record))).await
            && !others.iter().any(|other| other.number != entry.number && other.names(&parts.token))
        {
            self.remove_parts(&entry.head).await;
        }
        Ok(removed)
    }

    fn part_subject(&self, record: &Record, parts: &Parts, index: usize) -> String {
        format!("{}.{}.{}.{index}", self.parts, record.key(), parts.token)
    }
}
