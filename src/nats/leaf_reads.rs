//! What a process remembers of its reads across a leaf node.

use std::time::{Duration, Instant};

use dashmap::DashMap;
use tokio::sync::{Mutex, MutexGuard};

/// Then it is tried again, so that mended permissions or limits need no restart.
const REMEMBERED: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct LeafReads {
    turn: Mutex<()>,
    failures: DashMap<String, Instant>,
}

impl LeafReads {
    pub async fn turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    pub fn has_failed(&self, read: &str) -> bool {
        self.failures.get(read).is_some_and(|failed| failed.elapsed() < REMEMBERED)
    }

    pub fn failed(&self, read: String) {
        self.failures.retain(|_, failed| failed.elapsed() < REMEMBERED);
        self.failures.insert(read, Instant::now());
    }
}
