//! Which sequences a contender has had, and when.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::samples::Samples;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// When the first message came.
    pub began: f64,
    /// The mean time that the handler really took.
    pub handler_ms: f64,
    /// The median from publish to handler, of the messages that say when they were sent.
    pub latency_us: f64,
    pub latency_p99_us: f64,
    /// The lowest and the highest of those.
    pub latency_range_us: [f64; 2],
}

/// Seconds on the one clock that all of the processes and languages share.
pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

pub struct Tally {
    seen: Vec<bool>,
    left: usize,
    latencies: Option<Samples>,
    pub outcome: Outcome,
}

impl Tally {
    pub fn new(first: usize, last: usize) -> Self {
        let seen = (0..=last).map(|sequence| sequence < first).collect();
        Self { seen, left: last + 1 - first, latencies: None, outcome: Outcome::default() }
    }

    pub fn count(&mut self, sequence: u64, body: &[u8]) {
        if self.outcome.began == 0.0 {
            self.outcome.began = now();
        }
        if let Some(sent) = body.strip_prefix(b"sent ").and_then(number) {
            self.latencies.get_or_insert_default().push(now() * 1e6 - sent as f64);
        }
        if std::mem::replace(&mut self.seen[sequence as usize], true) {
            return;
        }
        self.left -= 1;
        if self.left == 0 {
            if let Some(latencies) = &self.latencies {
                self.outcome.latency_us = latencies.median();
                self.outcome.latency_p99_us = latencies.p99();
                self.outcome.latency_range_us = [latencies.min(), latencies.max()];
            }
            eprintln!("done {}", serde_json::json!(self.outcome));
        }
    }
}

/// The number that `text` starts with.
pub fn number(text: &[u8]) -> Option<u64> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.map(|digit| u64::from(digit - b'0')).reduce(|number, digit| number * 10 + digit)
}
