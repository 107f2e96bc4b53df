//! What one consumer's pulls on one inbox may still bring.
//!
//! A delivery does not say which pull it answers, so they are counted together. That would never show a
//! pull that was lost, which is why there are two inboxes: one takes new pulls while the other runs out.

use std::time::Instant;

use crate::message::{Headers, subject};

#[derive(Clone, Copy)]
pub struct Pull {
    pub id: u64,
    pub messages: usize,
    pub bytes: usize,
}

#[derive(Default)]
pub struct OpenPulls {
    /// Those that no status has ended. One that got all it asked for may have none.
    pulls: Vec<Pull>,
    pub messages: usize,
    pub bytes: usize,
    /// When to give them up.
    pub overdue: Option<Instant>,
    /// When the first was sent, if the consumer then had a backlog, so that the answer should come at once.
    pub timed: Option<Instant>,
}

impl OpenPulls {
    /// At most this many are open. It is exact unless several were sent since none was open.
    pub fn count(&self) -> usize {
        self.pulls.len().min(self.messages)
    }

    pub fn add(&mut self, pull: Pull, overdue: Instant) {
        self.pulls.push(pull);
        self.messages += pull.messages;
        self.bytes = self.bytes.saturating_add(pull.bytes);
        self.overdue = Some(overdue);
    }

    /// No message takes more than `largest` bytes.
    pub fn take(&mut self, messages: usize, bytes: usize, largest: usize) {
        self.messages = self.messages.saturating_sub(messages);
        self.bytes = self.bytes.saturating_sub(bytes).min(self.messages.saturating_mul(largest));
        if self.messages == 0 {
            self.clear();
        }
    }

    /// Ends a pull with this status, unless it has ended already. Returns it, and whether it brought nothing.
    pub fn end(&mut self, id: u64, status: &Headers, largest: usize) -> Option<(Pull, bool)> {
        let pull = self.pulls.remove(self.pulls.iter().position(|pull| pull.id == id)?);
        let pending = |name| usize::try_from(subject::decimal(status.get(name)?)?).ok();
        // A status without the numbers refuses a whole pull, or ends all of them.
        let messages = pending("Nats-Pending-Messages").unwrap_or(pull.messages);
        let bytes = pending("Nats-Pending-Bytes").filter(|bytes| *bytes > 0);
        self.take(messages, bytes.unwrap_or(pull.bytes.min(messages.saturating_mul(largest))), largest);
        if self.pulls.is_empty() {
            self.clear();
        }
        Some((pull, messages == pull.messages))
    }

    pub fn clear(&mut self) {
        self.pulls.clear();
        (self.messages, self.bytes, self.overdue, self.timed) = (0, 0, None, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(messages: usize, bytes: usize) -> Headers {
        Headers::from_fields([
            ("Nats-Pending-Messages", messages.to_string()),
            ("Nats-Pending-Bytes", bytes.to_string()),
        ])
    }

    #[test]
    fn what_a_pull_did_not_bring_is_released_once() {
        let mut open = OpenPulls::default();
        open.add(Pull { id: 1, messages: 10, bytes: 500 }, Instant::now());
        open.add(Pull { id: 2, messages: 4, bytes: 400 }, Instant::now());
        (0..3).for_each(|_| open.take(1, 10, 100));
        assert_eq!((open.count(), open.messages, open.bytes), (2, 11, 870));
        assert!(matches!(open.end(1, &status(8, 480), 100), Some((_, false))));
        assert!(open.end(1, &status(8, 480), 100).is_none());
        assert_eq!((open.count(), open.messages, open.bytes), (1, 3, 300));
        (0..3).for_each(|_| open.take(1, 10, 100));
        assert_eq!((open.count(), open.bytes, open.overdue), (0, 0, None));
    }

    #[test]
    fn a_refusal_ends_a_whole_pull() {
        let mut open = OpenPulls::default();
        open.add(Pull { id: 1, messages: 2, bytes: 200 }, Instant::now());
        open.add(Pull { id: 2, messages: 5, bytes: 300 }, Instant::now());
        assert!(matches!(open.end(2, &Headers::default(), 100), Some((_, true))));
        assert_eq!((open.count(), open.messages, open.bytes), (1, 2, 200));
    }
}
