//! What the answers say of each key. Only keys that are in trouble, or may be, take up memory.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Rules;
use crate::message::KeyId;

/// This many of a key's messages failing their first try in a row is an outage of that key.
const OUTAGE_STREAK: u32 = 3;
/// An app that is merely full refuses any key for a moment.
const LASTING: Duration = Duration::from_millis(500);
/// How long after a key's failure its next message may still come, and show an outage.
const NEIGHBOURS: Duration = Duration::from_secs(1);
/// The time between a key's probes is this part of its outage so far, within these bounds.
const PROBE_GAP_PART: u32 = 4;
const PROBE_GAPS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));
/// However many keys are out, no probe goes for this long after one has failed.
const AFTER_A_FAILED_PROBE: Duration = Duration::from_millis(20);
const FORGET: Duration = Duration::from_secs(600);
/// Beyond this many, keys with a stray failure are forgotten soon. Beyond five times as many, none is added.
const MANY: usize = 10_000;

/// A bad answer to one of a key's messages.
#[derive(Clone, Copy)]
pub struct Setback {
    pub first_try: bool,
    pub refused: bool,
    pub timed_out: bool,
    pub retry_after: Option<Duration>,
}

/// Since the key's last success.
struct Trouble {
    began: Instant,
    last: Instant,
    /// First tries that failed or were refused, at any sidecar, and when the latest did.
    streak: (u32, Instant),
    only_refusals: bool,
    hangs: bool,
    /// When it became an outage, which may be long after a stray failure.
    outage: Option<Instant>,
}

/// Why a key's messages wait, and since when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stuck {
    Outage { since: Instant },
    Paused { since: Instant },
    Hangs { since: Instant },
}

pub struct KeyHealth {
    grace: Duration,
    /// In order, a key has one message under way, and so no neighbours to judge it by.
    ordered: bool,
    troubles: FxHashMap<KeyId, Trouble>,
    /// `Retry-After`s, which no success ends.
    pauses: FxHashMap<KeyId, (Instant, Instant)>,
    probe_after: Instant,
    forget_at: Instant,
}

impl KeyHealth {
    pub fn new(now: Instant, rules: &Rules) -> Self {
        Self {
            grace: rules.outage_grace,
            ordered: rules.keys.ordered,
            troubles: FxHashMap::default(),
            pauses: FxHashMap::default(),
            probe_after: now,
            forget_at: now,
        }
    }

    /// When its outage began, while that lasts and is within the grace.
    pub fn outage(&self, now: Instant, key: KeyId) -> Option<Instant> {
        self.troubles.get(&key)?.outage.filter(|began| now < *began + self.grace)
    }

    pub fn paused_until(&self, now: Instant, key: KeyId) -> Option<Instant> {
        self.pauses.get(&key).map(|(_, until)| *until).filter(|until| now < *until)
    }

    /// When the key's next probe may go, if it is probed.
    pub fn next_probe(&self, now: Instant, key: KeyId) -> Option<Instant> {
        let trouble = self.troubles.get(&key)?;
        match self.outage(now, key) {
            Some(began) => {
                Some(trouble.last + ((trouble.last - began) / PROBE_GAP_PART).clamp(PROBE_GAPS.0, PROBE_GAPS.1))
            }
            None => trouble.hangs.then_some(trouble.last),
        }
    }

    pub fn hangs(&self, key: KeyId) -> bool {
        self.troubles.get(&key).is_some_and(|trouble| trouble.hangs)
    }

    /// Whether so few keys have failed that the app may well take any other.
    pub fn are_few(&self) -> bool {
        self.troubles.len() < OUTAGE_STREAK as usize
    }

    pub fn probe_after(&self) -> Instant {
        self.probe_after
    }

    /// Whether a bad answer for this key is no news.
    pub fn is_troubled(&self, now: Instant, key: KeyId) -> bool {
        self.next_probe(now, key).is_some() || self.paused_until(now, key).is_some()
    }

    /// Whether its failures may yet turn out to be an outage. `has_work` is whether more of it is under way here.
    pub fn is_undecided(&self, now: Instant, key: KeyId, has_work: bool) -> bool {
        self.troubles.get(&key).is_some_and(|it| it.outage.is_none() && (has_work || now < it.streak.1 + NEIGHBOURS))
    }

    /// A key that has timed out counts only while it `has_work`.
    pub fn stuck(&self, now: Instant, has_work: impl Fn(KeyId) -> bool) -> impl Iterator<Item = (KeyId, Stuck)> {
        let pauses = self.pauses.iter().filter(move |(_, (_, until))| now < *until);
        let outages = self.troubles.iter().filter(move |(key, _)| self.paused_until(now, **key).is_none());
        let outages = outages.filter_map(move |(&key, trouble)| match self.outage(now, key) {
            Some(since) => Some((key, Stuck::Outage { since })),
            None => (trouble.hangs && !self.ordered && has_work(key))
                .then_some((key, Stuck::Hangs { since: trouble.began })),
        });
        pauses.map(|(key, &(since, _))| (*key, Stuck::Paused { since })).chain(outages)
    }

    /// Tells whether that ends some trouble. A slow request from before the failures proves nothing.
    pub fn succeeded(&mut self, key: KeyId, sent: Instant) -> bool {
        let ends = self.troubles.get(&key).is_some_and(|trouble| trouble.only_refusals || sent >= trouble.began);
        ends && self.troubles.remove(&key).is_some()
    }

    /// Tells whether an outage begins with it.
    pub fn failed(&mut self, now: Instant, key: KeyId, setback: Setback) -> bool {
        if self.next_probe(now, key).is_some() {
            self.probe_after = now + AFTER_A_FAILED_PROBE;
        }
        let (ordered, has_grace) = (self.ordered, !self.grace.is_zero());
        if let Some(after) = setback.retry_after.filter(|_| !ordered && self.pauses.len() < 5 * MANY) {
            let (_, until) = self.pauses.entry(key).or_insert((now, now));
            *until = (now + after).max(*until);
        }
        let Some(trouble) = (setback.timed_out || !ordered).then(|| self.trouble(now, key)).flatten() else {
            self.troubles.remove(&key);
            return false;
        };
        (trouble.last, trouble.hangs) = (now, setback.timed_out);
        trouble.only_refusals &= setback.refused;
        if setback.first_try {
            trouble.streak = (trouble.streak.0.saturating_add(1), now);
        }
        let is_enough = trouble.streak.0 >= OUTAGE_STREAK && (!trouble.only_refusals || now >= trouble.began + LASTING);
        let begins = is_enough && has_grace && !ordered && trouble.outage.is_none();
        trouble.outage = trouble.outage.or(begins.then_some(now));
        begins
    }

    /// A first try has failed at another sidecar.
    pub fn peer_failed(&mut self, now: Instant, key: KeyId) {
        let setback = Setback { first_try: true, refused: false, timed_out: false, retry_after: None };
        if self.outage(now, key).is_none() {
            self.failed(now, key, setback);
        }
    }

    pub fn peer_succeeded(&mut self, key: KeyId) {
        self.troubles.remove(&key);
    }

    pub fn tick(&mut self, now: Instant) {
        if now < self.forget_at {
            return;
        }
        self.forget_at = now + NEIGHBOURS;
        let for_strays = if self.troubles.len() > MANY { NEIGHBOURS } else { FORGET };
        self.troubles
            .retain(|_, trouble| now < trouble.last + if trouble.outage.is_some() { FORGET } else { for_strays });
        self.pauses.retain(|_, (_, until)| now < *until);
    }

    fn trouble(&mut self, now: Instant, key: KeyId) -> Option<&mut Trouble> {
        let new = Trouble { began: now, last: now, streak: (0, now), only_refusals: true, hangs: false, outage: None };
        match self.troubles.len() < 5 * MANY {
            true => Some(self.troubles.entry(key).or_insert(new)),
            false => self.troubles.get_mut(&key),
        }
    }
}
