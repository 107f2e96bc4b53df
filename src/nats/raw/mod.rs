//! The raw link: a second connection, for users' bytes.
//!
//! A dead letter must hold a message's header bytes as they were. async-nats parses headers into an
//! unordered map, and drops the whole connection on a header or a subject that it cannot parse, which
//! exhausts every message in flight beside it. `tests/it/connect/raw_link.rs` fails when that ends.
//!
//! Nothing is buffered across a reconnect: an ack sent late could acknowledge
//! another message of a re-created stream. Callers retry what must arrive.

mod handle;
mod open;
pub(super) mod protocol;
mod shared;
mod socket;
mod subscriptions;
mod websocket;

pub use handle::{RawLink, Subscription};
pub use protocol::Frame;
