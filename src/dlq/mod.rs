//! What operators do with entries: select, count, export, import, move and delete them.

pub mod backlog;
mod creation;
mod entries;
mod export;
pub mod groups;
pub mod held_keys;
mod import;
mod plan;
pub mod retries;
mod selection;
pub mod view;

pub use creation::retry_stream_for_new_dlq;
pub use entries::{Entries, is_retry_queue};
pub use export::Export;
pub use import::Import;
pub use plan::{Ending, Plan, PlannedEntry, Removal};
pub use selection::Selection;
