//! A fixed rate, on the caller's clock.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::clock::{Clock, FakeRelativeClock};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};

/// Bursts this long make up for late timers, and add at most 5% to any one second.
const BURST: Duration = Duration::from_millis(50);

pub struct Rate {
    limiter: RateLimiter<NotKeyed, InMemoryState, FakeRelativeClock, NoOpMiddleware<Nanos>>,
    now: Instant,
    /// When the permit comes that was last refused.
    next: Instant,
}

impl Rate {
    /// One permit every `gap`; `None` if the gap is zero.
    pub fn new(now: Instant, gap: Duration) -> Option<Self> {
        let burst = NonZeroU32::new(BURST.div_duration_f64(gap) as u32).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::with_period(gap)?.allow_burst(burst);
        let limiter = RateLimiter::direct_with_clock(quota, FakeRelativeClock::default());
        Some(Self { limiter, now, next: now })
    }

    /// When there will be a permit, if it is known that there is none now.
    pub fn allows_at(&self, now: Instant) -> Option<Instant> {
        Some(self.next).filter(|next| now < *next)
    }

    /// Takes a permit, or tells when there will be one.
    pub fn take(&mut self, now: Instant) -> Result<(), Instant> {
        let clock = self.limiter.clock();
        clock.advance(now.saturating_duration_since(self.now));
        self.now = self.now.max(now);
        self.limiter
            .check()
            .map_err(|denied| self.now + denied.wait_time_from(clock.now()))
            .inspect_err(|next| self.next = *next)
    }
}
