//! Whether "not now" is about the load, about many messages, or about one.
//!
//! An overloaded app refuses whatever comes at a bad moment, so a retry fares as well as a new message, and
//! slowing down helps. An app that cannot serve one tenant refuses the same messages every time. Such refusals
//! are *selective*, and slowing down would only punish the others.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::meter::Meter;

/// This many different messages being refused is the app's trouble, and none's own.
const MANY: usize = 3;
pub const REMEMBERED: usize = 16;
/// A message counts as being refused for this long after its retry was due.
const SLACK: Duration = Duration::from_secs(10);
/// The log of the odds, about a thousand to one, at which refusals count as selective.
const ENOUGH: f64 = 7.0;
/// The share of retries that get through even so.
const EXCEPTIONS: f64 = 0.01;
/// With this share of first tries refused, the trouble has spread, and what was learned of it is out of date.
const NEARLY_ALL: f64 = 0.8;
/// Requests a second that few apps find too many.
const SLOW: f64 = 10.0;

#[derive(Debug)]
pub struct Refusals {
    /// The latest messages refused, at any sidecar, and not accepted since: each one's sequence, and until when it counts.
    refused: VecDeque<(u64, Instant)>,
    /// The running share of first tries that are refused.
    share: f64,
    /// The log of the odds that refusals are selective.
    score: f64,
    /// While they are: the share at the start.
    selective: Option<f64>,
    accepted: Meter,
    /// The most requests accepted in a second, before the refusals slowed them.
    peak: f64,
    /// The latest `Retry-After`.
    pause: Option<Range<Instant>>,
    /// A request was accepted during one, so they are meant for certain messages.
    pause_was_needless: bool,
}

impl Refusals {
    pub fn new(now: Instant) -> Self {
        Self {
            refused: VecDeque::new(),
            share: 0.0,
            score: 0.0,
            selective: None,
            accepted: Meter::new(now),
            peak: 0.0,
            pause: None,
            pause_was_needless: false,
        }
    }

    pub fn are_many(&self) -> bool {
        self.refused.len() >= MANY
    }

    pub fn are_selective(&self) -> bool {
        self.selective.is_some()
    }

    /// Whether a refusal, and its `Retry-After`, may be meant for every message.
    pub fn may_concern_all(&self) -> bool {
        !self.are_selective() && !self.pause_was_needless
    }

    /// Whether there has been a `Retry-After` lately, and nothing has been accepted during one.
    pub fn has_asked_to_wait(&self) -> bool {
        self.pause.is_some() && self.may_concern_all()
    }

    pub fn request_accepted(&mut self, now: Instant, sent: Instant) {
        self.accepted.add(now, 1);
        self.pause_was_needless |= self.pause.as_ref().is_some_and(|pause| pause.contains(&sent));
    }

    /// No retry will tell for a long time. But if refusals go on at a lower pace, the pace was not their cause.
    pub fn told_to_wait(&mut self, now: Instant, wait: Duration) {
        let rate = self.accepted.last_second(now);
        self.peak = self.peak.max(rate);
        self.pause = Some(now..now + wait);
        if self.pause_was_needless && rate < (0.8 * self.peak).max(SLOW) {
            self.weigh(1.0);
        }
    }

    pub fn first_try(&mut self, refused: bool) {
        self.share += (f64::from(refused) - self.share) / 32.0;
        if self.selective.is_some_and(|at_first| self.share > NEARLY_ALL.max((1.0 + at_first) / 2.0)) {
            self.start_afresh();
        }
    }

    /// A message that had been refused was tried again, after others had been accepted.
    pub fn retry(&mut self, refused: bool) {
        let share = self.share.clamp(0.1, 0.9);
        self.weigh(if refused { (1.0 - EXCEPTIONS) / share } else { EXCEPTIONS / (1.0 - share) }.ln());
    }

    /// Notes that a message is being refused, and will be tried again at `due`.
    pub fn remember(&mut self, sequence: u64, due: Instant) {
        self.forget(sequence);
        self.refused.truncate(REMEMBERED - 1);
        self.refused.push_front((sequence, due + SLACK));
    }

    pub fn forget(&mut self, sequence: u64) {
        self.refused.retain(|(refused, _)| *refused != sequence);
    }

    pub fn tick(&mut self, now: Instant) {
        self.refused.retain(|(_, until)| now < *until);
        if self.refused.is_empty() && self.pause.take_if(|pause| pause.end + SLACK <= now).is_some() {
            self.start_afresh();
        }
        if self.refused.is_empty() && self.are_selective() {
            self.start_afresh();
        }
    }

    fn weigh(&mut self, evidence: f64) {
        self.score = (self.score + evidence).clamp(0.0, 2.0 * ENOUGH);
        if self.score >= ENOUGH && self.are_many() {
            self.selective.get_or_insert(self.share);
        } else if self.score == 0.0 {
            self.selective = None;
        }
    }

    fn start_afresh(&mut self) {
        (self.score, self.selective, self.peak, self.pause_was_needless) = (0.0, None, 0.0, false);
    }
}
