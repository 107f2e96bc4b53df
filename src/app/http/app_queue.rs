//! Tells a request that waits in the app's own queue, which a server does not show, from one that hangs.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Requests that are sent within this time may reach the app in any order.
const TOGETHER: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct AppQueue(Mutex<Answered>);

#[derive(Default)]
struct Answered {
    /// When the youngest of them was sent.
    youngest: Option<Instant>,
    /// When one was last answered that had taken over half its timeout.
    last_slow: Option<Instant>,
}

impl AppQueue {
    pub fn answered(&self, sent: Instant, timeout: Duration) {
        let (mut answered, now) = (self.0.lock(), Instant::now());
        answered.youngest = answered.youngest.max(Some(sent));
        if now - sent > timeout / 2 {
            answered.last_slow = Some(now);
        }
    }

    /// When a request last moved up in the queue, if it seems to be in one: no younger request has passed it.
    pub fn moved_up_at(&self, sent: Instant) -> Option<Instant> {
        let answered = self.0.lock();
        answered.last_slow.filter(|_| answered.youngest <= Some(sent + TOGETHER))
    }
}
