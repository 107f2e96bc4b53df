//! Which of the ready messages join one request. A batch never waits to fill.

use std::time::Instant;

use super::evidence::Evidence;
use super::held::Held;
use super::key_queues::{Slots, Turn};
use super::queues::{Queue, Queues};
use super::{MessageId, Rate};

/// A batch grows no further than this, which is what many HTTP servers accept by default.
const BATCH_BYTES: usize = 1 << 20;

pub struct Batch<'a> {
    now: Instant,
    is_probe: bool,
    rate: Option<&'a mut Rate>,
    rate_allows_at: Option<Instant>,
    /// That of its first message.
    max: Option<usize>,
    messages: usize,
    bytes: usize,
}

impl<'a> Batch<'a> {
    pub fn new(now: Instant, is_probe: bool, rate: Option<&'a mut Rate>) -> Self {
        Self { now, is_probe, rate, rate_allows_at: None, max: None, messages: 0, bytes: 0 }
    }

    /// When the message can go that the rate kept out, if it did.
    pub fn rate_allows_at(&self) -> Option<Instant> {
        self.rate_allows_at
    }

    pub fn admits(&mut self, held: &Held) -> bool {
        self.bytes += held.delivery.batch_bytes;
        // The halves of a split batch stay apart from other messages.
        let max = *self.max.get_or_insert(held.max_batch);
        if self.messages > 0
            && (self.is_probe || held.max_batch != max || self.messages >= max || self.bytes > BATCH_BYTES)
        {
            return false;
        }
        self.rate_allows_at = self.rate.as_mut().and_then(|rate| rate.take(self.now).err());
        self.messages += usize::from(self.rate_allows_at.is_none());
        self.rate_allows_at.is_none()
    }

    /// Fills it with messages of one key, so that no other shares its fate. In order, it has one message each of many.
    /// Also tells whether they were new.
    pub fn of_keys<T>(
        &mut self,
        first: Turn,
        slots: Slots,
        queues: &mut Queues<T>,
        app: &Evidence,
    ) -> (Vec<MessageId>, Vec<Turn>, Queue) {
        let (now, ordered) = (self.now, queues.keys.rules().ordered);
        let (mut ids, mut turns, mut kind) = (Vec::new(), Vec::new(), Queue::Retries);
        let mut next = Some(first);
        self.is_probe |= first.is_probe;
        while let Some(turn) = next {
            let mut take = |held: &Held, is_new| {
                let joins = self.admits(held);
                kind = if joins && is_new { Queue::New } else { kind };
                joins
            };
            let before = ids.len();
            ids.extend(std::iter::from_fn(|| queues.send_of_key(now, turn, &mut take)).take(if ordered {
                1
            } else {
                usize::MAX
            }));
            if ids.len() == before {
                break;
            }
            queues.keys.sent(now, turn);
            turns.push(turn);
            let has_room = ordered && self.max > Some(self.messages) && !self.is_probe;
            next =
                has_room.then(|| queues.keys.next_turn(now, slots, &app.keys)).flatten().filter(|turn| !turn.is_probe);
        }
        (ids, turns, kind)
    }
}
