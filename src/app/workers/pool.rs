//! Which worker has which message. Each goes to the worker that has the fewest, among those with room.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use super::children::Group;
use super::window::{Timing, Window};
use crate::app::answer::{Answer, Done};
use crate::app::envelope::Envelope;
use crate::policy::Outcome;

pub struct Pool {
    pub slots: Vec<Slot>,
    /// Those for which no worker has room, as while one restarts.
    waiting: VecDeque<(Envelope, Done)>,
    /// Why the last start failed, unless one has succeeded since.
    pub trouble: Option<String>,
    pub is_stopping: bool,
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
    /// For its writer, and for its timer.
    pub has_lines: Arc<Notify>,
    pub is_busy: Arc<Notify>,
}

pub struct Given {
    id: String,
    pub done: Done,
    at: Instant,
    ahead: usize,
    /// Where its line begins in the worker's input.
    pub offset: u64,
}

impl Pool {
    pub fn new(slots: Vec<Slot>) -> Self {
        Self { slots, waiting: VecDeque::new(), trouble: None, is_stopping: false }
    }

    pub fn room(&self) -> usize {
        self.slots.iter().filter(|slot| slot.is_up).map(|slot| slot.window.size).sum()
    }

    pub fn add(&mut self, envelope: Envelope, done: Done) {
        self.waiting.push_back((envelope, done));
        self.deal();
    }

    /// Gives out what waits, as far as there is room.
    pub fn deal(&mut self) {
        while !self.waiting.is_empty() {
            let with_room = self.slots.iter_mut().filter(|slot| slot.is_up && slot.given.len() < slot.window.size);
            let Some(slot) = with_room.min_by_key(|slot| slot.given.len()) else { break };
            self.waiting.pop_front().into_iter().for_each(|(envelope, done)| slot.give(&envelope, done));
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
            has_lines: Arc::default(),
            is_busy: Arc::default(),
        }
    }

    fn give(&mut self, envelope: &Envelope, done: Done) {
        let (at, before, ahead) = (Instant::now(), self.unwritten.len(), self.given.len());
        if let Err(error) = envelope.write_json(&mut self.unwritten) {
            self.unwritten.truncate(before);
            return done(Answer::without_status(Outcome::Undeliverable, error));
        }
        self.unwritten.push(b'\n');
        self.given.push_back(Given { id: envelope.received.origin.id(), done, at, ahead, offset: self.encoded });
        self.encoded += (self.unwritten.len() - before) as u64;
        if before == 0 {
            self.has_lines.notify_one();
        }
        if ahead == 0 {
            self.oldest_since = at;
            self.is_busy.notify_one();
        }
    }

    /// Takes the message that an answer names, if the worker has it.
    pub fn take(&mut self, now: Instant, id: &str) -> Option<Done> {
        let older = self.given.iter().position(|given| given.id == id)?;
        let Given { done, at, ahead, .. } = self.given.remove(older)?;
        self.window.answered(Timing { took: now - at, ahead, older });
        self.last_answer = Some(now);
        if older == 0 {
            self.oldest_since = now;
        }
        Some(done)
    }

    /// When it last answered, or was given a message.
    pub fn last_active(&self) -> Option<Instant> {
        self.last_answer.max(self.given.back().map(|given| given.at))
    }
}
