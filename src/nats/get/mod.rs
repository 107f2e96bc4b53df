//! Reading one message of a stream.

mod across_leaf;
mod by_consumer;
mod direct;
mod from_leader;
mod lookup;
mod next_sequence;

pub use direct::exact_subject;
pub use lookup::{Lookup, Stored};
