//! How many messages wait behind the dead letters that hold their keys.

use std::collections::{BTreeMap, HashSet};

use crate::config::Scope;
use crate::message::KeyId;
use crate::nats::{BRIEFLY, Error, retry};
use crate::store::{Entry, EntryStore, ParkedKeys};

/// The keys that some entries hold, by consumer.
#[derive(Default)]
pub struct HeldKeys(BTreeMap<Scope, HashSet<KeyId>>);

impl HeldKeys {
    pub fn add(&mut self, entry: &Entry) {
        if let Some((scope, key)) = held_by(entry) {
            self.0.entry(scope).or_default().insert(key);
        }
    }

    pub fn len(&self) -> u64 {
        self.0.values().map(|keys| keys.len() as u64).sum()
    }

    pub async fn waiting(&self, store: &EntryStore) -> Result<u64, Error> {
        let mut waiting = 0;
        for (scope, keys) in &self.0 {
            let (parked, mut count) = (ParkedKeys::beside(store, scope), 0);
            parked.list(|_, _, key, messages| count += if keys.contains(&key) { messages } else { 0 }).await?;
            waiting += count;
        }
        Ok(waiting)
    }
}

/// `None` if the entry holds no key, or if the retry queue may not be read.
pub async fn waiting_behind(store: &EntryStore, entry: &Entry) -> Option<u64> {
    let (scope, key) = held_by(entry)?;
    let parked = ParkedKeys::beside(store, &scope);
    retry(BRIEFLY, || parked.count(key)).await.ok()
}

fn held_by(entry: &Entry) -> Option<(Scope, KeyId)> {
    let record = &entry.head.record;
    let key = record.key.as_ref().filter(|_| record.holds_key)?;
    Some((record.scope(), key.id()))
}
