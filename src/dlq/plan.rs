//! The entries that a command will change, fixed before it changes any.

use std::collections::HashMap;

use futures_util::{StreamExt, stream};

use super::{Entries, Entry, Selection, Shelf};
use crate::config::Scope;
use crate::jetstream::{Lookup, for_a_while};
use crate::message::{Message, Time};

/// Messages that are read at once are kept within this. Reading one takes about four times its size.
const MEMORY: usize = 6 << 20;
const MOST_AT_ONCE: usize = 256;

/// An entry, in few enough bytes to hold a million.
#[derive(Clone, Copy)]
pub struct Pick {
    pub number: u64,
    /// Numbers start again if the stream is re-created.
    pub stored: Time,
    /// Its place in [`Plan::consumers`].
    pub consumer: u32,
    pub size: u32,
}

#[derive(Default)]
pub struct Plan {
    pub picks: Vec<Pick>,
    /// Each consumer, with how many of the entries are its own.
    pub consumers: Vec<(Scope, u64)>,
}

impl Plan {
    /// `take` sees each selected entry, and may leave it out.
    pub async fn make(
        shelf: &Shelf,
        selection: &Selection,
        mut take: impl FnMut(&Entry) -> bool,
    ) -> anyhow::Result<Self> {
        let mut entries = Entries::open(shelf, selection, false).await?;
        let (mut plan, mut places) = (Self::default(), HashMap::new());
        while let Some(entry) = entries.next().await? {
            if !take(&entry) {
                continue;
            }
            let origin = entry.head.record.origin;
            let consumer = *places.entry((origin.stream, origin.consumer)).or_insert_with_key(|(stream, consumer)| {
                plan.consumers.push((Scope::one(stream, consumer), 0));
                plan.consumers.len() - 1
            });
            plan.consumers[consumer].1 += 1;
            let size = u32::try_from(entry.head.size + entry.head.headers.as_bytes().len()).unwrap_or(u32::MAX);
            plan.picks.push(Pick { number: entry.number, stored: entry.stored, consumer: consumer as u32, size });
        }
        Ok(plan)
    }

    pub fn len(&self) -> u64 {
        self.picks.len() as u64
    }

    /// How many of its messages may be in memory at once.
    pub fn at_once(&self) -> usize {
        let largest = self.picks.iter().map(|pick| pick.size as usize).max().unwrap_or(0);
        (MEMORY / largest.max(1)).clamp(1, MOST_AT_ONCE)
    }

    /// Deletes the entries that are still there. `deleted` is told of each. After `stop`, no more are begun.
    pub async fn remove(&self, shelf: &Shelf, stop: impl Future, mut deleted: impl FnMut()) -> anyhow::Result<()> {
        let removals = stream::iter(0..self.picks.len())
            .take_until(stop)
            .map(|index| for_a_while(move || self.picks[index].remove(shelf)));
        let mut removals = std::pin::pin!(removals.buffer_unordered(self.at_once()));
        while let Some(removed) = removals.next().await {
            if removed? {
                deleted();
            }
        }
        Ok(())
    }
}

impl Pick {
    /// `None` if it is gone.
    pub async fn load(self, shelf: &Shelf) -> anyhow::Result<Option<(Entry, Message)>> {
        Ok(for_a_while(|| shelf.load(self.number)).await?.filter(|(entry, _)| entry.stored == self.stored))
    }

    async fn remove(self, shelf: &Shelf) -> anyhow::Result<bool> {
        let stored = shelf.js.get(&shelf.stream, Lookup::Sequence(self.number)).await?;
        match stored.filter(|stored| stored.time == self.stored).and_then(|stored| shelf.read(&stored)) {
            Some(entry) => Ok(shelf.remove(&entry?).await?),
            None => Ok(false),
        }
    }
}
