//! An unwell app's messages go back to the server, so that a healthy worker can take them.

use std::time::{Duration, Instant};

use super::{Dispatcher, Key, Phase, State};

/// How long an unwell app's sidecar keeps a message from other workers. Each return multiplies it,
/// because when every replica is unwell, passing messages around only spends their deliveries.
const HOLD: Duration = Duration::from_secs(10);
const HOLD_GROWTH: u32 = 6;
/// After a hand-back, the others get this long to take the messages: less if nothing is left to probe with.
const HEAD_START: Duration = Duration::from_secs(5);
const SHORT_HEAD_START: Duration = Duration::from_millis(500);

impl<T> Dispatcher<T> {
    pub(super) fn overdue(&self, now: Instant) -> Vec<Key> {
        let overdue = self.held.values().filter(|held| {
            let hold = HOLD * HOLD_GROWTH.pow(held.past.handed_back.min(4));
            let waiting = matches!(held.phase, Phase::Queued | Phase::Resting { leaves: false, .. });
            waiting && !held.arrival.last_delivery && now >= held.arrived + hold
        });
        overdue.map(|held| held.arrival.key).collect()
    }

    pub(super) fn hand_back(&mut self, now: Instant) {
        self.handing_back = false;
        let mut keys = if self.state() == State::Healthy { Vec::new() } else { self.overdue(now) };
        keys.sort();
        if keys.len() > 1 && keys.len() == self.held.len() && self.state() != State::Down {
            keys.pop();
        }
        for key in keys {
            if let Some(held) = self.held.get_mut(&key) {
                held.past.correction -= 1;
                held.past.handed_back += 1;
            }
            self.redeliver(key, Duration::ZERO);
            self.pull_after = now + if self.held.is_empty() { SHORT_HEAD_START } else { HEAD_START };
        }
        self.drop_strays();
    }
}
