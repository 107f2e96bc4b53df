//! The `max_bytes` of redrive's streams, on an account that requires one. The server reserves it in full.

use serde_json::Value;

/// What is taken to be free where the account sets no total. The server's own limit shows only as a refusal.
const ASSUMED_FREE: u64 = 512 << 20;
const LARGEST: u64 = 1 << 30;
/// Below this a stream is of no use.
pub const SMALLEST: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// Whole messages. Full, the stream refuses new ones.
    Entries,
    /// They stay after they are read, so a stream with a size drops the oldest, or it would be full for days.
    Advisories,
    /// Leases and holds, which are small, and must not be dropped.
    Markers,
}

impl Contents {
    /// A small share of what is `free` for one replica, and room for the largest message if that can be spared.
    pub fn size(self, free: Option<u64>, max_payload: u64) -> u64 {
        let free = free.unwrap_or(ASSUMED_FREE);
        let size = match self {
            Self::Entries => (free / 8).max(max_payload.saturating_mul(2).min(free / 3)),
            Self::Advisories | Self::Markers => free / 32,
        };
        size.clamp(SMALLEST, LARGEST)
    }

    pub fn set_size(self, config: &mut Value, size: u64) {
        config["max_bytes"] = size.into();
        if self == Self::Advisories {
            config["discard"] = "old".into();
        }
    }
}

/// What to try after a refusal. The step is large, so that the stream seldom takes the last of a server's room.
pub fn smaller(size: u64) -> Option<u64> {
    (size > SMALLEST).then_some((size / 8).max(SMALLEST))
}
