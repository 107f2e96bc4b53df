//! How far to pull ahead during an outage, in case it is only a run of bad messages.
//!
//! What is passed over waits in the retry queue, at no cost. The reach doubles every few seconds, so a long run is
//! soon crossed. It is capped, so that a real outage does not move the whole backlog.

use std::time::{Duration, Instant};

const FIRST_REACH: f64 = 12.0;
const DOUBLES_EVERY: Duration = Duration::from_millis(2200);
/// The cap, to which is added what the app accepted in about the last [`RECENT`].
const MAX_REACH: f64 = 10_000.0;
const RECENT: Duration = Duration::from_secs(10);
/// Beyond that, enough for each probe to have a new message.
const EACH_SECOND: f64 = 10.0;

pub struct Lookahead {
    /// Messages accepted, fading with time, and when that was last brought up to date.
    accepted: (f64, Instant),
    /// When the probing began, and how many messages have been pulled since.
    outage: Option<(Instant, usize)>,
    /// The stream has removed a held message since then. All that is pulled may become a dead letter that way.
    stream_removes: bool,
}

impl Lookahead {
    pub fn new(now: Instant) -> Self {
        Self { accepted: (0.0, now), outage: None, stream_removes: false }
    }

    pub fn accepted(&mut self, messages: usize) {
        self.accepted.0 += messages as f64;
    }

    pub fn pulled(&mut self) {
        if let Some((_, pulled)) = &mut self.outage {
            *pulled += 1;
        }
    }

    pub fn removed(&mut self) {
        self.stream_removes = true;
    }

    pub fn tick(&mut self, now: Instant, probing: bool) {
        self.stream_removes &= probing;
        self.outage = probing.then(|| self.outage.unwrap_or((now, 0)));
        let (accepted, age) = (self.accepted.0, now - self.accepted.1);
        if !probing && age >= RECENT / 10 {
            self.accepted = (accepted * (-age.div_duration_f64(RECENT)).exp(), now);
        }
    }

    /// How many more messages to pull, for one of so many `sidecars`.
    pub fn wanted(&self, now: Instant, sidecars: u32) -> usize {
        let Some((began, pulled)) = self.outage.filter(|_| !self.stream_removes) else { return 0 };
        let doubled = FIRST_REACH * (now - began).div_duration_f64(DOUBLES_EVERY).exp2();
        let reach = doubled.min(MAX_REACH + self.accepted.0) + EACH_SECOND * (now - began).as_secs_f64();
        ((reach / f64::from(sidecars)) as usize).saturating_sub(pulled)
    }
}
