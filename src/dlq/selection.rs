//! Which entries a command is about.

use std::collections::BTreeSet;

use super::scanned::Scanned;
use super::search;
use crate::config::Scope;
use crate::message::{Origin, Time};
use crate::policy::Reason;
use crate::store::Entry;

/// An entry is selected when it meets every condition that is set.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub entries: BTreeSet<u64>,
    pub scope: Scope,
    pub id: Option<Origin>,
    /// In the message's own stream.
    pub sequence: Option<u64>,
    pub subject: Option<String>,
    pub key: Option<String>,
    pub reason: Option<Reason>,
    pub group: Option<String>,
    /// Text that the error holds, in any case.
    pub error: Option<String>,
    /// Text that the body holds.
    pub contains: Option<String>,
    /// A jq expression that is true of the body.
    pub condition: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub limit: Option<u64>,
    /// Only entries with a higher number, for paging.
    pub after: u64,
    pub scanned: Scanned,
}

impl Selection {
    /// Whether it says more than a stream and a consumer, which may have come from the environment.
    pub fn is_narrowed(&self) -> bool {
        self.conditions().next().is_some()
    }

    /// For the record of an erasure, which must not keep the name or the address that was searched for.
    pub fn without_texts(&self) -> Self {
        let mut selection = self.clone();
        let Self { subject, key, error, contains, condition, .. } = &mut selection;
        [subject, key, error, contains, condition].into_iter().flatten().for_each(|text| *text = "…".into());
        selection
    }

    pub(super) fn reads_bodies(&self) -> bool {
        self.contains.is_some() || self.condition.is_some()
    }

    /// All but the body, and the subject, of which a head may hold only the start.
    pub(super) fn matches(&self, entry: &Entry) -> bool {
        let record = &entry.head.record;
        entry.number > self.after
            && self.scope.includes(&record.origin.stream, &record.origin.consumer)
            && self.id.as_ref().is_none_or(|id| *id == record.origin)
            && self.sequence.is_none_or(|sequence| sequence == record.origin.sequence)
            && self.key.as_ref().is_none_or(|name| record.key.as_ref().is_some_and(|key| key.is_named(name)))
            && self.reason.is_none_or(|reason| reason == record.reason)
            && self.group.as_ref().is_none_or(|group| group.eq_ignore_ascii_case(&entry.head.group))
            && self.since.is_none_or(|since| record.died >= since)
            && self.until.is_none_or(|until| record.died < until)
            && self.error.as_ref().is_none_or(|text| search::error_holds(record, text))
    }

    fn conditions(&self) -> impl Iterator<Item = String> {
        let numbers = self.entries.iter().map(u64::to_string).collect::<Vec<_>>().join(" ");
        let conditions = [
            (!numbers.is_empty()).then(|| format!("entry {numbers}")),
            self.id.as_ref().map(|id| format!("id {}", id.id())),
            self.sequence.map(|sequence| format!("sequence {sequence}")),
            self.subject.as_ref().map(|subject| format!("subject {subject}")),
            self.key.as_ref().map(|key| format!("key {key:?}")),
            self.reason.map(|reason| format!("reason {}", reason.name())),
            self.group.as_ref().map(|group| format!("group {group}")),
            self.error.as_ref().map(|text| format!("error containing {text:?}")),
            self.contains.as_ref().map(|text| format!("body containing {text:?}")),
            self.condition.as_ref().map(|condition| format!("where {condition}")),
            self.since.map(|time| format!("since {}", time.whole_seconds())),
            self.until.map(|time| format!("until {}", time.whole_seconds())),
            self.limit.map(|limit| format!("the oldest {limit}")),
        ];
        conditions.into_iter().flatten()
    }
}

impl std::fmt::Display for Selection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.scope)?;
        self.conditions().try_for_each(|condition| write!(f, ", {condition}"))
    }
}
