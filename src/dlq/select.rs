//! Which entries a command is about.

use std::collections::BTreeSet;

use tracing::warn;

use super::{Entry, Shelf};
use crate::config::Scope;
use crate::jetstream::info::Retention;
use crate::jetstream::{Lookup, Scan, Walk, for_a_while};
use crate::message::{Time, subject};
use crate::policy::Reason;

/// Entries that cannot be read are named one by one up to here, and then counted.
const MOST_REPORTED: u64 = 10;

/// To start a filtered scan, the server counts every match. A short listing first tries this many without a filter.
const GLANCE: u64 = 1000;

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
    shelf: Shelf,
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
    Walk(Box<Walk>),
}

impl Entries {
    pub async fn open(shelf: &Shelf, selection: &Selection, follow: bool) -> anyhow::Result<Self> {
        let info = for_a_while(|| shelf.js.stream(&shelf.stream)).await?;
        let mut rest = None;
        let source = match info {
            None => Source::Numbers(BTreeSet::new().into_iter()),
            Some(_) if !selection.entries.is_empty() => Source::Numbers(selection.entries.clone().into_iter()),
            Some(info) if info.config.retention == Retention::WorkQueue => {
                let filter = shelf.filter(&selection.scope);
                Source::Walk(Box::new(Walk::new(&shelf.js, &shelf.stream, filter, info.state.last_seq)))
            }
            Some(info) => {
                let filter = (selection.scope != Scope::default()).then(|| shelf.filter(&selection.scope));
                let last = (!follow).then_some(if info.state.messages == 0 { 0 } else { info.state.last_seq });
                let scan = |filter, first, last| {
                    Source::Scan(Box::new(Scan::new(&shelf.js, &shelf.stream, filter, first, last)))
                };
                let first = info.state.first_seq.max(selection.after.saturating_add(1));
                let glance = first.saturating_add(GLANCE);
                if filter.is_some() && selection.limit.is_some() && glance < info.state.last_seq {
                    rest = Some(scan(filter, glance + 1, last));
                    scan(None, first, Some(glance))
                } else {
                    scan(filter, first, last)
                }
            }
        };
        Ok(Self { shelf: shelf.clone(), selection: selection.clone(), source, rest, taken: 0, unreadable: 0 })
    }

    pub async fn next(&mut self) -> anyhow::Result<Option<Entry>> {
        let shelf = &self.shelf;
        while self.selection.limit.is_none_or(|limit| self.taken < limit) {
            let stored = match &mut self.source {
                Source::Scan(scan) => scan.next().await?,
                Source::Walk(walk) => walk.next().await?,
                Source::Numbers(numbers) => match numbers.next() {
                    Some(number) => {
                        match for_a_while(|| shelf.js.get(&shelf.stream, Lookup::Sequence(number))).await? {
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
            let mut entry = match shelf.read(&stored) {
                Some(Ok(entry)) if self.selection.takes(&entry) => entry,
                Some(Err(why)) => {
                    self.unreadable += 1;
                    if self.unreadable <= MOST_REPORTED {
                        warn!("message {} of {} is left alone: {why}", stored.sequence, shelf.stream);
                    }
                    continue;
                }
                _ => continue,
            };
            if !entry.head.subject_is_whole() {
                shelf.assemble(&mut entry.head, bytes::Bytes::new()).await?;
            }
            if self.selection.subject.as_ref().is_none_or(|pattern| subject::covers(pattern, &entry.head.subject)) {
                self.taken += 1;
                return Ok(Some(entry));
            }
        }
        if self.unreadable > MOST_REPORTED {
            warn!("in all, {} messages of {} could not be read", std::mem::take(&mut self.unreadable), shelf.stream);
        }
        Ok(None)
    }
}
