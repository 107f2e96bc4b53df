//! The entries that a command will change, fixed before it changes any.

use std::collections::{BTreeSet, HashMap};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::entries::Entries;
use super::selection::Selection;
use crate::config::Scope;
use crate::message::{Message, Time};
use crate::nats::{BRIEFLY, retry};
use crate::store::{Entry, EntryStore};

/// Messages that are read at once are kept within this. Reading one takes about four times its size.
const MAX_BYTES_AT_ONCE: usize = 6 << 20;
const MAX_AT_ONCE: usize = 256;

/// An entry, in few enough bytes to hold a million.
#[derive(Clone, Copy)]
pub struct PlannedEntry {
    pub number: u64,
    /// Numbers start again if the stream is re-created.
    pub stored: Time,
    /// Its index in [`Plan::consumers`].
    pub consumer: u32,
    pub size: u32,
}

#[derive(Default)]
pub struct Plan {
    pub entries: Vec<PlannedEntry>,
    /// Each consumer, with how many of the entries are its own.
    pub consumers: Vec<(Scope, u64)>,
}

/// Why [`Plan::apply`] left entries out, if it did.
pub struct Ending {
    pub stopped: bool,
    pub error: Option<anyhow::Error>,
}

/// How far [`Plan::remove`] came.
pub struct Removal {
    pub deleted: u64,
    /// It was told to stop.
    pub stopped: bool,
    pub error: Option<anyhow::Error>,
}

impl Plan {
    /// `take` sees each selected entry, and may leave it out.
    pub async fn make(
        store: &EntryStore,
        selection: &Selection,
        mut take: impl FnMut(&Entry) -> bool,
    ) -> anyhow::Result<Self> {
        let mut selected = Entries::open(store, selection, false).await?;
        let (mut plan, mut indexes) = (Self::default(), HashMap::new());
        while let Some(entry) = selected.next().await? {
            if !take(&entry) {
                continue;
            }
            let origin = entry.head.record.origin;
            let consumer = *indexes.entry((origin.stream, origin.consumer)).or_insert_with_key(|(stream, consumer)| {
                plan.consumers.push((Scope::one(stream, consumer), 0));
                plan.consumers.len() - 1
            });
            plan.consumers[consumer].1 += 1;
            let size = u32::try_from(entry.head.size + entry.head.headers.as_bytes().len()).unwrap_or(u32::MAX);
            plan.entries.push(PlannedEntry {
                number: entry.number,
                stored: entry.stored,
                consumer: consumer as u32,
                size,
            });
        }
        Ok(plan)
    }

    pub fn len(&self) -> u64 {
        self.entries.len() as u64
    }

    /// The entry numbers that `selection` names, and that are not in the plan.
    pub fn not_found(&self, selection: &Selection) -> BTreeSet<u64> {
        let mut numbers = selection.entries.clone();
        for planned in &self.entries {
            numbers.remove(&planned.number);
        }
        numbers
    }

    /// How many of its messages may be in memory at once.
    pub fn at_once(&self) -> usize {
        let largest = self.entries.iter().map(|planned| planned.size as usize).max().unwrap_or(0);
        (MAX_BYTES_AT_ONCE / largest.max(1)).clamp(1, MAX_AT_ONCE)
    }

    /// Deletes the entries that are still there. `progress` is told how many so far. After `stop`, no more are begun.
    pub async fn remove(&self, store: &EntryStore, stop: impl Future, mut progress: impl FnMut(u64)) -> Removal {
        let mut deleted = 0;
        let count = |removed| {
            if removed {
                deleted += 1;
                progress(deleted);
            }
        };
        let remove = |planned: PlannedEntry| retry(BRIEFLY, move || planned.remove(store));
        let Ending { stopped, error } = self.apply(stop, remove, count).await;
        Removal { deleted, stopped, error }
    }

    /// Changes many entries at once, and tells `done` of each. After `stop` or an error, no more are begun.
    pub async fn apply<T, F: Future<Output = anyhow::Result<T>>>(
        &self,
        stop: impl Future,
        change: impl Fn(PlannedEntry) -> F,
        mut done: impl FnMut(T),
    ) -> Ending {
        let (mut stop, mut ending) = (std::pin::pin!(stop), Ending { stopped: false, error: None });
        let (mut waiting, mut changing, at_once) = (self.entries.iter(), FuturesUnordered::new(), self.at_once());
        loop {
            if !ending.stopped && ending.error.is_none() {
                let room = at_once - changing.len();
                changing.extend(waiting.by_ref().take(room).map(|planned| change(*planned)));
            }
            tokio::select! {
                biased;
                _ = &mut stop, if !ending.stopped && waiting.len() > 0 => ending.stopped = true,
                result = changing.next() => match result {
                    Some(Ok(result)) => done(result),
                    Some(Err(error)) => drop(ending.error.get_or_insert(error)),
                    None => return ending,
                },
            }
        }
    }
}

impl PlannedEntry {
    /// `None` if it is gone.
    pub async fn load(self, store: &EntryStore) -> anyhow::Result<Option<(Entry, Message)>> {
        Ok(retry(BRIEFLY, || store.load(self.number, Some(self.size as usize)))
            .await?
            .filter(|(entry, _)| entry.stored == self.stored))
    }

    async fn remove(self, store: &EntryStore) -> anyhow::Result<bool> {
        let stored = store.get(self.number, Some(self.size as usize)).await?;
        match stored.filter(|stored| stored.time == self.stored).and_then(|stored| store.read(&stored)) {
            Some(entry) => Ok(store.remove(&entry?).await?),
            None => Ok(false),
        }
    }
}
