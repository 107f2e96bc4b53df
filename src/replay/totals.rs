//! What a replay has come to so far, and when it should stop by itself.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use super::sidecars::Delay;
use crate::config::Scope;
use crate::policy::Reason;
use crate::store::fingerprint;

/// "Most are failing" is decided from the latest outcomes, once there are enough.
const MIN_OUTCOMES: usize = 20;
const MAX_OUTCOMES: usize = 100;
const MAX_CAUSES: usize = 5;

pub enum ReplayResult {
    Processed,
    /// A stream has stored its correction. Nobody knows what will come of that, so the original stays.
    RepublishedAndKept,
    Failed(String),
    /// It is in the replay queue, and nobody waits for it.
    Queued,
    /// It was taken out of the replay queue unsent.
    Cancelled,
    /// It left the replay queue, and no sidecar has said what became of it.
    Vanished,
    PayloadMissing,
    NotTransformed(String),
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
    /// This and the next four are parts of `remaining`.
    pub queued: u64,
    pub payload_missing: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub not_transformed: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub taken_back: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub vanished: u64,
    /// A part of `processed`.
    #[serde(skip_serializing_if = "is_zero")]
    pub originals_kept: u64,
    pub skipped: u64,
    /// The first few causes of failure: each one's fingerprint, an example and a count.
    #[serde(skip)]
    pub causes: BTreeMap<String, (String, u64)>,
    #[serde(skip)]
    pub stop_reason: Option<StopReason>,
    #[serde(skip)]
    pub waiting_on: Option<Delay>,
    /// Why fewer were queued at a time.
    #[serde(skip)]
    pub short_of_room: Option<String>,
    /// The lowest planned number that was not sent.
    #[serde(skip)]
    pub first_unsent: Option<u64>,
    #[serde(skip)]
    latest_failed: VecDeque<bool>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl StopReason {
    pub fn error(error: &anyhow::Error) -> Self {
        Self::Error(format!("{error:#}"))
    }
}

impl std::fmt::Display for StopReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Interrupted => f.write_str("interrupted"),
            Self::Cancelled => f.write_str("another command cancelled it"),
            Self::MostAreFailing => f.write_str("most were failing"),
            Self::NoSidecar(scope) => write!(f, "no sidecar serves {scope} any more"),
            Self::Error(error) => f.write_str(error),
        }
    }
}

impl Totals {
    pub fn new(selected: u64) -> Self {
        Self { selected, remaining: selected, ..Self::default() }
    }

    /// How many have been dealt with, one way or another.
    pub fn finished(&self) -> u64 {
        self.processed + self.failed + self.queued + self.skipped + self.problems()
    }

    /// Those that are neither failed nor well.
    pub fn problems(&self) -> u64 {
        self.payload_missing + self.not_transformed + self.vanished
    }

    pub(super) fn stop(&mut self, reason: StopReason) {
        self.stop_reason.get_or_insert(reason);
    }

    pub(super) fn add(&mut self, result: ReplayResult, keep_going: bool) {
        match result {
            ReplayResult::Processed | ReplayResult::RepublishedAndKept => {
                self.processed += 1;
                self.originals_kept += u64::from(matches!(result, ReplayResult::RepublishedAndKept));
                self.note_outcome(false, keep_going);
            }
            ReplayResult::Failed(cause) => {
                self.failed += 1;
                self.note_outcome(true, keep_going);
                self.note_cause(cause);
            }
            ReplayResult::NotTransformed(cause) => {
                self.not_transformed += 1;
                self.note_cause(cause);
            }
            ReplayResult::Cancelled => {
                self.taken_back += 1;
                self.stop(StopReason::Cancelled);
            }
            ReplayResult::Queued => self.queued += 1,
            ReplayResult::Vanished => self.vanished += 1,
            ReplayResult::PayloadMissing => self.payload_missing += 1,
            ReplayResult::Skipped => (self.skipped, self.selected) = (self.skipped + 1, self.selected - 1),
        }
        self.remaining = self.selected - self.processed - self.failed;
    }

    fn note_cause(&mut self, cause: String) {
        let group = fingerprint(Reason::Failed, None, &cause);
        if self.causes.len() < MAX_CAUSES || self.causes.contains_key(&group) {
            self.causes.entry(group).or_insert((cause, 0)).1 += 1;
        }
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
            self.stop(StopReason::MostAreFailing);
        }
    }
}
