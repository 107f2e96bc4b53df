//! A stream of stored messages: the DLQ, or the replay lanes.
//!
//! A death is written once because its subject is its key, and the write says
//! which message it expects to be that subject's last. `Nats-Msg-Id` could not
//! do it: that holds only for minutes, and some servers remember the id of a
//! write that they refused.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use bytes::Bytes;
use tracing::warn;

use super::format::{self, Unreadable};
use super::parts::{self, Parts};
use super::{Head, Kind, Record, ensure_stream, shelf_config};
use crate::config::{self, Scope};
use crate::jetstream::info::limit;
use crate::jetstream::{Error, JetStream, Lookup, Stored, code, found};
use crate::message::{Headers, Message, Time};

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
    fn names(&self, token: &str) -> bool {
        self.head.parts.as_ref().is_some_and(|parts| parts.token == token)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    Stored(u64),
    AlreadyThere(u64),
    /// The stream took this write a moment ago, and may or may not still have it.
    Repeated,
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
        Self { js: js.clone(), stream, settings: settings.clone(), heads, parts, is_dlq: token == "dlq" }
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
        let version = self.js.client.server().version;
        let is_limited = limit(config.max_msgs).or(limit(config.max_bytes)).is_some();
        if is_limited && config.num_replicas > 1 && (version.starts_with("2.9.") || version.starts_with("2.10.")) {
            warn!(
                "on server {version}, the replicas of {0} can drift apart and lose entries once it is full; lift its limit: nats stream edit {0} --max-bytes=-1 --max-msgs=-1",
                self.stream
            );
        }
        if config.discard == "old" && is_limited {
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

    /// Stores a message, unless its death is stored already. An error may leave it stored or not.
    pub async fn put(&self, record: &Record, message: &Message) -> anyhow::Result<Put> {
        self.put_unless(record, message, None, |stored| record.is_same_death(stored)).await
    }

    /// `same` picks an entry that makes this one needless. Writes with one `once` are taken once, for a while.
    pub async fn put_unless(
        &self,
        record: &Record,
        message: &Message,
        once: Option<&str>,
        same: impl Fn(&Record) -> bool,
    ) -> anyhow::Result<Put> {
        let (head, fields) = Head::lay_out(record, message, self.js.client.max_payload());
        let mut result = self.write(&head, &fields, message, once, &same).await;
        if let Err(Error::NoResponders(_)) = result {
            // The rare paths are boxed, which keeps every write's future small.
            Box::pin(self.ensure()).await?;
            result = Box::pin(self.write(&head, &fields, message, once, &same)).await;
        }
        // After a timeout the head may yet land, and then it needs its parts.
        if let Some(parts) = head.parts.filter(|_| !matches!(result, Err(Error::Timeout(_) | Error::Disconnected))) {
            let stored = matches!(result, Ok(Put::Stored(_)));
            let _ = Box::pin(self.tidy(&record.key(), |token| stored || token == parts.token)).await;
        }
        Ok(result?)
    }

    async fn write(
        &self,
        head: &Head,
        fields: &[u8],
        message: &Message,
        once: Option<&str>,
        same: &impl Fn(&Record) -> bool,
    ) -> Result<Put, Error> {
        let started = Instant::now();
        let subject = self.subject(&head.record);
        let mut body = &message.body[..];
        if let Some(parts) = &head.parts {
            body = &[];
            for (index, part) in parts.cut(message).enumerate() {
                self.publish(&self.part_subject(&head.record, parts, index), &Headers::default(), &part).await?;
            }
        }
        let (mut last, mut placeholder) = (0, None);
        while started.elapsed() < parts::WRITE_TIME {
            match self.publish(&subject, &format::block(fields, last, once), body).await {
                Err(error) if error.is(code::WRONG_LAST_SEQUENCE) || error.is(code::CONCURRENT_WRITE) => {}
                Ok(Put::Stored(number)) => {
                    if let Some(placeholder) = placeholder {
                        Box::pin(self.js.delete(&self.stream, placeholder)).await?;
                    }
                    return Ok(Put::Stored(number));
                }
                other => return other,
            }
            let (newest, entries) = Box::pin(self.under(&subject)).await?;
            let mut twins = entries.iter().filter(|entry| same(&entry.head.record));
            // An entry without the message gives way to one that has it.
            match twins.clone().find(|entry| entry.head.record.missing.is_none() || head.record.missing.is_some()) {
                Some(entry) => return Ok(Put::AlreadyThere(entry.number)),
                None => placeholder = twins.next().map(|entry| entry.number),
            }
            if std::mem::replace(&mut last, newest) == newest {
                // Another writer's entry is on its way through the cluster.
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        Err(Error::Timeout(subject))
    }

    async fn publish(&self, subject: &str, headers: &Headers, body: &[u8]) -> Result<Put, Error> {
        match self.js.publish(subject.as_bytes(), headers, body).await? {
            receipt if receipt.stream != self.stream => {
                Err(Error::Unexpected(format!("{subject} went to the stream {}, not {}", receipt.stream, self.stream)))
            }
            receipt
                if self.js.domain.as_deref().is_some_and(|own| own != receipt.domain && !receipt.domain.is_empty()) =>
            {
                let domain = receipt.domain;
                Err(Error::Unexpected(format!(
                    "{subject} went to the domain {domain}; give each domain its own REDRIVE_NAMESPACE"
                )))
            }
            receipt if receipt.duplicate => Ok(Put::Repeated),
            receipt => Ok(Put::Stored(receipt.seq)),
        }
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
        let under = found(self.under(&self.subject(record)).await, &[code::STREAM_NOT_FOUND])?;
        Ok(under.unwrap_or_default().1.into_iter().find(|entry| record.is_same_death(&entry.head.record)))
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
        // In a stream that was re-created since, the number is another entry's.
        if entry.read.elapsed() > FRESH {
            let now =
                found(self.js.get(&self.stream, Lookup::Sequence(entry.number)).await, &[code::STREAM_NOT_FOUND])?;
            if now.flatten().is_none_or(|now| now.time != entry.stored) {
                return Ok(false);
            }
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

    /// Deletes the parts of a head that is gone. What this misses is left to [`Self::collect_litter`].
    pub async fn remove_parts(&self, head: &Head) {
        if let Some(parts) = &head.parts {
            let _ = self.delete_all(&format!("{}.{}.{}.*", self.parts, head.record.key(), parts.token)).await;
        }
    }

    /// Deletes the parts of writes that were cut short long ago.
    pub async fn collect_litter(&self) -> Result<(), Error> {
        let now = Time::now();
        let subjects = self.js.subjects(&self.stream, &format!("{}.*.*.*.*.*.*", self.parts)).await?;
        let keys: std::collections::BTreeSet<&str> =
            subjects.keys().filter_map(|subject| Some(self.split_part(subject)?.0)).collect();
        for key in keys {
            self.tidy(key, |token| parts::is_abandoned(token, now)).await?;
        }
        Ok(())
    }

    /// Deletes those of a key's parts that no head names, if their write is `over`.
    async fn tidy(&self, key: &str, over: impl Fn(&str) -> bool) -> Result<(), Error> {
        let subjects = self.js.subjects(&self.stream, &format!("{}.{key}.*.*", self.parts)).await?;
        let head = format!("{}.{key}", self.heads);
        let (newest, entries) = self.under(&head).await?;
        // A head in a newer format may name its parts in ways that this version cannot see.
        if newest != 0 && !entries.iter().any(|entry| entry.number == newest) {
            return Ok(());
        }
        let entries = if newest == 0 { self.all_under(&head).await? } else { entries };
        let named = |token: &str| entries.iter().any(|entry| entry.names(token));
        for subject in subjects.keys() {
            if self.split_part(subject).is_some_and(|(_, token)| over(token) && !named(token)) {
                self.delete_all(subject).await?;
            }
        }
        Ok(())
    }

    async fn delete_all(&self, subjects: &str) -> Result<(), Error> {
        let mut from = 1;
        while let Some(part) = self.js.get(&self.stream, Lookup::Next(subjects, from)).await? {
            self.js.delete(&self.stream, part.sequence).await?;
            from = part.sequence + 1;
        }
        Ok(())
    }

    fn part_subject(&self, record: &Record, parts: &Parts, index: usize) -> String {
        format!("{}.{}.{}.{index}", self.parts, record.key(), parts.token)
    }

    /// The key and the token in a part's subject.
    fn split_part<'a>(&self, subject: &'a str) -> Option<(&'a str, &'a str)> {
        let rest = subject.strip_prefix(&self.parts)?.strip_prefix('.')?;
        crate::message::subject::is_literal(rest).then_some(rest)?.rsplit_once('.')?.0.rsplit_once('.')
    }
}
