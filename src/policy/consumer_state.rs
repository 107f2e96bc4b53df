//! The consumer, as the server described it.

use std::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct ConsumerState {
    pub asked: Instant,
    /// It is empty, paused, or at `max_ack_pending`.
    pub nothing_new: bool,
    /// There are new messages, but no memory to take one.
    pub memory_full: bool,
    /// Other workers pull from it too.
    pub has_peers: bool,
    pub pending: u64,
    pub unacknowledged: u64,
    pub max_ack_pending: Option<u64>,
}
