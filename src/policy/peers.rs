//! What a consumer's sidecars tell each other, so that many judge as one would.
//!
//! While all goes well they say nothing. News is sent once, unconfirmed: without it, each judges by itself.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::State;
use super::refusals::REMEMBERED;
use crate::message::KeyId;

/// A failure that a success follows within this time is no news.
const GATHER: Duration = Duration::from_millis(50);
/// A sidecar in trouble says so this often, and the healthy ones answer.
const REPEAT: Duration = Duration::from_secs(2);
const FORGET: Duration = Duration::from_secs(6);
pub const MAX_SIDECARS: usize = 4096;
pub const MAX_KEYS: usize = 16;

/// What has happened at one sidecar since its last news.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct News {
    pub sidecar: u32,
    pub state: State,
    pub stopping: bool,
    pub succeeded: bool,
    /// Of first tries, since the last success.
    pub failures: u32,
    pub rejections: u32,
    /// Each message's sequence, and the seconds until its retry.
    pub refused: Vec<(u64, u32)>,
    /// Keys whose trouble has ended, and then a key for each first try that has failed.
    pub served_keys: Vec<KeyId>,
    pub failed_keys: Vec<KeyId>,
}

struct Peer {
    heard: Instant,
    state: State,
    stopping: bool,
    succeeded: bool,
}

/// Who else serves the consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Company {
    Nobody,
    /// Workers that send no news: users' own, older sidecars, or ones that have had nothing to say.
    Unknown,
    /// Sidecars, none of which can take work.
    Troubled,
    /// At least one sidecar that can.
    Healthy,
}

pub struct Peers {
    known: FxHashMap<u32, Peer>,
    /// The server tells of other workers.
    pub are_present: bool,
    next: News,
    gathering_since: Option<Instant>,
    /// The others have heard of failures, so the next success is news.
    owes_success: bool,
    /// There is news even if nothing has failed.
    must_speak: bool,
    last_spoke: Option<Instant>,
}

impl Peers {
    pub fn new(sidecar: u32) -> Self {
        Self {
            known: FxHashMap::default(),
            are_present: false,
            next: News { sidecar, ..News::default() },
            gathering_since: None,
            owes_success: false,
            must_speak: false,
            last_spoke: None,
        }
    }

    pub fn company(&self) -> Company {
        match self.known.len() {
            0 if self.are_present => Company::Unknown,
            0 => Company::Nobody,
            _ if self.known.values().any(|peer| peer.state == State::Healthy && !peer.stopping) => Company::Healthy,
            _ => Company::Troubled,
        }
    }

    /// How many sidecars, this one included, share the probing of an outage that they all see.
    pub fn probing(&self) -> u32 {
        let probes = |peer: &&Peer| matches!(peer.state, State::Busy | State::Failing) && !peer.stopping;
        if self.known.values().any(|peer| peer.state == State::Healthy && peer.succeeded) {
            return 1;
        }
        1 + self.known.values().filter(probes).count() as u32
    }

    pub fn succeeded(&mut self, now: Instant) {
        (self.next.succeeded, self.next.failures, self.next.rejections) = (true, 0, 0);
        if std::mem::take(&mut self.owes_success) {
            self.speak_soon(now);
        }
    }

    pub fn failed(&mut self, now: Instant) {
        self.next.failures += 1;
        self.gathering_since.get_or_insert(now);
    }

    pub fn rejected(&mut self, now: Instant) {
        self.next.rejections += 1;
        self.gathering_since.get_or_insert(now);
    }

    pub fn refused(&mut self, now: Instant, sequence: u64, wait: Duration) {
        if self.next.refused.len() < REMEMBERED {
            self.next.refused.push((sequence, wait.as_secs().try_into().unwrap_or(u32::MAX)));
        }
        self.gathering_since.get_or_insert(now);
    }

    pub fn key_failed(&mut self, now: Instant, key: KeyId) {
        if self.next.failed_keys.len() < MAX_KEYS {
            self.next.failed_keys.push(key);
        }
        self.speak_soon(now);
    }

    pub fn key_served(&mut self, now: Instant, key: KeyId) {
        self.next.failed_keys.retain(|failed| *failed != key);
        if self.next.served_keys.len() < MAX_KEYS && !self.next.served_keys.contains(&key) {
            self.next.served_keys.push(key);
        }
        self.speak_soon(now);
    }

    pub fn set_state(&mut self, now: Instant, state: State) {
        if std::mem::replace(&mut self.next.state, state) != state {
            self.speak_soon(now);
        }
    }

    pub fn stop(&mut self, now: Instant) {
        self.next.stopping = true;
        self.speak_soon(now);
    }

    /// Tells whether it is another sidecar's, since each also hears itself.
    pub fn heard(&mut self, now: Instant, news: &News) -> bool {
        let News { sidecar, state, stopping, succeeded, .. } = *news;
        if sidecar == self.next.sidecar {
            return false;
        }
        let is_new = !self.known.contains_key(&sidecar);
        if !is_new || self.known.len() < MAX_SIDECARS {
            self.known.insert(sidecar, Peer { heard: now, state, stopping, succeeded });
        }
        if news.failures > 0 || news.rejections > 0 {
            // A success from before these would be told as if it came after them.
            (self.owes_success, self.next.succeeded) = (true, false);
        } else if succeeded {
            self.owes_success = self.next.state != State::Healthy;
        }
        if (state != State::Healthy || stopping) && (is_new || self.last_spoke.is_none_or(|last| now >= last + REPEAT))
        {
            self.speak_soon(now);
        }
        true
    }

    pub fn deadline(&self) -> Option<Instant> {
        let repeat = self.last_spoke.filter(|_| self.is_in_trouble()).map(|last| last + REPEAT);
        self.gathering_since.map(|since| since + GATHER).into_iter().chain(repeat).min()
    }

    pub fn forget_the_silent(&mut self, now: Instant) {
        if !self.known.is_empty() {
            self.known.retain(|_, peer| now < peer.heard + FORGET);
        }
    }

    pub fn take_news(&mut self, now: Instant) -> Option<News> {
        self.deadline().filter(|due| *due <= now)?;
        self.gathering_since = None;
        let has_failures = self.next.failures > 0 || self.next.rejections > 0;
        if !(std::mem::take(&mut self.must_speak)
            || has_failures
            || self.is_in_trouble()
            || !self.next.refused.is_empty())
        {
            return None;
        }
        self.owes_success |= has_failures;
        self.last_spoke = Some(now);
        let News { sidecar, state, stopping, .. } = self.next;
        Some(std::mem::replace(&mut self.next, News { sidecar, state, stopping, ..News::default() }))
    }

    fn is_in_trouble(&self) -> bool {
        self.next.state != State::Healthy || self.next.stopping
    }

    fn speak_soon(&mut self, now: Instant) {
        self.must_speak = true;
        self.gathering_since.get_or_insert(now);
    }
}
