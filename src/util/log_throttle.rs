//! Lets a lasting problem be logged at once, and then now and again.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const EVERY: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct LogThrottle {
    last_logged: Mutex<Option<Instant>>,
}

impl LogThrottle {
    /// Whether to log now. A yes starts the next pause.
    pub fn is_due(&self) -> bool {
        let mut last = self.last_logged.lock();
        let due = last.is_none_or(|last| last.elapsed() >= EVERY);
        if due {
            *last = Some(Instant::now());
        }
        due
    }

    /// Ends the problem, and tells whether there was one.
    pub fn clear(&self) -> bool {
        self.last_logged.lock().take().is_some()
    }
}
