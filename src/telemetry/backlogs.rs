//! Each consumer's backlog. It is counted only when the metrics are asked for, so an idle server is left alone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use crate::config::Scope;

/// A count is reused for ten times as long as it took, within these bounds, however often the metrics are asked for.
const MIN_REUSE: Duration = Duration::from_secs(1);
const MAX_REUSE: Duration = Duration::from_secs(30);
/// A scrape that cannot wait for a new count gets the one before, up to this age.
const MAX_AGE: Duration = Duration::from_secs(90);

/// A figure that could not be read is `None`.
#[derive(Clone)]
pub struct Backlog {
    pub scope: Scope,
    pub retries_waiting: Option<u64>,
    /// Pending, unacknowledged, waiting for a retry, and queued for replay.
    pub total: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Backlogs {
    wanted: Arc<Notify>,
    latest: watch::Sender<Option<Count>>,
}

struct Count {
    began: Instant,
    reused_until: Instant,
    backlogs: Vec<Backlog>,
}

impl Backlogs {
    /// Returns when a count is wanted, with the time to give to [`Self::set`].
    pub async fn wanted(&self) -> Instant {
        loop {
            self.wanted.notified().await;
            if !self.is_fresh() {
                return Instant::now();
            }
        }
    }

    pub fn set(&self, began: Instant, backlogs: Vec<Backlog>) {
        let reused_until = Instant::now() + (10 * began.elapsed()).clamp(MIN_REUSE, MAX_REUSE);
        self.latest.send_replace(Some(Count { began, reused_until, backlogs }));
    }

    pub(super) async fn read(&self, timeout: Duration) -> Vec<Backlog> {
        let mut latest = self.latest.subscribe();
        if !self.is_fresh() {
            self.wanted.notify_one();
            let _ = tokio::time::timeout(timeout, latest.changed()).await;
        }
        let latest = latest.borrow();
        latest
            .as_ref()
            .filter(|count| count.began.elapsed() < MAX_AGE)
            .map_or(Vec::new(), |count| count.backlogs.clone())
    }

    fn is_fresh(&self) -> bool {
        self.latest.borrow().as_ref().is_some_and(|count| Instant::now() < count.reused_until)
    }
}
