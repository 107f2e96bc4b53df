//! A check that is made again and again, but never twice at once.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Periodic {
    /// `None` while it is under way.
    finished: Option<Instant>,
    urgent: bool,
}

impl Periodic {
    pub fn after_a_period(now: Instant) -> Self {
        Self { finished: Some(now), urgent: false }
    }

    pub fn at_once(now: Instant) -> Self {
        Self { finished: Some(now), urgent: true }
    }

    pub fn due(&self, period: Duration) -> Option<Instant> {
        self.finished.map(|finished| if self.urgent { finished } else { finished + period })
    }

    /// Tells whether it is due. If so, it counts as under way until [`Self::finish`].
    pub fn start(&mut self, now: Instant, period: Duration) -> bool {
        let due = self.due(period).is_some_and(|due| due <= now);
        if due {
            *self = Self { finished: None, urgent: false };
        }
        due
    }

    pub fn finish(&mut self, now: Instant) {
        self.finished = Some(now);
    }

    /// The next one does not wait for the period.
    pub fn hurry(&mut self) {
        self.urgent = true;
    }
}
