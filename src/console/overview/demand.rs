//! When a page last asked, or else when the console started. A console that nobody looks at spares the server.

use std::time::{Duration, Instant};

use tokio::sync::watch;

pub struct Demand(watch::Sender<Instant>);

impl Default for Demand {
    fn default() -> Self {
        Self(watch::Sender::new(Instant::now()))
    }
}

impl Demand {
    pub fn renew(&self) {
        self.0.send_replace(Instant::now());
    }

    pub fn is_within(&self, time: Duration) -> bool {
        self.0.borrow().elapsed() < time
    }

    pub async fn wait_until_within(&self, time: Duration) {
        let _ = self.0.subscribe().wait_for(|last| last.elapsed() < time).await;
    }
}
