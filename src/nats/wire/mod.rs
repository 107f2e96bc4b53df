//! The NATS client protocol.
//!
//! redrive speaks it itself, because a dead letter must hold a message's
//! header bytes as they were. async-nats parses headers into an unordered
//! map, and drops the whole connection on one that is not UTF-8 or has an odd
//! name, which exhausts every message in flight beside it.
//!
//! Nothing is buffered across a reconnect: an ack sent late could acknowledge
//! another message of a re-created stream. Callers retry what must arrive.

mod client;
mod connect;
mod link;
mod login;
mod pem;
pub mod protocol;
mod shared;
mod tls;
mod tls_advice;
mod transport;
mod trust;
mod websocket;

pub use client::{Client, Subscription};
pub use connect::IfUnreachable;
pub use protocol::Frame;
