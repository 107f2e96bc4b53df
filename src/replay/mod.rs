//! Sends dead letters, or messages that are still in their stream, again, and finds out what became of them.
//!
//! An entry is deleted only after its copy is confirmed, so a kill at any step leaves the message
//! in the DLQ, in the replay queue, or in both.

mod cancel;
mod correction;
mod enqueue;
mod options;
mod prepared;
mod preview;
pub mod reprocess;
pub mod republish;
mod run;
mod sidecars;
mod totals;
mod window;

pub use cancel::{Cancelled, cancel, is_cancellable};
pub use correction::Correction;
pub use options::{Destination, Options};
pub use prepared::{Replay, Source};
pub use totals::{StopReason, Totals};
