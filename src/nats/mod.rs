//! The NATS side. The server's traps, and the differences between its versions, are handled here and nowhere else.

pub mod account;
mod ack;
pub mod ack_subject;
mod api;
mod capabilities;
mod client;
mod connection;
mod error;
mod event;
#[cfg(test)]
mod fuzz;
mod get;
pub mod info;
mod jetstream;
mod leaf_reads;
mod listing;
mod messages;
mod names;
mod pull;
mod queue_scan;
mod raw;
mod retry;
mod scan;
mod temporary;

pub use ack::{Ack, PulledMessage};
pub use client::Client;
pub use connection::tls::crypto_provider;
pub use error::{Error, code, found};
pub use event::ConsumerEvent;
pub use get::{Lookup, Stored, exact_subject};
pub use jetstream::JetStream;
pub use messages::Receipt;
pub use names::durable_name;
pub use pull::{PullEvent, PullFrame, Puller};
pub use queue_scan::QueueScan;
pub use raw::{Frame, RawLink, Subscription};
pub use retry::{BRIEFLY, MaybeTransient, Retrier, UNTIL_ANSWERED, UNTIL_DONE, retry};
pub use scan::Scan;

/// The largest `max_payload` that a server allows.
pub const LARGEST_PAYLOAD: usize = 64 << 20;
