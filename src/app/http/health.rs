//! Tells a health check that fails for the app's sake from one that fails for redrive's own load.
//!
//! A server that limits its connections, or serves few at a time, may have no room for the check. So after such a
//! failure nothing new is sent, and it is asked again as each request ends, and at last with none open.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::pool::Pool;
use crate::app::answer::Answer;
use crate::policy::Outcome;

/// After a refusal, the wait for a request to end, unless requests take longer anyway.
const PATIENCE: Duration = Duration::from_secs(2);
/// A check that is refused this often, although a request made room each time, is meant.
const REFUSALS: u32 = 4;
/// For the server to notice that connections have closed, or for a descriptor to be free.
const MOMENT: Duration = Duration::from_millis(30);

#[derive(Default)]
pub struct Load {
    in_flight: AtomicUsize,
    last_took_ms: AtomicU64,
    ended: Notify,
    is_checked_alone: AtomicBool,
}

/// Counts a request until it is dropped.
pub struct InFlight<'a>(&'a Load, Instant);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let Self(load, began) = self;
        load.in_flight.fetch_sub(1, Relaxed);
        load.last_took_ms.store(began.elapsed().as_millis() as u64, Relaxed);
        if load.is_checked_alone() {
            load.ended.notify_waiters();
        }
    }
}

impl Load {
    pub fn add(&self) -> InFlight<'_> {
        self.in_flight.fetch_add(1, Relaxed);
        InFlight(self, Instant::now())
    }

    pub fn is_checked_alone(&self) -> bool {
        self.is_checked_alone.load(Relaxed)
    }

    pub async fn check<F: Future<Output = Answer>>(&self, pool: &Pool, ask: impl Fn() -> F) -> Answer {
        let (is_idle, mut refusals) = (|| self.in_flight.load(Relaxed) == 0, 0);
        let answer = loop {
            let was_alone = is_idle() && pool.connections() <= 1;
            let answer = ask().await;
            let patience = match answer.outcome {
                _ if answer.was_not_tried() => {
                    tokio::time::sleep(MOMENT).await;
                    continue;
                }
                _ if was_alone && pool.connections() == 0 => break answer,
                Outcome::TimedOut => Duration::MAX,
                Outcome::NotNow { .. } | Outcome::Lost if refusals < REFUSALS => {
                    refusals += 1;
                    PATIENCE.max(2 * Duration::from_millis(self.last_took_ms.load(Relaxed)))
                }
                _ => break answer,
            };
            self.is_checked_alone.store(true, Relaxed);
            pool.close_idle();
            if !is_idle() && tokio::time::timeout(patience, self.ended.notified()).await.is_err() {
                break answer;
            }
            if answer.outcome == Outcome::TimedOut || refusals > 1 || pool.connections() == 0 {
                tokio::time::sleep(MOMENT).await;
            }
        };
        self.is_checked_alone.store(false, Relaxed);
        answer
    }
}
