//! One `REDRIVE_MEMORY` for all the consumers of a process.
//!
//! Half of it is theirs in equal parts, so that none can be crowded out. Any may borrow from the other half.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Behind the barrier, new messages wait beside all that an earlier sidecar held.
const AT_BARRIER: usize = 3;

#[derive(Clone)]
pub struct Memory {
    /// An equal part of the whole.
    pub fair_share: usize,
    own: usize,
    common: usize,
    lent: Arc<AtomicUsize>,
}

/// One consumer's use of it.
pub struct MemoryUse {
    memory: Memory,
    borrowed: usize,
}

impl Memory {
    pub fn new(bytes: usize, consumers: usize) -> Self {
        let own = if consumers == 1 { bytes } else { bytes / 2 / consumers };
        Self { fair_share: bytes / consumers, own, common: bytes - own * consumers, lent: Arc::default() }
    }
}

impl MemoryUse {
    pub fn new(memory: &Memory) -> Self {
        Self { memory: memory.clone(), borrowed: 0 }
    }

    /// What may be asked for beside what is `held`. A pull that is likely to wait ties up no more than a consumer's own.
    pub fn free(&self, held: usize, has_backlog: bool) -> usize {
        let Memory { own, common, lent, .. } = &self.memory;
        let free = (own + common.saturating_sub(lent.load(Relaxed) - self.borrowed)).saturating_sub(held);
        if has_backlog { free } else { free.min(*own) }
    }

    /// The same for what waits behind the barrier. The order depends on it, so no other consumer can take it.
    pub fn free_at_barrier(&self, waiting: usize) -> usize {
        (self.memory.own + self.memory.common).saturating_mul(AT_BARRIER).saturating_sub(waiting)
    }

    /// What is held, and what open pulls may bring.
    pub fn set(&mut self, bytes: usize) {
        let borrowed = bytes.saturating_sub(self.memory.own);
        self.memory.lent.fetch_add(borrowed, Relaxed);
        self.memory.lent.fetch_sub(std::mem::replace(&mut self.borrowed, borrowed), Relaxed);
    }
}

impl Drop for MemoryUse {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_consumer_borrows_the_common_half_and_never_anothers_own() {
        let memory = Memory::new(800, 4);
        let (mut hog, other) = (MemoryUse::new(&memory), MemoryUse::new(&memory));
        assert_eq!((hog.free(0, true), hog.free(0, false)), (500, 100));
        hog.set(500);
        assert_eq!((hog.free(450, true), other.free(0, true)), (50, 100));
        drop(hog);
        assert_eq!(other.free(0, true), 500);
    }
}
