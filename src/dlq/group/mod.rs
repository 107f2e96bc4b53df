//! Failure groups: errors that differ only in ids, numbers, addresses and times are one.

mod mask;
mod telling;
#[cfg(test)]
mod tests;

use sha2::{Digest, Sha256};

use crate::policy::Reason;
use mask::mask;
pub use telling::telling_part;

/// A short name that is the same for all failures of one cause.
pub fn name(reason: Reason, status: Option<u16>, error: &str) -> String {
    let shape = format!("{} {} {}", reason.name(), status.unwrap_or(0), mask(&telling_part(error)));
    Sha256::digest(shape).iter().take(4).map(|byte| format!("{byte:02x}")).collect()
}
