//! A learned rate, for an app that refuses by requests a second.
//!
//! A limit on requests in flight cannot serve such an app: with a quick
//! handler, even one at a time is far too fast.

use std::time::{Duration, Instant};

use super::meter::Meter;

const SLOWEST: f64 = 1.0;
const CUT: f64 = 0.96;
/// A busy app that refuses a smaller share than this is not helped by slowing down.
const NOISE: f64 = 0.015;
/// Refusals this close together make one cut.
const BETWEEN_CUTS: Duration = Duration::from_millis(200);
/// A timer that fires this late costs no throughput.
const SLACK: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub struct LearnedRate {
    accepted: Meter,
    /// Refusals within a second of the first of them.
    refusals: Option<(Instant, u32)>,
    cut: Option<Cut>,
    next: Instant,
}

#[derive(Clone, Copy, Debug)]
struct Cut {
    at: Instant,
    rate: f64,
    /// One refusal may be an accident, so the first cut is undone within moments.
    first: bool,
}

impl LearnedRate {
    pub fn new(now: Instant) -> Self {
        Self { accepted: Meter::new(now), refusals: None, cut: None, next: now }
    }

    /// Requests a second: creeping up past the rate that was refused, then ever faster.
    fn rate(&self, now: Instant) -> Option<f64> {
        let cut = self.cut?;
        let age = now.saturating_duration_since(cut.at).as_secs_f64().min(60.0);
        Some(cut.rate * if cut.first { (4.0 * age).exp2() } else { 1.0 + 0.01 * age + 0.005 * age.powi(4) })
    }

    pub fn next_send(&self) -> Option<Instant> {
        self.cut.map(|_| self.next)
    }

    pub fn sent(&mut self, now: Instant) {
        let Some(rate) = self.rate(now) else { return };
        self.next = self.next.max(now.checked_sub(SLACK).unwrap_or(now)) + Duration::from_secs_f64(1.0 / rate);
        if rate > 4.0 * self.accepted.last_second(now).max(25.0) {
            self.lift();
        }
    }

    pub fn accepted(&mut self, now: Instant) {
        self.accepted.add(now, 1);
    }

    pub fn refused(&mut self, now: Instant) {
        if self.cut.is_some_and(|cut| now < cut.at + BETWEEN_CUTS) {
            return;
        }
        let measured = self.accepted.last_second(now);
        let (since, count) =
            self.refusals.filter(|(since, _)| now < *since + Duration::from_secs(1)).unwrap_or((now, 0));
        self.refusals = Some((since, count + 1));
        if f64::from(count + 1) < measured * NOISE {
            return;
        }
        self.refusals = None;
        let rate = self.rate(now).map_or(measured, |rate| (rate + measured.min(rate)) / 2.0);
        self.cut = Some(Cut { at: now, rate: (rate * CUT).max(SLOWEST), first: self.cut.is_none() });
    }

    pub fn lift(&mut self) {
        self.cut = None;
    }
}
