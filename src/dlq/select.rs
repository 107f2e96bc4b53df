//! Which entries a command is about.

use std::collections::BTreeSet;

use tracing::warn;

use crate::config::Scope;
use crate::message::{Time, subject};
use crate::nats::info::Retention;
use crate::nats::{BRIEFLY, Lookup, QueueScan, Scan, retry};
use crate::policy::Reason;
use crate::store::{Entry, EntryStore};

/// Entries that cannot be read are named one by one up to here, and then counted.
const MAX_REPORTED: u64 = 10;

/// To start a filtered scan, the server counts every match. A short listing first tries this many without a filter.
const UNFILTERED: u64 = 1000;

/// An entry is selected when it meets every condition that is set.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub entries: BTreeSet<u64>,
    pub scope: Scope,
    pub subject: Option<String>,
    pub reason: Option<Reason>,
    pub group: Option<String>,
    /// Text that the error holds, in any case.
    pub error: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub limit: Option<u64>,
    /// Only entries with a higher number, for paging.
    pub after: u64,
}

impl Selection {
    /// Whether it says more than a stream and a consumer, which may have come from the environment.
    pub fn is_narrowed(&self) -> bool {
        let Self { entries, scope: _, subject, reason, group, error, since, until, limit, after: _ } = self;
        !entries.is_empty()
            || [subject, group, error].iter().any(|text| text.is_some())
            || reason.is_some()
            || since.or(*until).is_some()
            || limit.is_some()
    }

    /// All but the subject, of which a head may hold only the start.
    fn takes(&self, entry: &Entry) -> bool {
        let record = &entry.head.record;
        entry.number > self.after
            && self.scope.includes(&record.origin.stream, &record.origin.consumer)
            && self.reason.is_none_or(|reason| reason == record.reason)
            && self.group.as_ref().is_none_or(|group| group.eq_ignore_ascii_case(&entry.head.group))
            && self.since.is_none_or(|since| record.died >= since)
            && self.until.is_none_or(|until| record.died < until)
            && self.error.as_ref().is_none_or(|text| record.error.to_lowercase().contains(&text.to_lowercase()))
    }
}

impl std::fmt::Display for Selection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let numbers = self.entries.iter().map(u64::to_string).collect::<Vec<_>>().join(" ");
        let conditions = [
            (!numbers.is_empty()).then(|| format!("entry {numbers}")),
            self.subject.as_ref().map(|subject| format!("subject {subject}")),
            self.reason.map(|reason| format!("reason {}", reason.name())),
            self.group.as_ref().map(|group| format!("group {group}")),
            self.error.as_ref().map(|text| format!("error containing {text:?}")),
            self.since.map(|time| format!("since {}", time.whole_seconds())),
            self.until.map(|time| format!("until {}", time.whole_seconds())),
            self.limit.map(|limit| format!("the oldest {limit}")),
        ];
        write!(f, "{}", self.scope)?;
        conditions.iter().flatten().try_for_each(|condition| write!(f, ", {condition}"))
    }
}

/// The selected entries, oldest first. Those stored after it was opened are not among them, unless it follows.
pub struct Entries {
    store: EntryStore,
    selection: Selection,
    source: Source,
    /// What follows when the source ends.
    rest: Option<Source>,
    taken: u64,
    unreadable: u64,
}

enum Source {
    Numbers(std::collections::btree_set::IntoIter<u64>),
    Scan(Box<Scan>),
    QueueScan(Box<QueueScan>),
}

impl Entries {
    pub async fn open(store: &EntryStore, selection: &Selection, follow: bool) -> anyhow::Result<Self> {
        let info = retry(BRIEFLY, || store.js.stream(&store.stream)).await?;
        let mut rest = None;
        let source = match info {
            None => Source::Numbers(BTreeSet::new().into_iter()),
            Some(_) if !selection.entries.is_empty() => Source::Numbers(selection.entries.clone().into_iter()),
            Some(info) if info.config.retention == Retention::WorkQueue => {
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
        Ok(Self { store: store.clone(), selection: selection.clone(), source, rest, taken: 0, unreadable: 0 })
    }

    pub async fn next(&mut self) -> anyhow::Result<Option<Entry>> {
        let store = &self.store;
        while self.selection.limit.is_none_or(|limit| self.taken < limit) {
            let stored = match &mut self.source {
                Source::Scan(scan) => scan.next().await?,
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
                Some(Ok(entry)) if self.selection.takes(&entry) => entry,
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
