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
    /// When a batch that it was in first failed.
    pub split: Option<Instant>,
    pub refused: Option<Refused>,
}

/// A message's refusals in a row.
#[derive(Clone, Copy, Debug)]
pub struct Refused {
    pub times: u32,
    /// How many successes, and first refusals, the app had given by the last of them.
    pub successes: u64,
    pub first_refusals: u64,
}

impl Held {
    /// A message that has been trouble before goes alone.
    pub fn new(now: Instant, delivery: DeliveryInfo, history: AttemptHistory, batch: usize) -> Self {
        let alone = history.has_failed || history.crash_suspect || history.lone_refusals > 0;
        Self { delivery, history, arrived: now, max_batch: if alone { 1 } else { batch }, split: None, refused: None }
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
        !self.history.has_failed && self.refused.is_none()
    }
}
