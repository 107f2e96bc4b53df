//! Dead letters, counted by consumer and failure group.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::entries::Entries;
use super::selection::Selection;
use crate::message::Time;
use crate::policy::Reason;
use crate::store::{Dlq, Entry, ReplayStream};

/// Errors that defeat the grouping must not fill the memory. Groups past this are counted as one.
const MAX_GROUPS: usize = 10_000;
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
    let mut counts = GroupCounts::default();
    let mut entries = Entries::open(dlq, selection, false).await?;
    while let Some(entry) = entries.next().await? {
        seen(&entry);
        let group = counts.group_of(&entry);
        group.count += 1;
        group.example.get_or_insert(entry.number);
    }
    // An entry's number does not go with it into the replay queue.
    if selection.entries.is_empty() {
        let mut entries = Entries::open(replays, selection, false).await?;
        while let Some(entry) = entries.next().await? {
            counts.group_of(&entry).queued += 1;
        }
    }
    let mut groups: Vec<Group> = counts.0.into_values().collect();
    groups.sort_by_key(|group| (std::cmp::Reverse(group.count + group.queued), group.first_seen));
    Ok(groups)
}

impl GroupCounts {
    fn group_of(&mut self, entry: &Entry) -> &mut Group {
        let record = &entry.head.record;
        let mut key = (record.origin.stream.clone(), record.origin.consumer.clone(), entry.head.group.clone());
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(&key) {
            key.2 = OTHER.into();
        }
        let group = self.0.entry(key).or_insert_with_key(|(stream, consumer, name)| Group {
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
        });
        group.first_seen = group.first_seen.min(record.died);
        group.last_seen = group.last_seen.max(record.died);
        group
    }
}
