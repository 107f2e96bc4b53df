//! The NATS client, which is async-nats: for the JetStream API, writes to redrive's own streams, and the services API.
//!
//! It must never be subscribed to a subject that has a user's name in it, nor be sent a user's
//! message other than inside JSON. Those are for the raw link.

mod handle;
mod header_map;
mod open;

pub use handle::Client;
