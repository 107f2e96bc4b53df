//! How many messages a worker is given ahead of its answers.
//!
//! Enough that it never waits, and so few that they do not wait long for it. One that handles many at once shows that
//! by answering them as fast as it answers one, or out of order.

use std::time::Duration;

/// A message may wait so long behind others.
const AHEAD: Duration = Duration::from_millis(20);
/// A slow worker that takes one at a time is tried with two only after so many answers.
const BETWEEN_TRIES: u32 = 32;
/// Silence alone earns no more than this.
const MAX_FOR_SILENCE: usize = 64;

pub struct Window {
    pub size: usize,
    max: usize,
    /// Another worker could take what this one has waiting.
    has_peers: bool,
    /// How long an answer takes with nothing ahead of it.
    base: Duration,
    last_took: Duration,
    /// The most older messages that an answer has passed.
    passed: usize,
    next_try: u32,
}

/// Of one answer.
pub struct Timing {
    pub took: Duration,
    /// How many messages the worker had when it got this one, and how many of those it still has.
    pub ahead: usize,
    pub older: usize,
}

impl Window {
    pub fn new(max: usize, has_peers: bool) -> Self {
        let size = if has_peers { 1 } else { max.min(2) };
        Self { size, max, has_peers, base: Duration::MAX, last_took: Duration::ZERO, passed: 0, next_try: 0 }
    }

    /// For the worker that takes this one's place.
    pub fn anew(&self) -> Self {
        Self::new(self.max, self.has_peers)
    }

    pub fn answered(&mut self, Timing { took, ahead, older }: Timing) {
        self.base = if ahead == 0 { took } else { self.base.min(took) };
        (self.last_took, self.passed) = (took, self.passed.max(older));
        let without_waiting = self.base + self.base / 4;
        let factor =
            if took <= without_waiting { 2.0 } else { (without_waiting + AHEAD).div_duration_f64(took).min(2.0) };
        let fitting = ((ahead + 1) as f64 * factor) as usize;
        if factor < 1.0 {
            (self.size, self.next_try) = (self.size.min(fitting), BETWEEN_TRIES);
        } else if self.size == 1 && self.next_try > 0 {
            self.next_try -= 1;
        } else if fitting > self.size {
            self.size += 1;
        }
        let least = if self.passed == 0 && self.has_peers && self.base > AHEAD { 1 } else { 2 * self.passed + 2 };
        self.size = self.size.max(least).min(self.max);
    }

    /// It has read all that it was given, and has said nothing for so long. It may be one that collects several.
    /// Tells whether the window has grown.
    pub fn is_silent(&mut self, silence: Duration) -> bool {
        let patience = Duration::from_millis(if self.has_peers { 2000 } else { 100 }).max(2 * self.last_took);
        let size = (2 * self.size).min(MAX_FOR_SILENCE).min(self.max);
        let grows = silence >= patience && size > self.size;
        self.size = if grows { size } else { self.size };
        grows
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// The sizes over 3,000 messages, for a worker that takes `each` over one and handles so many `at_once`.
    fn sizes(each: Duration, at_once: usize) -> Vec<usize> {
        let (mut window, mut now, mut sizes) = (Window::new(1024, true), Duration::ZERO, Vec::new());
        let mut given: VecDeque<(Duration, Duration, usize)> = VecDeque::new();
        while sizes.len() < 3000 {
            while given.len() < window.size {
                let starts = given.len().checked_sub(at_once).map_or(now, |index| given[index].1);
                given.push_back((now, starts + each, given.len()));
            }
            let (sent, ends, ahead) = given.pop_front().unwrap();
            now = ends;
            window.answered(Timing { took: now - sent, ahead, older: 0 });
            sizes.push(window.size);
        }
        sizes.split_off(2000)
    }

    #[test]
    fn it_fits_the_worker() {
        for (micros, at_once, expected) in [
            (10, 1, 1024..=1024),
            (1000, 1, 18..=24),
            (500_000, 1, 1..=2),
            (100_000, 5000, 1024..=1024),
            (100_000, 16, 12..=34),
        ] {
            let sizes = sizes(Duration::from_micros(micros), at_once);
            assert!(sizes.iter().all(|size| expected.contains(size)), "{micros} µs, {at_once} at once: {sizes:?}");
        }
        assert!(sizes(Duration::from_secs(1), 1).iter().filter(|size| **size > 1).count() < 100);
    }
}
