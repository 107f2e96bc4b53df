//! Sorts waits into classes so narrow that, within one, messages fall due in nearly the order written.
//!
//! Then only the oldest of each class needs watching, however many wait, and the server keeps no timer.
//! A message is late by at most the width of its class: half a second, or a 32nd of its wait.

use std::time::Duration;

const UNIT_MILLIS: u64 = 500;
const SIGNIFICANT_BITS: u32 = 6;

/// The longest wait of this wait's class, in milliseconds.
pub fn delay_class(wait: Duration) -> u64 {
    let units = u64::try_from(wait.as_millis()).unwrap_or(u64::MAX).div_ceil(UNIT_MILLIS);
    let width = 1 << (u64::BITS - units.leading_zeros()).saturating_sub(SIGNIFICANT_BITS);
    units.next_multiple_of(width).saturating_mul(UNIT_MILLIS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_is_narrow_and_there_are_few() {
        let waits = (0..2600).map(|step| 1.01f64.powi(step) as u64);
        let mut classes = std::collections::BTreeSet::new();
        for millis in waits {
            let class = delay_class(Duration::from_millis(millis));
            assert!(millis <= class && class - millis <= (millis / 32).max(500), "{millis} is in {class}");
            classes.insert(class);
        }
        assert!(classes.len() < 1000, "{} classes up to five years", classes.len());
    }
}
