//! Counting a message's attempts, and the waits between them.
//!
//! The count is the server's, so it survives restarts and is shared between
//! sidecars. This process corrects it by what it knows itself: deliveries that
//! it handed back untried, and attempts that it made without a new delivery.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

/// Above the `max_ack_pending` of most consumers, which bounds how many messages are out for a retry.
const REMEMBERED: usize = 20_000;
const JITTER: f64 = 0.2;

/// Names a message across its deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    /// It came through the replay lane, not the consumer.
    pub lane: bool,
    pub sequence: u64,
    pub time: i64,
}

/// What the decisions need to know of a delivery.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub key: Key,
    pub deliveries: u32,
    /// The server will not deliver it again.
    pub last_delivery: bool,
    pub max_attempts: Option<u32>,
    /// An operator sent it again, so its failure is expected and says nothing of the app.
    pub replay: bool,
    /// A delayed nak would not wait as asked, because the consumer has a `backoff` of its own.
    pub wait_here: bool,
    /// What holding it costs, and the part of that which is its place in a batch.
    pub bytes: usize,
    pub batch_bytes: usize,
}

/// What this process has seen of a message.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttemptHistory {
    /// Added to the server's delivery count to give the attempt.
    pub correction: i64,
    pub has_failed: bool,
    /// When its first failure that counted came.
    pub first_failed: Option<Instant>,
    /// Refusals in a row while other messages were accepted.
    pub strikes: u32,
    /// The connection broke while it was in flight.
    pub suspect: bool,
    pub handed_back: u32,
    /// Last attempts that timed out while the app was slow for everyone.
    pub reprieves: u32,
}

impl AttemptHistory {
    pub fn attempt(&self, arrival: &Arrival) -> u32 {
        let max = arrival.max_attempts.unwrap_or(u32::MAX).max(1);
        (i64::from(arrival.deliveries) + self.correction).clamp(1, max.into()) as u32
    }
}

/// The pasts of messages that went back to the server, the oldest forgotten first.
#[derive(Debug, Default)]
pub struct AttemptCounts {
    pasts: FxHashMap<Key, (u64, AttemptHistory)>,
    order: VecDeque<(u64, Key)>,
    written: u64,
}

impl AttemptCounts {
    pub fn remember(&mut self, key: Key, past: AttemptHistory) {
        self.written += 1;
        self.pasts.insert(key, (self.written, past));
        self.order.push_back((self.written, key));
        if self.order.len() > REMEMBERED
            && let Some((turn, oldest)) = self.order.pop_front()
            && self.pasts.get(&oldest).is_some_and(|(written, _)| *written == turn)
        {
            self.pasts.remove(&oldest);
        }
    }

    pub fn recall(&mut self, key: Key) -> AttemptHistory {
        self.pasts.remove(&key).map(|(_, past)| past).unwrap_or_default()
    }
}

/// The wait after failed attempt number `attempt`: its step, or the last one, plus jitter.
pub fn backoff(steps: &[Duration], attempt: u32, random: &mut fastrand::Rng) -> Duration {
    let step = steps.get((attempt as usize).saturating_sub(1)).or(steps.last());
    step.map_or(Duration::ZERO, |step| step.mul_f64(1.0 + JITTER * random.f64()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_follow_the_steps_within_their_jitter() {
        let steps = [1, 5, 30].map(Duration::from_secs);
        let mut random = fastrand::Rng::with_seed(1);
        for (attempt, step) in [(1, 1.0), (2, 5.0), (3, 30.0), (u32::MAX, 30.0)] {
            for _ in 0..100 {
                let wait = backoff(&steps, attempt, &mut random).as_secs_f64();
                assert!((step..=step * 1.2).contains(&wait), "attempt {attempt}: {wait}");
            }
        }
    }

    #[test]
    fn the_ledger_stays_bounded_and_keeps_the_newest() {
        let key = |sequence| Key { lane: false, sequence, time: 0 };
        let mut ledger = AttemptCounts::default();
        for sequence in 0..3 * REMEMBERED as u64 {
            ledger.remember(key(sequence), AttemptHistory { has_failed: true, ..AttemptHistory::default() });
        }
        assert_eq!(ledger.pasts.len(), REMEMBERED);
        assert!(!ledger.recall(key(0)).has_failed && ledger.recall(key(3 * REMEMBERED as u64 - 1)).has_failed);
    }
}
