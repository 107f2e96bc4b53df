//! Dead letters, counted by consumer and failure group.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::entries::Entries;
use super::selection::Selection;
use crate::message::{Key, Time};
use crate::policy::Reason;
use crate::store::{Dlq, Entry, ReplayStream};

/// Errors that defeat the grouping must not fill the memory. Groups past this are counted as one.
const MAX_GROUPS: usize = 10_000;
/// So many keys are counted in all, the first that are met, and so many are named for a group.
const MAX_KEYS: usize = 100_000;
const NAMED_KEYS: usize = 5;
const OTHER: &str = "other";

#[derive(Debug, Serialize)]
pub struct Group {
    pub stream: String,
    pub consumer: String,
    pub group: String,
    pub reason: Reason,
    pub status: Option<u16>,
    pub label: String,
    /// In the DLQ, and waiting in the replay queue.
    pub count: u64,
    pub queued: u64,
    pub first_seen: Time,
    pub last_seen: Time,
    /// The oldest entry in the DLQ.
    pub example: Option<u64>,
    /// The commonest keys of its entries in the DLQ.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<KeyCount>,
    #[serde(skip)]
    key_counts: FxHashMap<Key, u64>,
}

#[derive(Debug, Serialize)]
pub struct KeyCount {
    pub key: String,
    pub count: u64,
}

#[derive(Default)]
struct GroupCounts(FxHashMap<(Arc<str>, Arc<str>, String), Group>);

/// The largest group comes first. `seen` is shown each entry of the DLQ.
pub async fn count(
    dlq: &Dlq,
    replays: &ReplayStream,
    selection: &Selection,
    mut seen: impl FnMut(&Entry),
) -> anyhow::Result<Vec<Group>> {
    let (mut counts, mut keys) = (GroupCounts::default(), 0);
    let mut entries = Entries::open(dlq, selection, false).await?;
    while let Some(entry) = entries.next().await? {
        seen(&entry);
        let group = counts.group_of(&entry);
        group.count += 1;
        group.example.get_or_insert(entry.number);
        if let Some(key) = entry.head.record.key.filter(|key| keys < MAX_KEYS || group.key_counts.contains_key(key)) {
            let count = group.key_counts.entry(key).or_default();
            (*count, keys) = (*count + 1, keys + usize::from(*count == 0));
        }
    }
    // An entry's number does not go with it into the replay queue.
    if selection.entries.is_empty() {
        let mut entries = Entries::open(replays, selection, false).await?;
        while let Some(entry) = entries.next().await? {
            counts.group_of(&entry).queued += 1;
        }
    }
    let mut groups: Vec<Group> = counts.0.into_values().collect();
    for group in &mut groups {
        let mut keys = Vec::from_iter(group.key_counts.drain().map(|(key, count)| (std::cmp::Reverse(count), key)));
        keys.sort();
        group.keys = keys
            .iter()
            .take(NAMED_KEYS)
            .map(|(count, key)| KeyCount { key: key.to_string(), count: count.0 })
            .collect();
    }
    groups.sort_by_key(|group| (std::cmp::Reverse(group.count + group.queued), group.first_seen));
    Ok(groups)
}

impl GroupCounts {
    fn group_of(&mut self, entry: &Entry) -> &mut Group {
        let record = &entry.head.record;
        let mut id = (record.origin.stream.clone(), record.origin.consumer.clone(), entry.head.group.clone());
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(&id) {
            id.2 = OTHER.into();
        }
        let group = self.0.entry(id).or_insert_with_key(|(stream, consumer, name)| Group {
            stream: stream.to_string(),
            consumer: consumer.to_string(),
            group: name.clone(),
            reason: record.reason,
            status: record.status,
            label: if name == OTHER { "(too many groups to list)".into() } else { record.label() },
            count: 0,
            queued: 0,
            first_seen: record.died,
            last_seen: record.died,
            example: None,
            keys: Vec::new(),
            key_counts: FxHashMap::default(),
        });
        group.first_seen = group.first_seen.min(record.died);
        group.last_seen = group.last_seen.max(record.died);
        group
    }
}
