//! What a process remembers of its reads across a leaf node.

use std::time::{Duration, Instant};

use dashmap::DashMap;
use tokio::sync::{Mutex, MutexGuard};

/// Then it is tried again, so that mended permissions or limits need no restart.
const REMEMBERED: Duration = Duration::from_secs(300);

/// How far a failure shows that a read will never work. It is given up when they add up to `Certain`.
#[derive(Clone, Copy)]
pub enum Evidence {
    Weak = 1,
    Strong = 2,
    Certain = 3,
}

#[derive(Default)]
pub struct LeafReads {
    turn: Mutex<()>,
    failures: DashMap<String, (u8, Instant)>,
}

impl LeafReads {
    pub async fn turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    pub fn is_given_up(&self, read: &str) -> bool {
        self.failures.get(read).is_some_and(|one| one.0 >= Evidence::Certain as u8 && one.1.elapsed() < REMEMBERED)
    }

    pub fn failed(&self, read: &str, evidence: Evidence) {
        self.failures.retain(|_, (_, since)| since.elapsed() < REMEMBERED);
        let mut failure = self.failures.entry(read.to_owned()).or_insert((0, Instant::now()));
        failure.0 = failure.0.saturating_add(evidence as u8);
    }
}
