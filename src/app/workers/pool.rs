//! Which worker has which message. Each goes to the worker that has the fewest, among those with room.
//!
//! A worker that hangs with several messages does not show which of them it hung on. So from then on each of those is
//! a suspect, and has a worker to itself.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashSet;
use tokio::sync::Notify;

use super::children::Group;
use super::window::{Timing, Window};
use crate::app::answer::{Answer, Done};
use crate::app::envelope::Envelope;
use crate::policy::Outcome;

/// Suspects that died, or went to another sidecar, would pile up. One that is forgotten only becomes a suspect again.
const MAX_SUSPECTS: usize = 16_384;

pub struct Pool {
    pub slots: Vec<Slot>,
    /// Those for which no worker has room, as while one restarts.
    waiting: VecDeque<(Envelope, Done)>,
    /// Why the last start failed, unless one has succeeded since.
    pub trouble: Option<String>,
    pub is_stopping: bool,
    /// Whether any worker ever has.
    pub has_answered: bool,
    suspects: FxHashSet<String>,
}

/// The state of one worker, from its start to its end.
pub struct Slot {
    pub is_up: bool,
    pub group: Option<Group>,
    pub window: Window,
    /// Oldest first.
    pub given: VecDeque<Given>,
    pub unwritten: Vec<u8>,
    /// Bytes since its start: all that have been put in `unwritten`, and those that have left it for the worker.
    encoded: u64,
    pub written: u64,
    /// When the oldest message became that, or was first read. Until then the worker may have been busy with others.
    pub oldest_since: Instant,
    pub last_answer: Option<Instant>,
    /// Why its last line that seemed meant as an answer was none.
    pub bad_answer: Option<&'static str>,
    /// For its writer, and for its timer.
    pub has_lines: Arc<Notify>,
    pub is_busy: Arc<Notify>,
}

pub struct Given {
    pub id: String,
    is_suspect: bool,
    pub done: Done,
    at: Instant,
    ahead: usize,
    /// Where its line begins in the worker's input.
    pub offset: u64,
}

impl Pool {
    pub fn new(slots: Vec<Slot>) -> Self {
        Self {
            slots,
            waiting: VecDeque::new(),
            trouble: None,
            is_stopping: false,
            has_answered: false,
            suspects: FxHashSet::default(),
        }
    }

    pub fn room(&self) -> usize {
        self.slots.iter().map(Slot::room).sum()
    }

    pub fn add(&mut self, envelope: Envelope, done: Done) {
        self.waiting.push_back((envelope, done));
        self.deal();
    }

    pub fn suspect(&mut self, id: String) {
        if self.suspects.len() >= MAX_SUSPECTS {
            self.suspects.clear();
        }
        self.suspects.insert(id);
    }

    /// Takes the message that an answer names, if that worker has it.
    pub fn take(&mut self, now: Instant, worker: usize, id: &str) -> Option<Done> {
        let given = self.slots[worker].take(now, id)?;
        self.has_answered = true;
        if given.is_suspect {
            self.suspects.remove(id);
        }
        Some(given.done)
    }

    /// Gives out what waits, as far as there is room.
    pub fn deal(&mut self) {
        while let Some((next, _)) = self.waiting.front() {
            let is_suspect = !self.suspects.is_empty() && self.suspects.contains(&next.received.origin.id());
            let with_room = self.slots.iter_mut().filter(|slot| slot.given.len() < slot.room());
            let emptiest = with_room.min_by_key(|slot| slot.given.len());
            let Some(slot) = emptiest.filter(|slot| !is_suspect || slot.given.is_empty()) else { break };
            self.waiting.pop_front().into_iter().for_each(|(envelope, done)| slot.give(&envelope, done, is_suspect));
        }
        if let Some(cause) = self.trouble.as_ref().filter(|_| self.room() == 0) {
            self.waiting.drain(..).for_each(|(_, done)| done(Answer::without_status(Outcome::Unreachable, cause)));
        }
    }
}

impl Slot {
    pub fn new(window: Window) -> Self {
        Self {
            is_up: false,
            group: None,
            window,
            given: VecDeque::new(),
            unwritten: Vec::new(),
            encoded: 0,
            written: 0,
            oldest_since: Instant::now(),
            last_answer: None,
            bad_answer: None,
            has_lines: Arc::default(),
            is_busy: Arc::default(),
        }
    }

    fn room(&self) -> usize {
        match self.given.front() {
            _ if !self.is_up => 0,
            Some(given) if given.is_suspect => 1,
            _ => self.window.size,
        }
    }

    fn give(&mut self, envelope: &Envelope, done: Done, is_suspect: bool) {
        let (at, before, ahead) = (Instant::now(), self.unwritten.len(), self.given.len());
        if let Err(error) = envelope.write_json(&mut self.unwritten) {
            self.unwritten.truncate(before);
            return done(Answer::without_status(Outcome::Undeliverable, error));
        }
        self.unwritten.push(b'\n');
        self.given.push_back(Given {
            id: envelope.received.origin.id(),
            is_suspect,
            done,
            at,
            ahead,
            offset: self.encoded,
        });
        self.encoded += (self.unwritten.len() - before) as u64;
        if before == 0 {
            self.has_lines.notify_one();
        }
        if ahead == 0 {
            self.oldest_since = at;
            self.is_busy.notify_one();
        }
    }

    fn take(&mut self, now: Instant, id: &str) -> Option<Given> {
        let older = self.given.iter().position(|given| given.id == id)?;
        let given = self.given.remove(older)?;
        self.window.answered(Timing { took: now - given.at, ahead: given.ahead, older });
        self.last_answer = Some(now);
        if older == 0 {
            self.oldest_since = now;
        }
        Some(given)
    }

    /// When it last answered, or was given a message.
    pub fn last_active(&self) -> Option<Instant> {
        self.last_answer.max(self.given.back().map(|given| given.at))
    }
}
