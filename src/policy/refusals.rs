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
/// With this many new messages refused in a row, the trouble has spread, and what was learned of it is out of date.
const ALL: u32 = 50;
/// Requests a second that few apps find too many.
const SLOW: f64 = 10.0;

#[derive(Debug)]
pub struct Refusals {
    /// The latest messages refused, at any sidecar, and not accepted since: each one's sequence, and until when it counts.
    refused: VecDeque<(u64, Instant)>,
    /// The running share of first tries that are refused.
    share: f64,
    /// New messages refused since a request was last accepted.
    in_a_row: u32,
    accepted: Meter,
    /// While there are refusals.
    spell: Option<Spell>,
}

/// What has been learned since the refusals began.
#[derive(Debug)]
struct Spell {
    /// From the first refusal until the latest one stops counting.
    during: Range<Instant>,
    /// The log of the odds that refusals are selective.
    score: f64,
    selective: bool,
    /// The most requests accepted in a second, before the refusals slowed them.
    peak: f64,
    /// The latest `Retry-After`.
    pause: Option<Range<Instant>>,
    /// A request was accepted during one, so they are meant for certain messages.
    pause_was_needless: bool,
    others_pass: bool,
}

impl Refusals {
    pub fn new(now: Instant) -> Self {
        Self { refused: VecDeque::new(), share: 0.0, in_a_row: 0, accepted: Meter::new(now), spell: None }
    }

    pub fn are_many(&self) -> bool {
        self.refused.len() >= MANY
    }

    pub fn are_selective(&self) -> bool {
        self.spell.as_ref().is_some_and(|spell| spell.selective)
    }

    /// Whether a refusal, and its `Retry-After`, may be meant for every message.
    pub fn may_concern_all(&self) -> bool {
        self.spell.as_ref().is_none_or(|spell| !spell.selective && !spell.pause_was_needless)
    }

    /// Whether there has been a `Retry-After` lately, and nothing has been accepted during one.
    pub fn has_asked_to_wait(&self) -> bool {
        self.spell.as_ref().is_some_and(|spell| spell.pause.is_some()) && self.may_concern_all()
    }

    pub fn request_accepted(&mut self, now: Instant, sent: Instant) {
        self.accepted.add(now, 1);
        self.in_a_row = 0;
        if let Some(spell) = &mut self.spell {
            spell.others_pass |= sent > spell.during.start;
            spell.pause_was_needless |= spell.pause.as_ref().is_some_and(|pause| pause.contains(&sent));
        }
    }

    /// Retries may not tell for a long time. But if refusals go on at a lower pace, the pace was not their cause.
    pub fn request_refused(&mut self, now: Instant, after: Option<Duration>) {
        let (rate, until) = (self.accepted.last_second(now), now + after.unwrap_or_default());
        let spell = self.spell.get_or_insert(Spell::new(now));
        spell.during.end = spell.during.end.max(until + SLACK);
        spell.peak = spell.peak.max(rate);
        if after.is_some() {
            spell.pause = Some(now..until);
        }
        let amid_success = if after.is_some() { spell.pause_was_needless } else { spell.others_pass };
        if amid_success && rate < (0.8 * spell.peak).max(SLOW) {
            spell.weigh(1.0);
        }
    }

    /// One that `is_new` was not pulled ahead past other refused messages.
    pub fn first_try(&mut self, refused: bool, is_new: bool) {
        self.share += (f64::from(refused) - self.share) / 32.0;
        self.in_a_row += u32::from(refused && is_new);
        if self.in_a_row >= ALL && self.are_selective() {
            self.spell = None;
        }
    }

    /// A message that had been refused was tried again, after others had been accepted.
    pub fn retry(&mut self, refused: bool) {
        let share = self.share.clamp(0.1, 0.9);
        if let Some(spell) = self.spell.as_mut().filter(|_| self.in_a_row < ALL) {
            spell.weigh(if refused { (1.0 - EXCEPTIONS) / share } else { EXCEPTIONS / (1.0 - share) }.ln());
        }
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
        self.spell.take_if(|spell| self.refused.is_empty() && spell.during.end <= now);
    }
}

impl Spell {
    fn new(now: Instant) -> Self {
        Self {
            during: now..now,
            score: 0.0,
            selective: false,
            peak: 0.0,
            pause: None,
            pause_was_needless: false,
            others_pass: false,
        }
    }

    fn weigh(&mut self, evidence: f64) {
        self.score = (self.score + evidence).clamp(0.0, 2.0 * ENOUGH);
        self.selective = self.score >= ENOUGH || (self.selective && self.score > 0.0);
    }
}
