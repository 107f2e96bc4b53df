//! The link's subscriptions, and those that the server is asked for.
//!
//! They are the same, since permissions name each consumer's subjects. But where the server has no room for so many,
//! the consumers share one wildcard for each kind of subject, and the link sorts what comes.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dashmap::DashMap;
use rustc_hash::FxBuildHasher;

use super::protocol::Frame;

/// Set in the id of a wildcard.
const SHARED: u64 = 1 << 62;

pub struct Entry {
    pub subject: String,
    /// The subject ends in `<stream>.<consumer>`.
    pub is_of_consumer: bool,
    pub sink: Box<dyn Fn(Frame) + Send + Sync>,
}

#[derive(Default)]
pub struct Subscriptions {
    entries: DashMap<u64, Entry, FxBuildHasher>,
    shares: AtomicBool,
}

impl Entry {
    fn wildcard(&self) -> Option<(u64, String)> {
        let start = self.subject.rsplitn(3, '.').nth(2).filter(|_| self.is_of_consumer)?;
        Some((FxBuildHasher.hash_one(start) >> 2 | SHARED, format!("{start}.*.*")))
    }
}

impl Subscriptions {
    /// Returns what to ask the server for, unless it has that already.
    pub fn add(&self, sid: u64, entry: Entry) -> Option<(u64, String)> {
        let wanted = self.as_asked(sid, &entry);
        let is_new = wanted.0 == sid || !self.on_server().contains_key(&wanted.0);
        self.entries.insert(sid, entry);
        is_new.then_some(wanted)
    }

    pub fn remove(&self, sid: u64) {
        self.entries.remove(&sid);
    }

    /// By id, and so in the order in which they were made.
    pub fn on_server(&self) -> BTreeMap<u64, String> {
        self.entries.iter().map(|entry| self.as_asked(*entry.key(), &entry)).collect()
    }

    /// Begins to use wildcards, if that takes fewer. Returns the ids that they replace.
    pub fn share(&self) -> Vec<u64> {
        let replaced: BTreeMap<_, _> =
            self.entries.iter().filter_map(|it| Some((*it.key(), it.wildcard()?.0))).collect();
        let helps = replaced.values().collect::<std::collections::HashSet<_>>().len() < replaced.len();
        if helps && !self.shares.swap(true, Relaxed) { replaced.into_keys().collect() } else { Vec::new() }
    }

    /// What the server is asked for in place of `subject`.
    pub fn in_place_of(&self, subject: &str) -> Option<String> {
        let entry = self.entries.iter().find(|entry| entry.subject == subject)?;
        Some(self.as_asked(*entry.key(), &entry).1)
    }

    pub fn deliver(&self, sid: u64, frame: Frame) {
        if sid & SHARED != 0 {
            let takers = self.entries.iter().filter(|it| it.is_of_consumer && frame.message.subject == it.subject);
            takers.for_each(|entry| (entry.sink)(frame.clone()));
        } else if let Some(entry) = self.entries.get(&sid) {
            (entry.sink)(frame);
        }
    }

    fn as_asked(&self, sid: u64, entry: &Entry) -> (u64, String) {
        entry.wildcard().filter(|_| self.shares.load(Relaxed)).unwrap_or((sid, entry.subject.clone()))
    }
}
