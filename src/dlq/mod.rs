//! Dead letters: the stored format, writing each once, selecting and grouping them.

mod format;
pub mod group;
mod parts;
mod record;
mod select;
mod shelf;
mod streams;
pub mod view;
mod writer;

pub use format::Head;
pub use record::{Kind, Record};
pub use select::{Entries, Selection};
pub use shelf::{Entry, Put, Shelf};
pub use streams::{ensure_stream, stream_config};
pub use writer::Writer;
