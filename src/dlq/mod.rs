//! What operators do with dead letters: select, group, export, import and delete them.

mod entries;
mod export;
pub mod groups;
mod import;
mod plan;
mod selection;
pub mod view;

pub use entries::Entries;
pub use export::Export;
pub use import::Import;
pub use plan::{Plan, PlannedEntry, Removal};
pub use selection::Selection;
