//! Counting a message's attempts, and the waits between them.
//!
//! The count is the server's, so it survives restarts and is shared between
//! sidecars. This process corrects it by what it knows itself: deliveries that
//! it released untried, and attempts that it made without a new delivery.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

/// Above the `max_ack_pending` of most consumers, which bounds how many messages are out for a retry.
const REMEMBERED: usize = 20_000;
const JITTER: f64 = 0.2;

/// Where a sidecar pulled a message from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Source {
    Consumer,
    ReplayQueue,
}

/// Names a message across its deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MessageId {
    pub source: Source,
    pub sequence: u64,
    pub time: i64,
}

/// What the decisions need to know of a delivery.
#[derive(Clone, Copy, Debug)]
pub struct DeliveryInfo {
    pub id: MessageId,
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

/// How often the app has answered a message "not now" while it accepted others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RefusalCounts {
    pub total: u32,
    /// The latest of them, at which no other messages were being refused.
    pub lone: u32,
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
    pub lone_refusals: u32,
    /// The connection broke while it was in flight.
    pub crash_suspect: bool,
    /// How often it was released to other workers.
    pub releases: u32,
    /// Last attempts that timed out while the app was slow for everyone.
    pub refunded_timeouts: u32,
}

impl AttemptHistory {
    pub fn attempt(&self, delivery: &DeliveryInfo) -> u32 {
        let max = delivery.max_attempts.unwrap_or(u32::MAX).max(1);
        (i64::from(delivery.deliveries) + self.correction).clamp(1, max.into()) as u32
    }
}

/// The histories of messages that went back to the server, the oldest forgotten first.
#[derive(Debug, Default)]
pub struct AttemptCounts {
    histories: FxHashMap<MessageId, (u64, AttemptHistory)>,
    order: VecDeque<(u64, MessageId)>,
    written: u64,
}

impl AttemptCounts {
    pub fn remember(&mut self, id: MessageId, history: AttemptHistory) {
        self.written += 1;
        self.histories.insert(id, (self.written, history));
        self.order.push_back((self.written, id));
        if self.order.len() > REMEMBERED
            && let Some((turn, oldest)) = self.order.pop_front()
            && self.histories.get(&oldest).is_some_and(|(written, _)| *written == turn)
        {
            self.histories.remove(&oldest);
        }
    }

    pub fn recall(&mut self, id: MessageId) -> AttemptHistory {
        self.histories.remove(&id).map(|(_, history)| history).unwrap_or_default()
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
    fn the_counts_stay_bounded_and_keep_the_newest() {
        let id = |sequence| MessageId { source: Source::Consumer, sequence, time: 0 };
        let mut counts = AttemptCounts::default();
        for sequence in 0..3 * REMEMBERED as u64 {
            counts.remember(id(sequence), AttemptHistory { has_failed: true, ..AttemptHistory::default() });
        }
        assert_eq!(counts.histories.len(), REMEMBERED);
        assert!(!counts.recall(id(0)).has_failed && counts.recall(id(3 * REMEMBERED as u64 - 1)).has_failed);
    }
}
