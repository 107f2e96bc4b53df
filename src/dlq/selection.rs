//! Which entries a command is about.

use std::collections::BTreeSet;

use crate::config::Scope;
use crate::message::Time;
use crate::policy::Reason;
use crate::store::Entry;

/// An entry is selected when it meets every condition that is set.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub entries: BTreeSet<u64>,
    pub scope: Scope,
    pub subject: Option<String>,
    pub key: Option<String>,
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
        let Self { entries, scope: _, subject, key, reason, group, error, since, until, limit, after: _ } = self;
        !entries.is_empty()
            || [subject, key, group, error].iter().any(|text| text.is_some())
            || reason.is_some()
            || since.or(*until).is_some()
            || limit.is_some()
    }

    /// All but the subject, of which a head may hold only the start.
    pub(super) fn matches(&self, entry: &Entry) -> bool {
        let record = &entry.head.record;
        entry.number > self.after
            && self.scope.includes(&record.origin.stream, &record.origin.consumer)
            && self.key.as_ref().is_none_or(|name| record.key.as_ref().is_some_and(|key| key.is_named(name)))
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
            self.key.as_ref().map(|key| format!("key {key:?}")),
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
