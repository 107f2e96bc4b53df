//! Judges a fix, by a diagnosis from before it and one from after.

use serde::Serialize;

use super::Diagnosis;
use super::measure::KEEPING_UP;
use crate::util::text::number;

/// Arrivals below this share of the earlier ones are a dip in traffic.
const DIP: f64 = 0.8;

#[derive(Clone, Debug, Serialize)]
pub struct Verification {
    /// `proven`, `not proven` or `not fixed`.
    pub verdict: &'static str,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub passed: bool,
    pub evidence: String,
}

impl Verification {
    pub fn of(before: &Diagnosis, after: &Diagnosis) -> Self {
        let (then, now) = (before.rates, after.rates);
        let (was, is) = (before.backlog.pending as f64, after.backlog.pending as f64);
        let check = |name, passed, evidence| Check { name, passed, evidence };
        let checks = vec![
            check(
                "pending falls",
                now.growth_per_minute < 0.0 || (is <= now.acks && now.acks >= DIP * now.arrivals),
                format!(
                    "{} before, {} now; arrivals less acks are {} a minute",
                    number(was),
                    number(is),
                    number(now.growth_per_minute.round())
                ),
            ),
            check(
                "acks meet arrivals",
                now.acks >= KEEPING_UP * now.arrivals || (is == 0.0 && now.acks >= DIP * now.arrivals),
                format!("{} a second against {}", number(now.acks), number(now.arrivals)),
            ),
            check(
                "redeliveries stop",
                now.redeliveries <= 0.01 * now.acks,
                format!("{} a second before, {} now", number(then.redeliveries), number(now.redeliveries)),
            ),
            check(
                "the load is as before",
                now.arrivals >= DIP * then.arrivals || now.acks >= KEEPING_UP * then.arrivals,
                format!("{} arrived a second before, {} now", number(then.arrivals), number(now.arrivals)),
            ),
        ];
        let verdict = match checks.iter().position(|check| !check.passed) {
            None => "proven",
            Some(3) => "not proven",
            Some(_) => "not fixed",
        };
        Self { verdict, checks }
    }

    pub fn is_proven(&self) -> bool {
        self.checks.iter().all(|check| check.passed)
    }
}
