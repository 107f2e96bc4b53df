//! Reads the entries that a selection matches.

use std::collections::BTreeSet;

use tracing::warn;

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

/// The selected entries, oldest first. Those stored after it was opened are not among them, unless it follows.
pub struct Entries {
    store: EntryStore,
    selection: Selection,
    source: Source,
    /// What follows when the source ends.
    rest: Option<Source>,
    /// A due retry passes through a replay queue, where it is neither a dead letter nor a replay.
    skips_retries: bool,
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
        let info = retry(BRIEFLY, || store.js.stream(&store.stream)).await?;
        let (mut rest, of_retries) = (None, is_retry_queue(store));
        let source = match info {
            None => Source::Numbers(BTreeSet::new().into_iter()),
            Some(_) if !selection.entries.is_empty() => Source::Numbers(selection.entries.clone().into_iter()),
            Some(info) if of_retries || info.config.retention == Retention::WorkQueue => {
                let filter = store.filter(&selection.scope);
                Source::QueueScan(Box::new(QueueScan::new(&store.js, &store.stream, filter, info.state.last_seq)))
            }
            Some(info) => {
                let filter = (selection.scope != Scope::default()).then(|| store.filter(&selection.scope));
                let last = (!follow).then_some(if info.state.messages == 0 { 0 } else { info.state.last_seq });
                let scan = |filter, first, last| {
                    Source::Scan(Box::new(Scan::new(&store.js, &store.stream, filter, first, last)))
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
        let (store, selection) = (store.clone(), selection.clone());
        Ok(Self { store, selection, source, rest, skips_retries: !of_retries, taken: 0, unreadable: 0 })
    }

    pub async fn next(&mut self) -> anyhow::Result<Option<Entry>> {
        let store = &self.store;
        while self.selection.limit.is_none_or(|limit| self.taken < limit) {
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
                let Some(rest) = self.rest.take() else { break };
                self.source = rest;
                continue;
            };
            let mut entry = match store.read(&stored) {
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
            if !entry.head.subject_is_whole() {
                store.assemble(&mut entry.head, bytes::Bytes::new()).await?;
            }
            if self.selection.subject.as_ref().is_none_or(|pattern| subject::covers(pattern, &entry.head.subject)) {
                self.taken += 1;
                return Ok(Some(entry));
            }
        }
        if self.unreadable > MAX_REPORTED {
            warn!("in all, {} messages of {} could not be read", std::mem::take(&mut self.unreadable), store.stream);
        }
        Ok(None)
    }
}

fn is_retry(entry: &Entry) -> bool {
    entry.head.record.kind == EntryKind::Requeued && entry.head.record.wait.is_some()
}
