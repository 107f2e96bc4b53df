//! The NATS side. The server's traps, and the differences between its versions, are handled here and nowhere else.

mod ack;
mod api;
mod capabilities;
mod error;
mod event;
mod exact_subject;
#[cfg(test)]
mod fuzz;
pub mod info;
mod names;
mod pull;
mod queue_scan;
mod retry;
mod scan;
pub mod wire;

pub use ack::{Ack, PulledMessage, parse_ack_subject};
pub use api::{JetStream, Lookup, Stored};
pub use error::{Error, code, found};
pub use event::ConsumerEvent;
pub use exact_subject::exact_subject;
pub use names::durable_name;
pub use pull::{PullEvent, PullFrame, Puller};
pub use queue_scan::QueueScan;
pub use retry::{BRIEFLY, Retrier, UNTIL_ANSWERED, UNTIL_DONE, retry};
pub use scan::Scan;
pub use wire::IfUnreachable;
