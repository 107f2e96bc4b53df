//! Reads the entries that a selection matches.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use tracing::warn;

use super::jq::{Jq, Mode, Output};
use super::search::BodyText;
use super::selection::Selection;
use crate::config::Scope;
use crate::message::subject;
use crate::nats::info::Retention;
use crate::nats::{BRIEFLY, Error, Lookup, QueueScan, Scan, retry};
use crate::store::{Entry, EntryKind, EntryStore};

/// Entries that cannot be read are named one by one up to here, and then counted.
const MAX_REPORTED: u64 = 10;

/// To start a filtered scan, the server counts every match. A short listing first tries this many without a filter.
const UNFILTERED: u64 = 1000;

/// Bodies go to `--where` in batches, which end with the one that reaches either bound.
const BATCH: usize = 512;
const BATCH_BYTES: usize = 2 << 20;

/// The selected entries, oldest first. Those stored after it was opened are not among them, unless it follows.
pub struct Entries {
    store: EntryStore,
    selection: Selection,
    source: Source,
    /// What follows when the source ends.
    rest: Option<Source>,
    /// A due retry passes through a replay queue, where it is neither a dead letter nor a replay.
    skips_retries: bool,
    follows: bool,
    contains: Option<BodyText>,
    condition: Option<Jq>,
    /// Of the last batch, those of which the condition is true.
    found: VecDeque<Entry>,
    taken: u64,
    unreadable: u64,
}

enum Source {
    Numbers(std::collections::btree_set::IntoIter<u64>),
    Scan(Box<Scan>),
    QueueScan(Box<QueueScan>),
}

pub fn is_retry_queue(store: &EntryStore) -> bool {
    store.stream == store.namespace().retry_stream()
}

impl Entries {
    pub async fn open(store: &EntryStore, selection: &Selection, follow: bool) -> anyhow::Result<Self> {
        let condition = match &selection.condition {
            Some(condition) => Some(Jq::start(Mode::Where, condition).await?),
            None => None,
        };
        let (scope, sequence) = match &selection.id {
            Some(id) => (&Scope::one(&id.stream, &id.consumer), Some(id.sequence)),
            None => (&selection.scope, selection.sequence),
        };
        let (filter, reads_bodies) = (store.filter_of_sequence(scope, sequence), selection.reads_bodies());
        let is_history = store.stream == store.namespace().history_stream();
        let info = retry(BRIEFLY, || store.js.stream(&store.stream)).await?;
        let (mut rest, of_retries) = (None, is_retry_queue(store));
        let source = match info {
            None => Source::Numbers(BTreeSet::new().into_iter()),
            Some(_) if !selection.entries.is_empty() => Source::Numbers(selection.entries.clone().into_iter()),
            Some(info) if of_retries || is_history || info.config.retention == Retention::WorkQueue => {
                let scan = QueueScan::new(&store.js, &store.stream, filter, info.state.last_seq);
                Source::QueueScan(Box::new(scan.starting_at(selection.after.saturating_add(1))))
            }
            Some(info) => {
                let filter = (*scope != Scope::default() || sequence.is_some() || reads_bodies).then_some(filter);
                let last = (!follow).then_some(if info.state.messages == 0 { 0 } else { info.state.last_seq });
                let scan = |filter, first, last| {
                    Source::Scan(Box::new(
                        Scan::new(&store.js, &store.stream, filter, first, last).with_bodies(reads_bodies),
                    ))
                };
                let first = info.state.first_seq.max(selection.after.saturating_add(1));
                let unfiltered_to = first.saturating_add(UNFILTERED);
                if filter.is_some() && selection.limit.is_some() && unfiltered_to < info.state.last_seq {
                    rest = Some(scan(filter, unfiltered_to + 1, last));
                    scan(None, first, Some(unfiltered_to))
                } else {
                    scan(filter, first, last)
                }
            }
        };
        Ok(Self {
            store: store.clone(),
            selection: selection.clone(),
            source,
            rest,
            skips_retries: !of_retries,
            follows: follow,
            contains: selection.contains.as_deref().map(BodyText::new),
            condition,
            found: VecDeque::new(),
            taken: 0,
            unreadable: 0,
        })
    }

    pub async fn next(&mut self) -> anyhow::Result<Option<Entry>> {
        let next = match self.condition {
            _ if self.selection.limit.is_some_and(|limit| self.taken >= limit) => None,
            Some(_) => self.next_where().await?,
            None => self.next_candidate().await?.map(|(entry, _)| entry),
        };
        self.taken += u64::from(next.is_some());
        if next.is_none() && self.unreadable > MAX_REPORTED {
            let unreadable = std::mem::take(&mut self.unreadable);
            warn!("in all, {unreadable} messages of {} could not be read", self.store.stream);
        }
        Ok(next)
    }

    async fn next_where(&mut self) -> anyhow::Result<Option<Entry>> {
        while self.found.is_empty() {
            let (mut entries, mut bodies, mut bytes) = (Vec::new(), Vec::new(), 0);
            while entries.len() < if self.follows { 1 } else { BATCH }
                && bytes < BATCH_BYTES
                && let Some((entry, body)) = self.next_candidate().await?
            {
                bytes += body.len() + entry.head.headers.as_bytes().len();
                entries.push(entry);
                bodies.push(body);
            }
            let Some(condition) = self.condition.as_mut().filter(|_| !entries.is_empty()) else { break };
            let outputs = condition.run(&bodies).await?;
            let mut counts = self.selection.scanned.counts();
            for (entry, output) in entries.into_iter().zip(outputs) {
                match output {
                    Output::Value(_) => self.found.push_back(entry),
                    Output::Nothing => {}
                    Output::NotJson => counts.not_json += 1,
                    Output::Failed(why) => {
                        counts.failed += 1;
                        counts.first_failure.get_or_insert_with(|| format!("entry {}: {why}", entry.number));
                    }
                }
            }
        }
        Ok(self.found.pop_front())
    }

    /// The next that meets every condition but `--where`. It has its body if one is about that.
    async fn next_candidate(&mut self) -> anyhow::Result<Option<(Entry, Bytes)>> {
        let store = &self.store;
        loop {
            let stored = match &mut self.source {
                Source::Scan(scan) => match scan.next().await {
                    Err(error @ Error::TooManyConsumers { .. }) => {
                        self.source = Source::QueueScan(Box::new(scan.without_consumer().ok_or(error)?));
                        continue;
                    }
                    stored => stored?,
                },
                Source::QueueScan(scan) => scan.next().await?,
                Source::Numbers(numbers) => match numbers.next() {
                    Some(number) => {
                        match retry(BRIEFLY, || store.js.get(&store.stream, Lookup::Sequence(number))).await? {
                            None => continue,
                            stored => stored,
                        }
                    }
                    None => None,
                },
            };
            let Some(stored) = stored else {
                let Some(rest) = self.rest.take() else { return Ok(None) };
                self.source = rest;
                continue;
            };
            let entry = store.read(&stored);
            self.selection.scanned.counts().entries += u64::from(entry.is_some());
            let mut entry = match entry {
                Some(Ok(entry)) if self.skips_retries && is_retry(&entry) => continue,
                Some(Ok(entry)) if self.selection.matches(&entry) => entry,
                Some(Err(why)) => {
                    self.unreadable += 1;
                    if self.unreadable <= MAX_REPORTED {
                        warn!("message {} of {} is left alone: {why}", stored.sequence, store.stream);
                    }
                    continue;
                }
                _ => continue,
            };
            let (mut body, reads_bodies) = (stored.message.body, self.selection.reads_bodies());
            if !entry.head.subject_is_whole() || (reads_bodies && entry.head.parts.is_some()) {
                body = store.assemble(&mut entry.head, body).await?.body;
            }
            if !self.selection.subject.as_ref().is_none_or(|pattern| subject::covers(pattern, &entry.head.subject)) {
                continue;
            }
            if reads_bodies && entry.head.record.missing.is_some() {
                self.selection.scanned.counts().payload_missing += 1;
            } else if self.contains.as_ref().is_none_or(|text| text.is_in(&body)) {
                return Ok(Some((entry, body)));
            }
        }
    }
}

fn is_retry(entry: &Entry) -> bool {
    entry.head.record.kind == EntryKind::Requeued && entry.head.record.wait.is_some()
}
