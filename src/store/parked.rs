//! The messages that wait in the retry queue in the order of their key.
//!
//! Each key has two subjects. Its queue is only ever added to. Its head is the message that has been tried, which is
//! written anew, with its attempts and its due time, whenever it must wait again.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::future::try_join;

use super::{Entry, EntryStore, Parked, RetryStream, WaitingClass, key_subjects};
use crate::config::Scope;
use crate::message::{KeyId, Message};
use crate::nats::{Error, Lookup, code, found};

/// Those of the consumers in a scope.
#[derive(Clone)]
pub struct ParkedKeys {
    pub retries: RetryStream,
    pub scope: Scope,
}

/// The first of a key's parked messages.
pub struct Front {
    pub entry: Entry,
    pub message: Message,
    /// The sequence, in its own stream, of the first in the key's queue.
    pub queue_begins: Option<u64>,
    /// Others are parked behind it.
    pub has_more: bool,
}

impl ParkedKeys {
    /// In the namespace of any other `store`.
    pub fn beside(store: &EntryStore, scope: &Scope) -> Self {
        Self { retries: RetryStream::new(&store.js, &store.settings), scope: scope.clone() }
    }

    /// What each consumer has parked, as one class. The work grows with the number of parked keys.
    pub async fn classes(&self) -> Result<Vec<WaitingClass>, Error> {
        let mut counts = BTreeMap::new();
        self.list(|stream, consumer, _, messages| *counts.entry(Scope::one(stream, consumer)).or_insert(0) += messages)
            .await?;
        let class = |(scope, messages): (Scope, u64)| WaitingClass {
            subject: format!("{}.{}.*.*.*", self.retries.heads, scope.tokens()),
            scope,
            messages,
        };
        Ok(counts.into_iter().map(class).collect())
    }

    /// Shows `visit` the stream, the consumer, the key and the number of messages, for each head and each queue.
    pub async fn list(&self, mut visit: impl FnMut(&str, &str, KeyId, u64)) -> Result<(), Error> {
        let EntryStore { js, stream, heads, .. } = &*self.retries;
        let Some(info) = js.stream(stream).await?.filter(|info| info.state.messages > 0) else { return Ok(()) };
        let each = |subject: &str, messages| {
            if let [.., stream, consumer, _, shard, rest] = subject.split('.').collect::<Vec<_>>()[..]
                && let Some(key) = key_subjects::parse(shard, rest)
            {
                visit(stream, consumer, key, messages);
            }
        };
        let before = format!("{heads}.{}.*", self.scope.tokens());
        key_subjects::list(js, stream, info.state.num_subjects, (&before, "*"), each).await
    }

    pub async fn count(&self, key: KeyId) -> Result<u64, Error> {
        let subjects = self.retries.js.subjects(&self.retries.stream, &self.subject("*", key)).await;
        Ok(found(subjects, &[code::STREAM_NOT_FOUND])?.unwrap_or_default().values().sum())
    }

    /// Also deletes the older copies of that message, which a sidecar leaves if it is killed while it writes a head.
    pub async fn front(&self, key: KeyId) -> Result<Option<Front>, Error> {
        let [head, queue] = [Parked::Head, Parked::Queue].map(|place| self.subject(place.name(), key));
        let both = try_join(self.entries(&head, usize::MAX), self.entries(&queue, 2)).await;
        let (mut all, queue) = found(both, &[code::STREAM_NOT_FOUND])?.unwrap_or_default();
        let queue_begins = queue.first().map(|(entry, _)| entry.head.record.origin.sequence);
        all.splice(..0, queue);
        let Some(index) = (0..all.len()).rev().min_by_key(|index| all[*index].0.head.record.origin.sequence) else {
            return Ok(None);
        };
        let (mut entry, body) = all.swap_remove(index);
        for (copy, _) in all.iter().filter(|(other, _)| other.head.record.origin == entry.head.record.origin) {
            self.retries.remove(copy).await?;
        }
        let has_more = all.iter().any(|(other, _)| other.head.record.origin != entry.head.record.origin);
        let message = self.retries.assemble(&mut entry.head, body).await?;
        Ok(Some(Front { entry, message, queue_begins, has_more }))
    }

    fn subject(&self, place: &str, key: KeyId) -> String {
        format!("{}.{}.{place}.{}", self.retries.heads, self.scope.tokens(), key_subjects::tokens(key))
    }

    /// The first that can be read, with their bodies.
    async fn entries(&self, subject: &str, most: usize) -> Result<Vec<(Entry, Bytes)>, Error> {
        let (store, mut entries, mut from) = (&self.retries, Vec::new(), 1);
        while entries.len() < most
            && let Some(stored) = store.js.get_small(&store.stream, Lookup::Next(subject, from)).await?
        {
            from = stored.sequence + 1;
            entries.extend(store.read(&stored).and_then(Result::ok).map(|entry| (entry, stored.message.body)));
        }
        Ok(entries)
    }
}
