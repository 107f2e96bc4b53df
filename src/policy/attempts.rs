//! Counting a message's attempts, and the waits between them.
//!
//! The count is the server's, so it survives restarts and is shared between
//! sidecars. A message from the retry queue adds those that it had when it moved.
//! This process corrects the sum by what it knows itself: deliveries that it
//! released untried, and attempts that it made without a new delivery.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::message::KeyId;

/// Above the `max_ack_pending` of most consumers, which bounds how many messages are out for a retry.
const REMEMBERED: usize = 20_000;
/// With the width of a delay class, a retry is at most a fifth later than its step.
const JITTER: f64 = 0.16;
/// The waits after refusals that come before those of the backoff.
pub const SHORT_STEPS: u32 = 4;

/// Where a sidecar pulled a message from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Source {
    Consumer,
    ReplayQueue,
    /// The retry queue, where it was parked in the order of its key.
    Parked,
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
    /// Its name in its own stream, which it keeps through the retry queue.
    pub origin: MessageId,
    pub key: Option<KeyId>,
    pub moved: Option<Moved>,
    /// From then on, its stream's limits may remove it.
    pub safe_until: Option<Instant>,
    pub deliveries: u32,
    /// No sidecar gave it back, so its earlier deliveries were lost, and may never have reached an app.
    pub was_lost: bool,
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

/// What a message brings along from the retry queue.
#[derive(Clone, Copy, Debug)]
pub struct Moved {
    pub at: Instant,
    pub attempts: u32,
    pub refusals: RefusalCounts,
}

/// How far a message has come in being answered "not now".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RefusalCounts {
    /// The number of its latest wait, among those that grow.
    pub step: u32,
    /// Its latest refusals that came while others were accepted, and few were refused.
    pub lone: u32,
}

impl RefusalCounts {
    /// Whether they have followed this message for so long that they say nothing of the load.
    pub fn are_its_own(self) -> bool {
        self.lone >= 2 || self.step > SHORT_STEPS
    }
}

/// What this process has seen of a message.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttemptHistory {
    /// Added to the server's delivery count to give the attempt.
    pub correction: i64,
    pub has_failed: bool,
    /// When its first failure without an excuse came.
    pub first_charged: Option<Instant>,
    pub refused_at: Option<Instant>,
    pub refusals: RefusalCounts,
    /// Its connection has broken before.
    pub lost_before: bool,
    /// The app crashed while it was in flight.
    pub crash_suspect: bool,
    /// How often it was released to other workers with a nak.
    pub releases: u32,
    /// Failures that were put down, in hindsight, to a short outage or to a slow app.
    pub refunds: u32,
}

impl AttemptHistory {
    pub fn attempt(&self, delivery: &DeliveryInfo) -> u32 {
        self.counted(delivery).max(1)
    }

    /// The deliveries that count as attempts.
    pub fn counted(&self, delivery: &DeliveryInfo) -> u32 {
        (i64::from(delivery.deliveries) + self.correction).clamp(0, delivery.max_attempts.unwrap_or(u32::MAX).into())
            as u32
    }
}

/// The histories of messages that left to wait elsewhere, the oldest forgotten first.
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

    pub fn recall(&mut self, delivery: &DeliveryInfo) -> AttemptHistory {
        if delivery.deliveries == 1 && delivery.moved.is_none() {
            return AttemptHistory::default();
        }
        let mut history = self.take(delivery.origin);
        // Another sidecar may have had it since.
        if let Some(Moved { at, attempts, refusals }) = delivery.moved
            && delivery.deliveries - 1 == attempts
        {
            (history.correction, history.refusals) = (0, refusals);
            history.refused_at = (refusals.step > 0).then_some(at);
        }
        history
    }

    fn take(&mut self, id: MessageId) -> AttemptHistory {
        self.histories.remove(&id).map(|(_, history)| history).unwrap_or_default()
    }
}

/// The wait after failed attempt number `attempt`: its step, or the last one, plus jitter.
pub fn backoff(steps: &[Duration], attempt: u32, random: &mut fastrand::Rng) -> Duration {
    let step = steps.get((attempt as usize).saturating_sub(1)).or(steps.last());
    step.map_or(Duration::ZERO, |step| jittered(*step, random))
}

pub fn jittered(wait: Duration, random: &mut fastrand::Rng) -> Duration {
    wait.mul_f64(1.0 + JITTER * random.f64())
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
                assert!((step..=step * 1.16).contains(&wait), "attempt {attempt}: {wait}");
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
        assert!(!counts.take(id(0)).has_failed && counts.take(id(3 * REMEMBERED as u64 - 1)).has_failed);
    }
}
