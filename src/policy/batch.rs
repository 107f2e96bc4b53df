//! Which of the ready messages join one request. A batch never waits to fill.

use std::time::Instant;

use super::evidence::Evidence;
use super::held::Held;
use super::key_queues::{Slots, Turn};
use super::queues::{Queue, Queues};
use super::{MessageId, Rate, TotalRate};

/// A batch grows no further than this, which is what many HTTP servers accept by default.
const BATCH_BYTES: usize = 1 << 20;

pub struct Batch<'a> {
    now: Instant,
    is_probe: bool,
    rate: Option<&'a mut Rate>,
    /// When the message can go that the rate kept out, if it did.
    pub rate_allows_at: Option<Instant>,
    total_rate: Option<&'a mut TotalRate>,
    /// The total rate has kept a message out.
    pub lacks_permit: bool,
    /// That of its first message.
    max: Option<usize>,
    messages: usize,
    bytes: usize,
}

impl<'a> Batch<'a> {
    pub fn new(
        now: Instant,
        is_probe: bool,
        rate: Option<&'a mut Rate>,
        total_rate: Option<&'a mut TotalRate>,
    ) -> Self {
        Self {
            now,
            is_probe,
            rate,
            rate_allows_at: None,
            total_rate,
            lacks_permit: false,
            max: None,
            messages: 0,
            bytes: 0,
        }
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
        self.rate_allows_at = self.rate.as_ref().and_then(|rate| rate.allows_at(self.now));
        self.lacks_permit =
            self.rate_allows_at.is_none() && self.total_rate.as_ref().is_some_and(|it| !it.has_permit(self.now));
        if self.lacks_permit || self.rate_allows_at.is_some() {
            return false;
        }
        self.rate_allows_at = self.rate.as_mut().and_then(|rate| rate.take(self.now).err());
        if self.rate_allows_at.is_some() {
            return false;
        }
        self.total_rate.iter_mut().for_each(|rate| rate.take());
        self.messages += 1;
        true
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
