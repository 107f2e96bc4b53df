//! A last failure may be the start of an outage, so it is not final until something speaks for the app.

use std::time::{Duration, Instant};

use super::{Dispatcher, Key, Phase, Reason};

/// A consumer that keeps up is always empty for a moment. Only a longer gap shows that no more is coming.
const LULL: Duration = Duration::from_secs(1);

impl<T> Dispatcher<T> {
    pub(super) fn confirm_death(&mut self, key: Key) {
        if let Some(Phase::Doubted { reason, .. }) = self.held.get(&key).map(|held| held.phase) {
            self.bury(key, reason);
        }
    }

    pub(super) fn oldest_doubt_ends(&self) -> Option<Instant> {
        match self.held.get(self.doubted.front()?)?.phase {
            Phase::Doubted { since, .. } => Some(since + self.rules.outage_grace),
            _ => None,
        }
    }

    /// Removes the doubted messages that `settled` picks, by when and why they failed.
    fn settle_doubts(&mut self, settled: impl Fn(&Self, &super::Held<T>, Instant, Reason) -> bool) -> Vec<Key> {
        let doubted = std::mem::take(&mut self.doubted);
        let (picked, rest): (Vec<Key>, Vec<Key>) = doubted.into_iter().partition(|key| {
            self.held.get(key).is_some_and(|held| match held.phase {
                Phase::Doubted { since, reason } => settled(self, held, since, reason),
                _ => false,
            })
        });
        self.doubted = rest.into();
        picked
    }

    /// A later request succeeded, so the app works and the message does not.
    pub(super) fn hear_witnesses(&mut self) {
        if self.has_doubts() {
            let guilty = self.settle_doubts(|this, held, _, _| {
                held.past.first_failed.is_some_and(|at| this.health.succeeded_since(at))
            });
            guilty.into_iter().for_each(|key| self.confirm_death(key));
        }
    }

    /// The consumer had no new message at `asked`, so waiting for one would be waiting for ever.
    pub(super) fn no_witness_to_be_had(&mut self, asked: Instant) {
        if !self.has_doubts() || self.last_fresh.is_some_and(|last| asked < last + LULL) {
            return;
        }
        let untried = |held: &super::Held<T>| !held.past.has_failed && held.refused.is_none();
        if self.held.values().any(|held| untried(held)) {
            return;
        }
        let guilty = self.settle_doubts(|this, _, since, _| {
            since <= asked && (!this.rules.has_health_check || this.health.passed_since(since))
        });
        guilty.into_iter().for_each(|key| self.confirm_death(key));
    }

    /// It was an outage after all, so those last attempts did not count.
    pub(super) fn pardon(&mut self, applies: impl Fn(Reason) -> bool) {
        for key in self.settle_doubts(|_, _, _, reason| applies(reason)) {
            if let Some(held) = self.held.get_mut(&key) {
                held.past.first_failed = None;
            }
            self.requeue(key);
        }
    }
}
