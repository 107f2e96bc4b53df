//! Settings, parsed into types once.
//!
//! `catalog` declares each setting, `sources` finds its text, and `parsed` turns the texts into a `Config`,
//! once for each of the `consumers`.

pub mod catalog;
mod consumers;
mod context;
mod file;
#[cfg(test)]
mod fuzz;
mod invalid;
mod keys;
mod leftovers;
mod namespace;
mod nats;
mod parsed;
mod reader;
mod redact;
mod scope;
mod server;
mod slips;
mod source;
mod sources;
mod supplied;
mod text_file;
mod user_key;
pub mod values;
mod worker_environment;

pub use catalog::Setting;
pub use consumers::{each_consumer, parse};
pub use invalid::Invalid;
pub use leftovers::refuse_leftover;
pub use namespace::Namespace;
pub use nats::Nats;
pub use parsed::{App, Config, Console, Log, Order, Protocol, RetryQueueMode, Sidecar, Storage, Streams};
pub use redact::{HIDDEN, redacted, shown, shown_path};
pub use scope::Scope;
pub use server::{Server, server};
pub use source::{Pairs, Source};
pub use sources::Sources;
pub use supplied::Supplied;
pub use text_file::read_bytes;
pub use user_key::UserKey;
pub use values::AppAddress;
