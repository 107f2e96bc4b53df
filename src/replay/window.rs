//! How many entries a replay has under way.
//!
//! Few at first, so that a replay that fails has moved little. And never many more than the sidecars have taken, so
//! that one that is stopped or killed leaves little in the queue.

const AHEAD: usize = 16;
const MAX: usize = 1024;

pub struct Window {
    /// It grows by one with each success.
    earned: usize,
    /// What the sidecars had taken at the last look, and what they finished since the one before.
    demand: Option<usize>,
    finished: usize,
}

impl Window {
    /// One that `follows_sidecars` must be told what they have [`Self::taken`].
    pub fn new(follows_sidecars: bool) -> Self {
        Self { earned: AHEAD, demand: follows_sidecars.then_some(0), finished: 0 }
    }

    pub fn size(&self) -> usize {
        self.earned.min(self.demand.map_or(MAX, |demand| MAX.min(demand + AHEAD)))
    }

    pub fn finished(&mut self, is_success: bool) {
        self.finished += 1;
        self.earned += usize::from(is_success);
    }

    pub fn taken(&mut self, taken: usize) {
        self.demand = self.demand.map(|_| taken + std::mem::take(&mut self.finished));
    }

    /// There was no room for a copy, so it starts again from one.
    pub fn shrink(&mut self) {
        self.earned = 1;
    }
}
