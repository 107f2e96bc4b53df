//! Whether a fix worked, by a consumer's figures from before it and from after.

use serde::{Serialize, Serializer};

use super::measure::{Backlog, KEEPING_UP, Rates};
use crate::util::text::number;

/// Arrivals below this share of the earlier ones are a dip in traffic.
const DIP: f64 = 0.8;

#[derive(Clone, Debug, Serialize)]
pub struct Verification {
    pub verdict: VerifyResult,
    pub checks: Vec<Check>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerifyResult {
    Proven,
    /// The consumer keeps up, but with less traffic than before.
    NotProven,
    NotFixed,
}

impl VerifyResult {
    pub fn name(self) -> &'static str {
        match self {
            Self::Proven => "proven",
            Self::NotProven => "not proven",
            Self::NotFixed => "not fixed",
        }
    }
}

impl Serialize for VerifyResult {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub passed: bool,
    pub evidence: String,
}

impl Verification {
    /// It `has_fault` if it still has a finding above info.
    pub fn of((before, then): (Backlog, Rates), (after, now): (Backlog, Rates), has_fault: bool) -> Self {
        // With no arrivals, one that is stuck or gives up on everything would pass each check on zeros.
        let finishes_nothing = has_fault && now.acks == 0.0;
        let why = if finishes_nothing { "; it finishes nothing, and has a finding" } else { "" };
        let (was, is) = (before.pending as f64, after.pending as f64);
        let check = |name, passed, evidence| Check { name, passed, evidence };
        let mut checks = vec![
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
                !finishes_nothing
                    && (now.acks >= KEEPING_UP * now.arrivals || (is == 0.0 && now.acks >= DIP * now.arrivals)),
                format!("{} a second against {}{why}", number(now.acks), number(now.arrivals)),
            ),
            check(
                "redeliveries stop",
                now.redeliveries <= 0.01 * now.acks,
                format!("{} a second before, {} now", number(then.redeliveries), number(now.redeliveries)),
            ),
        ];
        let same_load = check(
            "the load is as before",
            now.arrivals >= DIP * then.arrivals || now.acks >= KEEPING_UP * then.arrivals,
            format!("{} arrived a second before, {} now", number(then.arrivals), number(now.arrivals)),
        );
        let verdict = match (checks.iter().all(|check| check.passed), same_load.passed) {
            (true, true) => VerifyResult::Proven,
            (true, false) => VerifyResult::NotProven,
            (false, _) => VerifyResult::NotFixed,
        };
        checks.push(same_load);
        Self { verdict, checks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_consumer_that_finishes_nothing_is_fixed_only_if_it_has_no_fault() {
        let after = (Backlog { retries_waiting: Some(1), ..Backlog::default() }, Rates::default());
        let verdicts = [false, true].map(|has_fault| Verification::of(Default::default(), after, has_fault).verdict);
        assert_eq!(verdicts, [VerifyResult::Proven, VerifyResult::NotFixed]);
    }
}
