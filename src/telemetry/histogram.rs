//! The spread of recent durations, in constant memory.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// Eight buckets to each doubling keep a quantile within 7%, from a microsecond to over a month.
const BUCKETS: usize = 8 * 40;
/// Quantiles are of the present generation and the one before.
const GENERATION: Duration = Duration::from_secs(60);

/// In seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quantiles {
    pub p50: f64,
    pub p99: f64,
}

#[derive(Clone, Debug)]
pub struct Histogram {
    generations: [Vec<u32>; 2],
    began: Instant,
}

impl Histogram {
    pub fn new(now: Instant) -> Self {
        Self { generations: Default::default(), began: now }
    }

    pub fn record(&mut self, now: Instant, duration: Duration) {
        self.rotate(now);
        let micros = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX);
        let shift = (micros | 8).ilog2() - 3;
        let bucket = (8 * shift as usize + (micros >> shift) as usize).min(BUCKETS - 1);
        let counts = &mut self.generations[0];
        counts.resize(counts.len().max(bucket + 1), 0);
        counts[bucket] = counts[bucket].saturating_add(1);
    }

    /// `None` if nothing was recorded in the last minute or two.
    pub fn recent_quantiles(&mut self, now: Instant) -> Option<Quantiles> {
        self.rotate(now);
        self.quantiles()
    }

    pub fn quantiles(&self) -> Option<Quantiles> {
        let count = |bucket: usize| {
            self.generations.iter().filter_map(|counts| counts.get(bucket)).map(|n| f64::from(*n)).sum::<f64>()
        };
        let total: f64 = (0..BUCKETS).map(count).sum();
        let quantile = |share: f64| {
            let mut below = 0.0;
            let bucket = (0..BUCKETS).find(|bucket| {
                below += count(*bucket);
                below > 0.0 && below >= share * total
            })?;
            let shift = (bucket / 8).saturating_sub(1);
            Some((((bucket - 8 * shift) as f64 + 0.5) * (shift as f64).exp2()).round() / 1e6)
        };
        Some(Quantiles { p50: quantile(0.5)?, p99: quantile(0.99)? })
    }

    fn rotate(&mut self, now: Instant) {
        let age = now.saturating_duration_since(self.began);
        if age >= GENERATION {
            let last = std::mem::take(&mut self.generations[0]);
            self.generations[1] = if age < 2 * GENERATION { last } else { Vec::new() };
            self.began = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_close_and_old_times_are_forgotten() {
        let now = Instant::now();
        let mut histogram = Histogram::new(now);
        (1..=1000).for_each(|millis| histogram.record(now, Duration::from_millis(millis)));
        let Quantiles { p50, p99 } = histogram.recent_quantiles(now + GENERATION).unwrap();
        assert!((p50 / 0.5 - 1.0).abs() < 0.07 && (p99 / 0.99 - 1.0).abs() < 0.07, "{p50} {p99}");
        assert_eq!(histogram.recent_quantiles(now + 2 * GENERATION), None);
    }
}
