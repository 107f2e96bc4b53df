//! How an operator wants entries replayed.

use std::time::Duration;

use bytes::Bytes;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Destination {
    #[default]
    ReplayQueue,
    OriginalSubject,
    Subject(String),
}

#[derive(Clone, Default)]
pub struct Options {
    pub destination: Destination,
    /// A corrected body.
    pub data: Option<Bytes>,
    /// The time between two messages.
    pub rate: Option<Duration>,
    pub no_wait: bool,
    pub keep_going: bool,
}
