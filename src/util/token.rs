//! Random names.

use std::hash::{BuildHasher, RandomState};

/// Letters and digits that no other process will come up with, or guess.
pub fn unique_token() -> String {
    // `RandomState` is keyed by the operating system, where `fastrand` starts from the clock.
    let random = RandomState::new();
    format!("{:016x}{:08x}", random.hash_one(0), random.hash_one(1) as u32)
}
