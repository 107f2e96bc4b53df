//! Bad answers in a row, at this sidecar and at all the consumer's sidecars together.

use std::time::{Duration, Instant};

/// Bad answers with no success between them.
#[derive(Clone, Copy, Debug)]
pub struct Streak {
    pub length: u32,
    /// When the first of them was sent.
    pub began: Instant,
    pub first_answer: Instant,
    pub last_answer: Instant,
}

impl Streak {
    pub fn extend(streak: &mut Option<Self>, now: Instant, sent: Instant, by: u32) -> Self {
        let streak = streak.get_or_insert(Self { length: 0, began: sent, first_answer: now, last_answer: now });
        streak.length = streak.length.saturating_add(by);
        streak.last_answer = now;
        *streak
    }

    pub fn span(self) -> Duration {
        self.last_answer - self.first_answer
    }
}

/// A peer's success ends only the shared streak, since this sidecar's app may be the one that is broken.
#[derive(Clone, Copy, Debug, Default)]
pub struct Streaks {
    pub own: Option<Streak>,
    pub shared: Option<Streak>,
}

impl Streaks {
    pub fn extend(&mut self, now: Instant, sent: Instant) {
        Streak::extend(&mut self.own, now, sent, 1);
        Streak::extend(&mut self.shared, now, sent, 1);
    }

    pub fn extend_shared(&mut self, now: Instant, by: u32) {
        if by > 0 {
            Streak::extend(&mut self.shared, now, now, by);
        }
    }

    pub fn both(self) -> impl Iterator<Item = Streak> {
        self.own.into_iter().chain(self.shared)
    }

    pub fn longest(self) -> u32 {
        self.both().map(|streak| streak.length).max().unwrap_or(0)
    }
}
