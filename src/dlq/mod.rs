//! What operators do with dead letters: select, group, export, import and delete them.

mod export;
pub mod groups;
mod import;
mod plan;
mod select;
pub mod view;

pub use export::Export;
pub use import::Import;
pub use plan::{Plan, PlannedEntry};
pub use select::{Entries, Selection};
