//! What operators do with entries: select, count, export, import, move, delete and restore them.

pub mod action_view;
pub mod backlog;
mod creation;
mod entries;
mod export;
pub mod groups;
pub mod held_keys;
pub mod history;
mod import;
pub mod jq;
mod plan;
mod removal;
mod restore;
pub mod retries;
mod scanned;
mod search;
mod selection;
pub mod view;

pub use creation::retry_stream_for_new_dlq;
pub use entries::{Entries, is_retry_queue};
pub use export::Export;
pub use import::Import;
pub use plan::{Ending, Plan, PlannedEntry};
pub use removal::{Removal, Removed};
pub use restore::Restore;
pub use scanned::Scanned;
pub use selection::Selection;
