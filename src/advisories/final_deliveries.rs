//! The messages that a sidecar has on their final delivery, whose advisories its own listener must not believe.
//!
//! When a sidecar is cut off for longer than `ack_wait` during a message's
//! last delivery, the server reports the message exhausted, although the app
//! may yet accept it. The sidecar knows better than the advisory.

use std::collections::VecDeque;
use std::sync::Arc;

use dashmap::DashSet;
use parking_lot::Mutex;

use crate::message::Time;

const REMEMBERED: usize = 20_000;

#[derive(Clone, Default)]
pub struct FinalDeliveries(Arc<Inner>);

#[derive(Default)]
struct Inner {
    held: DashSet<u64>,
    settled: Mutex<VecDeque<(u64, Time)>>,
}

impl FinalDeliveries {
    pub fn hold(&self, sequence: u64) {
        self.0.held.insert(sequence);
    }

    /// `late` is whether the server may have given up on it in the meantime.
    pub fn settle(&self, sequence: u64, published: Time, late: bool) {
        if late {
            let mut settled = self.0.settled.lock();
            settled.push_front((sequence, published));
            settled.truncate(REMEMBERED);
        }
        self.0.held.remove(&sequence);
    }

    pub fn holds(&self, sequence: u64) -> bool {
        self.0.held.contains(&sequence)
    }

    pub fn has_settled(&self, sequence: u64, published: Option<Time>) -> bool {
        self.0
            .settled
            .lock()
            .iter()
            .any(|settled| settled.0 == sequence && published.is_none_or(|time| time == settled.1))
    }
}
