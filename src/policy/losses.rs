//! Tells a crash of the app from a handler that drops one connection.
//!
//! After a crash, the messages that were in flight are sent one at a time, to find the cause. That stops all other
//! work, so it is not done for a connection that broke alone.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::MessageId;

/// A loss this long before a crash showed is taken to be part of it.
const RECENT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Losses {
    recent: VecDeque<(Instant, MessageId)>,
    in_a_row: Option<InARow>,
    crashed: bool,
}

#[derive(Clone, Copy)]
struct InARow {
    /// How many of the requests that were in flight beside the first are still to be answered.
    unanswered: usize,
    /// Known ones that meet again prove no crash, but none may die of a connection that another broke.
    has_doubt: bool,
}

impl Losses {
    /// `in_flight` counts the other requests. `is_doubtful` is whether this is the message's first loss, or its last attempt.
    pub fn lost(&mut self, now: Instant, ids: &[MessageId], in_flight: usize, is_doubtful: bool) {
        self.recent.drain(..self.recent.partition_point(|(at, _)| *at + RECENT < now));
        self.recent.extend(ids.iter().map(|id| (now, *id)));
        let row = match self.in_a_row {
            Some(row) => InARow { unanswered: row.unanswered - 1, has_doubt: row.has_doubt || is_doubtful },
            None => InARow { unanswered: in_flight, has_doubt: is_doubtful },
        };
        self.crashed |= self.in_a_row.is_some() && row.unanswered == 0 && row.has_doubt;
        self.in_a_row = Some(row).filter(|row| row.unanswered > 0);
    }

    /// The loss that is told next is known to be a crash.
    pub fn expect_crash(&mut self) {
        self.crashed = true;
    }

    pub fn answered_otherwise(&mut self) {
        self.in_a_row = None;
    }

    /// The messages to send one at a time, if the app `is_down`, or every request in flight was lost at once.
    pub fn take_crash_suspects(&mut self, now: Instant, is_down: bool) -> Vec<MessageId> {
        if !(std::mem::take(&mut self.crashed) || is_down) {
            return Vec::new();
        }
        self.recent.drain(..).filter(|(at, _)| now <= *at + RECENT).map(|(_, id)| id).collect()
    }
}
