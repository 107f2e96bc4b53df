//! Names the failure group of an error: errors that differ only in ids, numbers, addresses and times are one.

mod mask;
mod summary;
#[cfg(test)]
mod tests;

use sha2::{Digest, Sha256};

use crate::message::json;
use crate::policy::Reason;
use crate::util::text;
use mask::mask;
pub use summary::error_summary;

/// The same for all failures of one cause. It is stored with each entry.
pub fn fingerprint(reason: Reason, status: Option<u16>, error: &str) -> String {
    let shape = format!("{} {} {}", reason.name(), status.unwrap_or(0), mask(&text::composed(&error_summary(error))));
    Sha256::digest(shape).iter().take(4).map(|byte| format!("{byte:02x}")).collect()
}

/// Whether the group that is stored with this error may be one of its own, as the first release made it.
pub fn is_decomposed(error: &str) -> bool {
    let error = (!error.is_ascii() || error.contains("\\u")).then(|| json::unescape(error));
    error.is_some_and(|error| text::composed(&error) != error)
}
