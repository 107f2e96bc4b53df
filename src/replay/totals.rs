//! What a replay has come to so far, and when it should stop by itself.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use crate::config::Scope;
use crate::policy::{Reason, State};
use crate::store::fingerprint;

/// "Most are failing" is decided from the latest outcomes, once there are enough.
const MIN_OUTCOMES: usize = 20;
const MAX_OUTCOMES: usize = 100;
const MAX_CAUSES: usize = 5;

pub enum ReplayResult {
    Processed,
    Failed(String),
    /// It is in the replay queue, and nobody waits for it.
    Queued,
    /// Someone cancelled it, and it is back in the DLQ.
    Cancelled,
    PayloadMissing,
    /// Someone else had replayed or deleted it.
    Skipped,
}

/// Why no more entries are sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StopReason {
    Interrupted,
    Cancelled,
    MostAreFailing,
    NoSidecar(Scope),
    Error(String),
}

/// `selected` is always the sum of the next three.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    pub selected: u64,
    pub processed: u64,
    pub failed: u64,
    pub remaining: u64,
    /// Two parts of `remaining`: left in a replay queue, and not sent because the payload is missing.
    pub queued: u64,
    pub payload_missing: u64,
    pub skipped: u64,
    /// The first few causes of failure: each one's fingerprint, an example and a count.
    #[serde(skip)]
    pub causes: BTreeMap<String, (String, u64)>,
    #[serde(skip)]
    pub stop_reason: Option<StopReason>,
    /// A replay queue that is not moving: its app's state, or `None` if it has no sidecar.
    #[serde(skip)]
    pub waiting_on: Option<(Scope, Option<State>)>,
    #[serde(skip)]
    latest_failed: VecDeque<bool>,
}

impl Totals {
    pub fn new(selected: u64) -> Self {
        Self { selected, remaining: selected, ..Self::default() }
    }

    /// How many have been dealt with, one way or another.
    pub fn finished(&self) -> u64 {
        self.processed + self.failed + self.queued + self.payload_missing + self.skipped
    }

    /// How much wider the window may be than at the start.
    pub(super) fn window_growth(&self, keep_going: bool) -> usize {
        (self.processed + self.queued + self.skipped + if keep_going { self.failed } else { 0 }) as usize
    }

    pub(super) fn add(&mut self, result: anyhow::Result<ReplayResult>, keep_going: bool) {
        match result {
            Ok(ReplayResult::Processed) => {
                self.processed += 1;
                self.note_outcome(false, keep_going);
            }
            Ok(ReplayResult::Failed(cause)) => {
                self.failed += 1;
                self.note_outcome(true, keep_going);
                let group = fingerprint(Reason::Failed, None, &cause);
                if self.causes.len() < MAX_CAUSES || self.causes.contains_key(&group) {
                    self.causes.entry(group).or_insert((cause, 0)).1 += 1;
                }
            }
            Ok(ReplayResult::Queued) => self.queued += 1,
            Ok(ReplayResult::Cancelled) => drop(self.stop_reason.get_or_insert(StopReason::Cancelled)),
            Ok(ReplayResult::PayloadMissing) => self.payload_missing += 1,
            Ok(ReplayResult::Skipped) => (self.skipped, self.selected) = (self.skipped + 1, self.selected - 1),
            Err(error) => drop(self.stop_reason.get_or_insert(StopReason::Error(format!("{error:#}")))),
        }
        self.remaining = self.selected - self.processed - self.failed;
    }

    fn note_outcome(&mut self, failed: bool, keep_going: bool) {
        self.latest_failed.push_front(failed);
        self.latest_failed.truncate(MAX_OUTCOMES);
        let failures = || self.latest_failed.iter().filter(|failed| **failed).count();
        if failed
            && !keep_going
            && self.latest_failed.len() >= MIN_OUTCOMES
            && 2 * failures() > self.latest_failed.len()
        {
            self.stop_reason.get_or_insert(StopReason::MostAreFailing);
        }
    }
}
