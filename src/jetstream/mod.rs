//! The NATS side. The server's traps are handled here, and nowhere else.

mod api;
mod delivery;
mod error;
#[cfg(test)]
mod fuzz;
pub mod info;
mod notice;
mod pull;
mod retry;
mod scan;
mod walk;
pub mod wire;

pub use api::{JetStream, Lookup, Stored};
pub use delivery::{Ack, Delivery, parse_ack_subject};
pub use error::{Error, code, found};
pub use notice::Notice;
pub use pull::{PullEvent, Pulled, Puller};
pub use retry::{for_a_while, impatiently, until_answered};
pub use scan::Scan;
pub use walk::Walk;
pub use wire::Patience;

/// A consumer name that reads like `subject` and is unique to it.
pub fn durable_name(prefix: &str, subject: &str) -> String {
    use sha2::Digest;
    let readable = subject.replace('*', "all").replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    let digest: String = sha2::Sha256::digest(subject).iter().take(6).map(|byte| format!("{byte:02x}")).collect();
    format!("{prefix}-{}-{digest}", crate::text::clip(&readable, 80))
}
