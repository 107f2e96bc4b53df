//! How far to pull ahead: as much as the app clears in one round trip to the server, and no more.

use std::time::{Duration, Instant};

use super::meter::Meter;

/// Answers come in bursts, so the mean is too little. But a slow app's lone burst earns it nothing.
const MAX_ABOVE_MEAN: f64 = 4.0;

#[derive(Debug)]
pub struct Prefetch {
    round_trip: Duration,
    cleared: Meter,
    /// When the present round trip began, and what has been cleared in it.
    present: (Instant, usize),
    /// The most cleared in one round trip, lately.
    peak: f64,
}

impl Prefetch {
    pub fn new(now: Instant) -> Self {
        Self { round_trip: Duration::ZERO, cleared: Meter::new(now), present: (now, 0), peak: 0.0 }
    }

    pub fn cleared(&mut self, now: Instant, messages: usize) {
        self.cleared.add(now, messages as u32);
        if now - self.present.0 > self.round_trip {
            self.present = (now, 0);
            self.peak *= 0.99;
        }
        self.present.1 += messages;
        self.peak = self.peak.max(self.present.1 as f64);
    }

    pub fn messages(&mut self, now: Instant, round_trip: Duration) -> usize {
        self.round_trip = round_trip;
        self.peak.min(MAX_ABOVE_MEAN * self.cleared.last_second(now) * round_trip.as_secs_f64()) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_one_round_trips_worth() {
        for (gap, expected) in [(Duration::from_micros(100), 21), (Duration::from_millis(100), 0)] {
            let (start, round_trip) = (Instant::now(), Duration::from_millis(2));
            let mut prefetch = Prefetch::new(start);
            prefetch.messages(start, round_trip);
            (0..21_000).for_each(|answer| prefetch.cleared(start + gap * answer, 1));
            assert_eq!(prefetch.messages(start + gap * 21_000, round_trip), expected);
        }
    }
}
