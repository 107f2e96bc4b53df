//! Notices another worker on the consumer, beside which no order can be kept.

use std::time::{Duration, Instant};

use tracing::error;

/// A takeover or a lost connection looks the same for a moment, so it takes this many signs, this far apart.
const SIGNS: u32 = 4;
const APART: Duration = Duration::from_secs(1);
const FORGET: Duration = Duration::from_secs(12);
const WARNING: &str = "another worker takes messages from this consumer, so the order is not kept; stop it, or run it as a \
    sidecar with the same REDRIVE_KEY_FROM and REDRIVE_ORDER";

#[derive(Default)]
pub struct Rivals {
    /// How many there have been, and when the last was.
    signs: Option<(u32, Instant)>,
}

impl Rivals {
    pub fn described(&mut self, now: Instant, has_peers: bool) {
        self.signs = self.signs.filter(|(_, last)| now < *last + FORGET);
        if has_peers && self.signs.is_none_or(|(_, last)| now >= last + APART) {
            let signs = self.signs.map_or(1, |(signs, _)| signs.saturating_add(1));
            self.signs = Some((signs, now));
            if signs == SIGNS {
                error!("{WARNING}");
            }
        }
    }

    pub fn forget_doubts(&mut self) {
        self.signs = self.signs.filter(|(signs, _)| *signs >= SIGNS);
    }

    /// How often the consumer should be described, while there is a doubt.
    pub fn describe_every(&self) -> Option<Duration> {
        self.signs.map(|_| APART)
    }

    pub fn warning(&self) -> Option<String> {
        self.signs.filter(|(signs, _)| *signs >= SIGNS).map(|_| WARNING.into())
    }
}
