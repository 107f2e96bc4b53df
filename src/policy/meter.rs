//! How often something happened in the last second.

use std::time::{Duration, Instant};

const TENTH: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Meter {
    /// The count in each tenth of the last second, and the number of the newest tenth.
    counts: [u32; 10],
    tenth: u64,
    start: Instant,
}

impl Meter {
    pub fn new(now: Instant) -> Self {
        Self { counts: [0; 10], tenth: 0, start: now }
    }

    pub fn add(&mut self, now: Instant, count: u32) {
        self.roll(now);
        self.counts[(self.tenth % 10) as usize] += count;
    }

    pub fn last_second(&mut self, now: Instant) -> f64 {
        self.roll(now);
        let window = 0.9 + 0.1 * (now - self.start).div_duration_f64(TENTH).fract();
        f64::from(self.counts.iter().sum::<u32>()) / window
    }

    fn roll(&mut self, now: Instant) {
        let tenth = (now - self.start).as_millis() as u64 / TENTH.as_millis() as u64;
        for stale in (self.tenth + 1..=tenth).take(10) {
            self.counts[(stale % 10) as usize] = 0;
        }
        self.tenth = self.tenth.max(tenth);
    }
}
