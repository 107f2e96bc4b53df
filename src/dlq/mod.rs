//! Dead letters: the stored format, writing each once, selecting and grouping them.

mod export;
mod format;
#[cfg(test)]
mod fuzz;
pub mod group;
mod import;
pub mod lane;
mod parts;
mod plan;
mod record;
mod select;
mod shelf;
pub mod stats;
mod streams;
pub mod view;
mod writer;

pub use export::Export;
pub use format::Head;
pub use import::Import;
pub use plan::{Pick, Plan};
pub use record::{Kind, Record};
pub use select::{Entries, Selection};
pub use shelf::{Entry, Put, Shelf};
pub use streams::{ensure_stream, shelf_config, stream_config};
pub use writer::Writer;
