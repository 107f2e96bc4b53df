//! The entries that a command will change, fixed before it changes any.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use roaring::{MultiOps, RoaringTreemap};

use super::entries::Entries;
use super::selection::Selection;
use crate::config::Scope;
use crate::message::{Message, Time};
use crate::nats::{BRIEFLY, retry};
use crate::store::{Entry, EntryStore};

/// Messages that are read at once are kept within this. Reading one takes about four times its size.
const MAX_BYTES_AT_ONCE: usize = 6 << 20;
const MAX_AT_ONCE: usize = 256;
/// Of most messages, a plan knows only that they are no larger than this.
const SMALL: usize = 16 << 10;

#[derive(Clone, Copy)]
pub struct PlannedEntry {
    pub number: u64,
    /// Numbers start again if the stream is re-created, and all that it then holds is newer than this.
    pub stored_by: Time,
    max_size: usize,
}

/// It takes a few bits for each entry, so millions fit.
#[derive(Clone, Default)]
pub struct Plan {
    pub selection: Selection,
    numbers: BTreeMap<Scope, RoaringTreemap>,
    large: RoaringTreemap,
    largest: usize,
    newest: Time,
}

/// Why [`Plan::apply`] left entries out, if it did.
#[derive(Default)]
pub struct Ending {
    pub stopped: bool,
    pub error: Option<anyhow::Error>,
}

impl Plan {
    pub fn empty(selection: &Selection) -> Self {
        Self { selection: selection.clone(), ..Self::default() }
    }

    /// `take` sees each selected entry, and may leave it out.
    pub async fn make(
        store: &EntryStore,
        selection: &Selection,
        mut take: impl FnMut(&Entry) -> bool,
    ) -> anyhow::Result<Self> {
        let (mut selected, mut plan) = (Entries::open(store, selection, false).await?, Self::empty(selection));
        while let Some(entry) = selected.next().await? {
            if take(&entry) {
                plan.add_entry(&entry);
            }
        }
        Ok(plan)
    }

    pub fn add_entry(&mut self, Entry { number, stored, head, .. }: &Entry) {
        self.add(head.record.scope(), *number, *stored, head.size + head.headers.as_bytes().len());
    }

    pub fn add(&mut self, scope: Scope, number: u64, stored: Time, size: usize) {
        self.numbers.entry(scope).or_default().insert(number);
        if size > SMALL {
            self.large.insert(number);
        }
        (self.largest, self.newest) = (self.largest.max(size), self.newest.max(stored));
    }

    pub fn len(&self) -> u64 {
        self.numbers.values().map(RoaringTreemap::len).sum()
    }

    /// Each consumer, with how many of the entries are its own.
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = (&Scope, u64)> {
        self.numbers.iter().map(|(scope, numbers)| (scope, numbers.len()))
    }

    /// The entries of the consumers that `pick` takes.
    pub fn numbers(&self, pick: impl Fn(&Scope) -> bool) -> RoaringTreemap {
        self.numbers.iter().filter(|(scope, _)| pick(scope)).map(|(_, numbers)| numbers).union()
    }

    pub fn entry(&self, number: u64) -> PlannedEntry {
        let max_size = if self.large.contains(number) { self.largest } else { self.largest.min(SMALL) };
        PlannedEntry { number, stored_by: self.newest, max_size }
    }

    /// The entry numbers that its selection names, and that are not in the plan.
    pub fn not_found(&self) -> BTreeSet<u64> {
        let is_planned = |number: u64| self.numbers.values().any(|numbers| numbers.contains(number));
        self.selection.entries.iter().copied().filter(|number| !is_planned(*number)).collect()
    }

    /// How many of its messages may be in memory at once.
    pub fn at_once(&self) -> usize {
        (MAX_BYTES_AT_ONCE / self.largest.max(1)).clamp(1, MAX_AT_ONCE)
    }

    /// Changes many entries at once, and tells `done` of each. After `stop` or an error, no more are begun.
    pub async fn apply<T, F: Future<Output = anyhow::Result<T>>>(
        &self,
        stop: impl Future,
        change: impl Fn(PlannedEntry) -> F,
        mut done: impl FnMut(T),
    ) -> Ending {
        let (mut stop, mut ending, at_once) = (std::pin::pin!(stop), Ending::default(), self.at_once());
        let (mut waiting, mut changing) = (self.numbers(|_| true).into_iter().peekable(), FuturesUnordered::new());
        loop {
            if !ending.stopped && ending.error.is_none() {
                let room = at_once - changing.len();
                changing.extend(waiting.by_ref().take(room).map(|number| change(self.entry(number))));
            }
            let has_more = waiting.peek().is_some();
            tokio::select! {
                biased;
                _ = &mut stop, if !ending.stopped && has_more => ending.stopped = true,
                result = changing.next() => match result {
                    Some(Ok(result)) => done(result),
                    Some(Err(error)) => drop(ending.error.get_or_insert(error)),
                    None => return ending,
                },
            }
        }
    }
}

impl Ending {
    pub fn failed(error: anyhow::Error) -> Self {
        Self { stopped: false, error: Some(error) }
    }

    /// In words, or `None` if it reached its end.
    pub fn cause(&self) -> Option<String> {
        self.error.as_ref().map(|error| format!("{error:#}")).or(self.stopped.then(|| "interrupted".into()))
    }
}

impl PlannedEntry {
    /// `None` if it is gone.
    pub async fn load(self, store: &EntryStore) -> anyhow::Result<Option<(Entry, Message)>> {
        let loaded = retry(BRIEFLY, || store.load(self.number, Some(self.max_size))).await?;
        Ok(loaded.filter(|(entry, _)| entry.stored <= self.stored_by))
    }

    /// Tells whether it was there.
    pub async fn remove(self, store: &EntryStore) -> anyhow::Result<bool> {
        let stored = store.get(self.number, Some(self.max_size)).await?;
        match stored.filter(|stored| stored.time <= self.stored_by).and_then(|stored| store.read(&stored)) {
            Some(entry) => Ok(store.remove(&entry?).await?),
            None => Ok(false),
        }
    }
}
