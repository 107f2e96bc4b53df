//! What the decisions know of a message while the sidecar holds it.

use std::time::Instant;

use super::DeliveryInfo;
use super::attempts::AttemptHistory;

#[derive(Debug)]
pub struct Held {
    pub delivery: DeliveryInfo,
    pub history: AttemptHistory,
    pub arrived: Instant,
    /// The largest batch that it may join. It halves when one fails.
    pub max_batch: usize,
    /// When a request with it first failed in a way that blamed nobody: as a whole batch, or with a lost connection.
    pub blameless_failure: Option<Instant>,
    /// A batch that it was in was refused as a whole.
    pub batch_refused: bool,
    /// It was pulled during an outage, or moved to the retry queue without an attempt.
    pub set_aside: bool,
    /// A replay whose latest answer has the cause of its dead letter.
    pub fails_as_before: bool,
    /// Its stream no longer has it.
    pub removed: bool,
    /// Later messages of its key wait for it.
    pub has_followers: bool,
}

impl Held {
    /// A message that has been trouble before goes alone.
    pub fn new(now: Instant, delivery: DeliveryInfo, history: AttemptHistory, batch: usize, in_outage: bool) -> Self {
        let mut held = Self {
            delivery,
            history,
            arrived: now,
            max_batch: batch,
            blameless_failure: None,
            batch_refused: false,
            set_aside: in_outage || delivery.moved.is_some_and(|moved| moved.attempts == 0),
            fails_as_before: false,
            removed: false,
            has_followers: false,
        };
        if !held.is_untried() || history.crash_suspect {
            held.max_batch = 1;
        }
        held
    }

    pub fn is_on_last_attempt(&self) -> bool {
        self.delivery.max_attempts.is_some_and(|max| self.attempt() >= max)
    }

    /// The server tired of waiting for a message that is still here. That was no attempt.
    pub fn redelivered(&mut self, delivery: DeliveryInfo) {
        self.history.correction -= i64::from(delivery.deliveries) - i64::from(self.delivery.deliveries);
        self.delivery = DeliveryInfo { bytes: self.delivery.bytes, batch_bytes: self.delivery.batch_bytes, ..delivery };
    }

    /// The number of its present attempt.
    pub fn attempt(&self) -> u32 {
        self.history.attempt(&self.delivery)
    }

    /// The app has neither failed it nor refused it, so its answer will be news.
    pub fn is_untried(&self) -> bool {
        !(self.history.has_failed || self.history.refused_at.is_some() || self.batch_refused)
            && self.delivery.moved.is_none_or(|moved| moved.attempts == 0)
    }
}
