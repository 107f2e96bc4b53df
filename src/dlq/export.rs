//! The selected entries with their messages, oldest first, in flat memory.

use futures_util::future::try_join_all;

use super::entries::Entries;
use super::selection::Selection;
use crate::message::Message;
use crate::nats::{BRIEFLY, retry};
use crate::store::{Entry, EntryStore};

/// A batch is loaded at once. It ends with the entry that reaches either bound.
const BATCH: usize = 256;
const BATCH_BYTES: usize = 2 << 20;

/// No load is under way between calls, so the caller may take as long as it likes over an entry.
pub struct Export {
    store: EntryStore,
    /// `None` once all are listed.
    entries: Option<Entries>,
    loaded: std::vec::IntoIter<Option<(Entry, Message)>>,
}

impl Export {
    pub async fn open(store: &EntryStore, selection: &Selection) -> anyhow::Result<Self> {
        let entries = Some(Entries::open(store, selection, false).await?);
        Ok(Self { store: store.clone(), entries, loaded: Default::default() })
    }

    /// An entry that was removed since it was listed is passed over.
    pub async fn next(&mut self) -> anyhow::Result<Option<(Entry, Message)>> {
        loop {
            if let Some(whole) = self.loaded.find_map(|loaded| loaded) {
                return Ok(Some(whole));
            }
            let numbers = self.list_batch().await?;
            if numbers.is_empty() {
                return Ok(None);
            }
            let store = &self.store;
            let loads =
                numbers.into_iter().map(|(number, size)| retry(BRIEFLY, move || store.load(number, Some(size))));
            self.loaded = try_join_all(loads).await?.into_iter();
        }
    }

    /// Each entry's number, and its message's size.
    async fn list_batch(&mut self) -> anyhow::Result<Vec<(u64, usize)>> {
        let (mut numbers, mut bytes) = (Vec::new(), 0usize);
        while numbers.len() < BATCH
            && bytes < BATCH_BYTES
            && let Some(entries) = &mut self.entries
        {
            match entries.next().await? {
                Some(Entry { number, head, .. }) => {
                    let headers = head.parts.map_or(head.headers.as_bytes().len(), |parts| parts.headers);
                    let size = [head.subject.len(), headers, head.size].into_iter().fold(0, usize::saturating_add);
                    bytes = bytes.saturating_add(size);
                    numbers.push((number, size));
                }
                None => self.entries = None,
            }
        }
        Ok(numbers)
    }
}
