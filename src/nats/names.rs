//! Names for the consumers that redrive creates for itself.

use sha2::{Digest, Sha256};

use crate::util::text;

/// A consumer name that reads like `subject` and is unique to it.
pub fn durable_name(prefix: &str, subject: &str) -> String {
    let readable = subject.replace('*', "all").replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    let digest: String = Sha256::digest(subject).iter().take(6).map(|byte| format!("{byte:02x}")).collect();
    format!("{prefix}-{}-{digest}", text::clip(&readable, 80))
}
