//! Waiting for a deadline that may not be set, or for the next period.

use std::time::{Duration, Instant};

use tokio::time::{Interval, MissedTickBehavior};

/// Waits until then, or for ever.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

/// Ticks first after one `period`, and does not catch up on ticks that it missed.
pub fn every(period: Duration) -> Interval {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
