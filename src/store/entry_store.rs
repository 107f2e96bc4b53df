//! A stream of entries: finding, reading and deleting them. `write` adds them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;
use tracing::warn;

use super::capacity::{self, Capacity};
use super::delay_class::delay_class;
use super::format::{self, Unreadable};
use super::parts::Parts;
use super::{Contents, EntryKind, Head, Record, ensure_stream, key_subjects, neighbours, stream_config};
use crate::config::{self, Namespace, Scope, Storage};
use crate::message::{Message, Time};
use crate::nats::info::{StreamConfig, limit};
use crate::nats::{Error, JetStream, Lookup, Stored, code, found};

/// For this long, an entry's number is trusted without looking again.
const FRESH: Duration = Duration::from_millis(500);

/// All that sets one of redrive's streams of entries apart from another.
pub(super) struct StoreSpec {
    pub name: fn(&Namespace) -> String,
    /// Follows the namespace in its subjects.
    pub token: &'static str,
    pub description: &'static str,
    /// An entry of any other kind is damaged.
    pub kinds: &'static [EntryKind],
    pub subjects: Subjects,
    /// Whether to say so if its replicas can drift apart. One stream saying it is enough.
    pub warns_of_drift: bool,
    /// Sets its retention and its limits.
    pub configure: fn(&mut Value, &config::Streams),
}

/// What the entries on one subject have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subjects {
    /// Their [`Record::subject_end`], so each death is found, and is written once.
    ByDeath,
    /// Their consumer and their [`delay_class`], so they fall due in nearly the order written. Or, if they are
    /// parked, their consumer, their key and their place in its order.
    ByDelay,
}

impl StoreSpec {
    pub fn stream_config(&self, settings: &config::Streams) -> Value {
        let subjects = self.prefixes(&settings.namespace).map(|prefix| format!("{prefix}.>"));
        let mut config = stream_config(settings, &(self.name)(&settings.namespace), self.description, &subjects);
        (self.configure)(&mut config, settings);
        config
    }

    /// The subjects of heads, and of parts, start with these.
    fn prefixes(&self, namespace: &Namespace) -> [String; 2] {
        [namespace.subject(self.token), namespace.subject(format!("parts.{}", self.token))]
    }
}

#[derive(Clone)]
pub struct EntryStore {
    pub js: JetStream,
    pub stream: String,
    pub(super) settings: config::Streams,
    pub(super) spec: &'static StoreSpec,
    pub(super) heads: String,
    pub(super) parts: String,
    pub(super) capacity: Capacity,
    /// The warnings given. Each write that finds no stream, as in an election, looks at its settings again.
    pub(super) warned: Arc<Mutex<HashSet<String>>>,
}

/// A stored message, without its body.
#[derive(Clone, Debug)]
pub struct Entry {
    pub number: u64,
    pub stored: Time,
    pub read: Instant,
    pub head: Head,
}

impl Entry {
    /// Of two records of one death, that without the message gives way to that which has it.
    pub fn supersedes(&self, duplicate: &Record) -> bool {
        self.head.record.missing.is_none() || duplicate.missing.is_some()
    }

    pub(super) fn names(&self, token: &str) -> bool {
        self.head.parts.as_ref().is_some_and(|parts| parts.token == token)
    }
}

impl EntryStore {
    pub(super) fn new(js: &JetStream, settings: &config::Streams, spec: &'static StoreSpec) -> Self {
        let (stream, [heads, parts]) = ((spec.name)(&settings.namespace), spec.prefixes(&settings.namespace));
        let (capacity, warned) = (Capacity::default(), Arc::default());
        Self { js: js.clone(), stream, settings: settings.clone(), spec, heads, parts, capacity, warned }
    }

    pub fn namespace(&self) -> &Namespace {
        &self.settings.namespace
    }

    /// Creates the stream if it is missing, and warns of settings that would lose entries.
    pub async fn ensure(&self) -> anyhow::Result<()> {
        let wanted = self.spec.stream_config(&self.settings);
        let config = ensure_stream(&self.js, &self.settings, wanted, Contents::Entries).await?.config;
        for needed in [format!("{}.>", self.heads), format!("{}.>", self.parts)] {
            if !config.takes(needed.as_bytes()) {
                let subjects = std::slice::from_ref(&needed);
                let overlap = Box::pin(neighbours::overlap(&self.js, self.namespace(), &self.stream, subjects)).await;
                bail!(
                    "the stream {} exists but does not take {needed}; add that subject, or set REDRIVE_NAMESPACE{}",
                    self.stream,
                    overlap.map_or(String::new(), |overlap| format!(". Before it can be added: {overlap}"))
                );
            }
        }
        for warning in self.warnings(&config) {
            if self.warned.lock().insert(warning.clone()) {
                warn!("{warning}");
            }
        }
        Ok(())
    }

    fn warnings(&self, config: &StreamConfig) -> Vec<String> {
        let mut warnings = Vec::new();
        if config.storage == Storage::Memory.name() {
            warnings
                .push(format!("{} has memory storage, so its entries are lost when its servers restart", self.stream));
        }
        if self.spec.warns_of_drift && config.num_replicas > 1 && !self.js.capabilities().consistent_replicas {
            warnings.push(format!(
                "on NATS 2.9, the replicas of {} can drift apart when servers restart, and lose entries; upgrade the cluster",
                self.stream
            ));
        }
        let largest = self.js.client.max_payload() as u64;
        if config.discard == "new" && limit(config.max_bytes).is_some_and(|max| capacity::usable(max) < largest) {
            warnings.push(format!(
                "{0} is too small for a message of the server's max_payload, {1}; raise its limit: nats stream edit {0} --max-bytes",
                self.stream,
                bytesize::ByteSize(largest)
            ));
        }
        if config.discard == "old" && limit(config.max_msgs).or(limit(config.max_bytes)).is_some() {
            warnings.push(format!(
                "when {0} is full it will drop old entries; to keep them: nats stream edit {0} --discard new",
                self.stream
            ));
        }
        warnings
    }

    pub fn subject(&self, record: &Record) -> String {
        match self.spec.subjects {
            Subjects::ByDeath => format!("{}.{}", self.heads, record.subject_end()),
            Subjects::ByDelay => {
                let (origin, delay) = (&record.origin, record.wait.map(|wait| wait.due.since(record.died)));
                let end = match record.parked.zip(record.key.as_ref()) {
                    Some((place, key)) => format!("{}.{}", place.name(), key_subjects::tokens(key.id())),
                    None => delay_class(delay.unwrap_or_default()).to_string(),
                };
                format!("{}.{}.{}.{end}", self.heads, origin.stream, origin.consumer)
            }
        }
    }

    pub fn filter(&self, scope: &Scope) -> String {
        format!("{}.{}.>", self.heads, scope.tokens())
    }

    /// As [`Self::filter`], and narrowed to one message where the subjects allow that.
    pub fn filter_of_sequence(&self, scope: &Scope, sequence: Option<u64>) -> String {
        match sequence.filter(|_| self.spec.subjects == Subjects::ByDeath) {
            Some(sequence) => format!("{}.{}.{sequence}.*", self.heads, scope.tokens()),
            None => self.filter(scope),
        }
    }

    /// `None` for a part.
    pub fn read(&self, stored: &Stored) -> Option<Result<Entry, Unreadable>> {
        if stored.message.subject.starts_with(self.parts.as_bytes()) {
            return None;
        }
        Some(Head::read(&stored.message.headers).and_then(|head| {
            // A head that claims another's subject could have that one replayed or deleted in its place.
            if stored.message.subject != self.subject(&head.record) {
                return Err(Unreadable::Foreign);
            }
            if !self.spec.kinds.contains(&head.record.kind) {
                return Err(Unreadable::Damaged("Lane"));
            }
            head.check(&stored.message)?;
            Ok(Entry { number: stored.sequence, stored: stored.time, read: Instant::now(), head })
        }))
    }

    /// The newest sequence on a subject, and its entries.
    pub(super) async fn under(&self, subject: &str) -> Result<(u64, Vec<Entry>), Error> {
        let Some(newest) = self.js.get(&self.stream, Lookup::Last(subject)).await? else { return Ok((0, Vec::new())) };
        // What a write expected is stored with it, so the subject's entries form a chain.
        let entries = match format::was_first(&newest.message.headers) {
            true => self.read(&newest).and_then(Result::ok).into_iter().collect(),
            false => self.all_under(subject).await?,
        };
        Ok((newest.sequence, entries))
    }

    /// Slower, but also right on 2.9, which can lose track of a subject's last message when one is deleted.
    pub(super) async fn all_under(&self, subject: &str) -> Result<Vec<Entry>, Error> {
        let (mut entries, mut from) = (Vec::new(), 1);
        while let Some(stored) = self.js.get(&self.stream, Lookup::Next(subject, from)).await? {
            entries.extend(self.read(&stored).and_then(Result::ok));
            from = stored.sequence + 1;
        }
        Ok(entries)
    }

    /// The entries of one message of a consumer, however often it has been replayed.
    pub async fn of_sequence(&self, scope: &Scope, sequence: u64) -> Result<Vec<Entry>, Error> {
        let entries = self.all_under(&self.filter_of_sequence(scope, Some(sequence))).await;
        Ok(found(entries, &[code::STREAM_NOT_FOUND])?.unwrap_or_default())
    }

    /// The entry of this death, if it is here.
    pub async fn find(&self, record: &Record) -> Result<Option<Entry>, Error> {
        Ok(self.find_all(record).await?.into_iter().next())
    }

    /// There are two only while a replay is being cancelled or an entry replaced, or if that was cut short.
    pub async fn find_all(&self, record: &Record) -> Result<Vec<Entry>, Error> {
        let under = found(self.under(&self.subject(record)).await, &[code::STREAM_NOT_FOUND])?;
        Ok(under.unwrap_or_default().1.into_iter().filter(|entry| record.is_same_death(&entry.head.record)).collect())
    }

    /// What is stored under a number. The `size` of its message, where a listing has told it, saves calls across a leaf node.
    pub async fn get(&self, number: u64, size: Option<usize>) -> Result<Option<Stored>, Error> {
        match size.is_some_and(|size| size + format::LARGEST_HEAD <= self.js.largest_small()) {
            true => self.js.get_small(&self.stream, Lookup::Sequence(number)).await,
            false => self.js.get(&self.stream, Lookup::Sequence(number)).await,
        }
    }

    /// The entry with this number and its message, or `None` if it is gone.
    pub async fn load(&self, number: u64, size: Option<usize>) -> anyhow::Result<Option<(Entry, Message)>> {
        let stored = found(self.get(number, size).await, &[code::STREAM_NOT_FOUND])?;
        let Some(stored) = stored.flatten() else { return Ok(None) };
        let Some(entry) = self.read(&stored) else { return Ok(None) };
        let mut entry = entry.with_context(|| format!("cannot read entry {number}"))?;
        let message = self.assemble(&mut entry.head, stored.message.body).await?;
        // Parts go after their head, so missing ones may only mean that it was just removed.
        if entry.head.record.missing.is_some() && self.get(number, size).await?.is_none() {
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
            let Some(part) = self.js.get_small(&self.stream, Lookup::Next(&subject, from)).await? else { break };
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
        if let Some(parts) = &entry.head.parts
            && !Box::pin(self.may_share_parts(entry, parts)).await
        {
            self.remove_parts(&entry.head).await;
        }
        Ok(removed)
    }

    /// Parts stay for as long as any head of their subject names them, or deleting a forged one would empty the real one.
    async fn may_share_parts(&self, entry: &Entry, parts: &Parts) -> bool {
        let shares = |other: &Entry| other.number != entry.number && other.names(&parts.token);
        self.spec.subjects == Subjects::ByDeath
            && self.all_under(&self.subject(&entry.head.record)).await.map_or(true, |others| others.iter().any(shares))
    }

    /// Deletes the parts of a head that is gone. What this misses is left to `orphan_parts`.
    pub async fn remove_parts(&self, head: &Head) {
        if let Some(parts) = &head.parts {
            let _ = self.delete_all(&format!("{}.{}.{}.*", self.parts, head.record.subject_end(), parts.token)).await;
        }
    }

    pub(super) async fn delete_all(&self, subjects: &str) -> Result<(), Error> {
        let mut from = 1;
        while let Some(part) = self.js.get_small(&self.stream, Lookup::Next(subjects, from)).await? {
            self.js.delete(&self.stream, part.sequence).await?;
            from = part.sequence + 1;
        }
        Ok(())
    }

    pub(super) fn part_subject(&self, record: &Record, parts: &Parts, index: usize) -> String {
        format!("{}.{}.{}.{index}", self.parts, record.subject_end(), parts.token)
    }
}
