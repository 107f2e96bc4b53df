//! Where messages are stored: the format, and one [`EntryStore`] that each of redrive's streams builds on.

mod allowance;
mod capacity;
mod delay_class;
mod dlq;
mod dlq_writer;
mod entry_store;
mod fingerprint;
pub mod format;
#[cfg(test)]
mod fuzz;
pub mod history_stream;
mod key_subjects;
pub mod neighbours;
mod notices;
mod order_stream;
mod orphan_parts;
mod parked;
mod parts;
mod record;
pub mod replay_queue;
mod replay_stream;
mod retry_stream;
mod sizing;
mod streams;
mod write;

pub use dlq::Dlq;
pub use dlq_writer::DlqWriter;
pub use entry_store::{Entry, EntryStore};
pub use fingerprint::fingerprint;
pub use format::Head;
pub use notices::{Custody, Notice, Notices, RECALL_LASTS, Recalled, Sighting, Woken};
pub use order_stream::{Hold, Lease, OrderStream};
pub use parked::{Front, ParkedKeys};
pub use record::{Cause, EntryKind, Parked, Record, Wait};
pub use replay_queue::ReplayQueue;
pub use replay_stream::ReplayStream;
pub use retry_stream::{Promotion, RetryStream, WaitingClass};
pub use sizing::Contents;
pub use streams::{ensure_stream, stream_config};
pub use write::{NoRoom, Put};
