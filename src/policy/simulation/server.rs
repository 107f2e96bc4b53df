//! The simulated consumer, with its replay queue and its retry queue.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Instant;

use crate::message::KeyId;
use crate::policy::{DeliveryInfo, MessageId, Move, Moved, Source, Wanted};

/// Messages from this number on are replays.
pub const FIRST_REPLAY: u64 = 1 << 40;

#[derive(Default)]
pub struct Server {
    pub max_deliver: Option<u32>,
    /// `REDRIVE_MAX_ATTEMPTS`, if it is not 5.
    pub max_attempts: Option<u32>,
    pub max_ack_pending: Option<u64>,
    pub has_retry_queue: bool,
    pub key_of: Option<fn(u64) -> u64>,
    /// Messages that have never been delivered.
    pub backlog: Range<u64>,
    pub replay_queue: Range<u64>,
    /// By the consumer, and of replays.
    pub deliveries: BTreeMap<u64, u32>,
    pub unacknowledged: BTreeSet<u64>,
    redeliveries: BTreeSet<(Instant, u64)>,
    /// Each message that has moved: how it last did, and its deliveries since.
    pub moved: BTreeMap<u64, (Moved, u32)>,
    pub retries: BTreeSet<(Instant, u64)>,
}

impl Server {
    pub fn new(messages: u64, has_retry_queue: bool) -> Self {
        Self { has_retry_queue, backlog: 0..messages, replay_queue: FIRST_REPLAY..FIRST_REPLAY, ..Self::default() }
    }

    pub fn has_nothing_new(&self) -> bool {
        self.backlog.is_empty() || self.max_ack_pending.is_some_and(|max| self.unacknowledged.len() as u64 >= max)
    }

    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        let next = |waits: &BTreeSet<(Instant, u64)>| waits.range((now, u64::MAX)..).next().map(|(due, _)| *due);
        next(&self.redeliveries).into_iter().chain(next(&self.retries)).min()
    }

    /// Answers a pull on the consumer and one on the replay queue. Redeliveries come first, as on the server.
    pub fn pull(&mut self, now: Instant, wanted: Wanted) -> Vec<DeliveryInfo> {
        let mut pulled = Vec::new();
        for _ in 0..wanted.consumer {
            let again = pop_due(&mut self.redeliveries, now);
            let Some(message) = again.or_else(|| (!self.has_nothing_new()).then(|| self.backlog.next())?) else {
                break;
            };
            self.unacknowledged.insert(message);
            pulled.push(self.deliver(message));
        }
        for _ in 0..wanted.replay_queue {
            let Some(message) = self.replay_queue.next().or_else(|| pop_due(&mut self.retries, now)) else { break };
            pulled.push(self.deliver(message));
        }
        pulled
    }

    pub fn nak(&mut self, message: u64, due: Instant) {
        let queued = message >= FIRST_REPLAY || self.moved.contains_key(&message);
        assert!(if queued { &mut self.retries } else { &mut self.redeliveries }.insert((due, message)));
    }

    pub fn store(&mut self, now: Instant, Move { id, attempts, after, refusals }: Move) {
        assert!(self.has_retry_queue && id.sequence < FIRST_REPLAY);
        self.moved.insert(id.sequence, (Moved { at: now, attempts, refusals }, 0));
        assert!(self.retries.insert((now + after, id.sequence)));
    }

    fn deliver(&mut self, message: u64) -> DeliveryInfo {
        let replay = message >= FIRST_REPLAY;
        let (moved, deliveries) = match self.moved.get_mut(&message) {
            Some((moved, since)) => {
                *since += 1;
                (Some(*moved), moved.attempts + *since)
            }
            None => (None, *self.deliveries.entry(message).and_modify(|count| *count += 1).or_insert(1)),
        };
        let max_deliver = self.max_deliver.filter(|_| !replay && moved.is_none());
        assert!(max_deliver.is_none_or(|max| deliveries <= max), "{message} left on its last delivery");
        DeliveryInfo {
            id: if moved.is_some() { MessageId { source: Source::ReplayQueue, ..id(message) } } else { id(message) },
            origin: id(message),
            key: self.key_of.map(|key_of| KeyId(key_of(message))),
            moved,
            safe_until: None,
            deliveries,
            was_lost: false,
            last_delivery: max_deliver == Some(deliveries),
            max_attempts: Some(if replay { 1 } else { self.max_deliver.or(self.max_attempts).unwrap_or(5) }),
            replay,
            wait_here: false,
            bytes: 256,
            batch_bytes: 256,
        }
    }
}

fn pop_due(waits: &mut BTreeSet<(Instant, u64)>, now: Instant) -> Option<u64> {
    waits.first().filter(|(due, _)| *due <= now)?;
    waits.pop_first().map(|(_, message)| message)
}

pub fn id(sequence: u64) -> MessageId {
    MessageId {
        source: if sequence < FIRST_REPLAY { Source::Consumer } else { Source::ReplayQueue },
        sequence,
        time: 0,
    }
}
