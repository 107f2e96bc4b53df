//! Holds new deliveries back until every unacknowledged message is in hand.
//!
//! After a takeover, or a lost delivery, the server brings the older messages only when their `ack_wait` is over, and
//! nobody knows their keys until then. The consumer's count of unacknowledged messages tells when all have come.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::MessageId;

/// Beyond `ack_wait`, a message that has not come by then will not come.
const MARGIN: Duration = Duration::from_secs(5);
/// A longer time between two descriptions was an outage, in which nothing could come.
const OUTAGE: Duration = Duration::from_secs(2);
/// A new message shows that no older one is due. So many such pulls are made in an `ack_wait`, within these pauses.
const PULLS: u32 = 32;
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));
const MAX_PULL: usize = 256;

pub struct Barrier<T> {
    /// The consumer's number for the last delivery.
    last: u64,
    closed: Option<Closed>,
    behind: BTreeMap<MessageId, T>,
}

struct Closed {
    since: Instant,
    /// The unbroken run of descriptions: when the first and the last were asked for.
    described: Option<(Instant, Instant)>,
    missing: usize,
    pull: usize,
    pull_after: Instant,
}

pub struct Opening<T> {
    /// In the order of their stream.
    pub messages: Vec<T>,
    /// Unacknowledged messages that never came.
    pub missing: usize,
}

impl<T> Barrier<T> {
    /// It begins closed.
    pub fn new(now: Instant) -> Self {
        Self { last: 0, closed: Some(Closed::new(now)), behind: BTreeMap::new() }
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_some()
    }

    /// How many messages it waits for, and since when.
    pub fn missing(&self) -> Option<(usize, Instant)> {
        self.closed.as_ref().map(|closed| (closed.missing, closed.since))
    }

    pub fn len(&self) -> usize {
        self.behind.len()
    }

    pub fn get_mut(&mut self, id: MessageId) -> Option<&mut T> {
        self.behind.get_mut(&id)
    }

    pub fn messages(&self) -> impl Iterator<Item = &T> {
        self.behind.values()
    }

    pub fn messages_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.behind.values_mut()
    }

    /// How many messages to pull, while it is closed.
    pub fn wanted(&self, now: Instant) -> Option<usize> {
        self.closed.as_ref().map(|closed| if now < closed.pull_after { 0 } else { closed.pull.min(closed.missing) })
    }

    /// Every delivery of the consumer is counted, with its `number` among those.
    pub fn count(&mut self, now: Instant, number: u64, is_new: bool, ack_wait: Duration) {
        if std::mem::replace(&mut self.last, number) + 1 != number {
            self.closed = Some(Closed::new(now));
        }
        match &mut self.closed {
            Some(closed) if is_new => {
                (closed.pull, closed.pull_after) = (1, now + (ack_wait / PULLS).clamp(PAUSES.0, PAUSES.1));
            }
            Some(closed) => {
                (closed.pull, closed.missing) = (MAX_PULL.min(closed.pull + 1), closed.missing.saturating_sub(1))
            }
            None => {}
        }
    }

    /// Gives the message back if it may go on.
    pub fn pass(&mut self, id: MessageId, message: T) -> Option<T> {
        if !self.is_closed() {
            return Some(message);
        }
        self.behind.insert(id, message);
        None
    }

    /// When `asked`, the consumer had made so many deliveries, and `missing` of its unacknowledged ones were not here.
    pub fn described(
        &mut self,
        asked: Instant,
        delivered: u64,
        missing: usize,
        ack_wait: Duration,
    ) -> Option<Opening<T>> {
        let closed = self.closed.as_mut().filter(|closed| asked >= closed.since)?;
        let first = closed.described.filter(|(_, last)| asked < *last + OUTAGE).map_or(asked, |(first, _)| first);
        (closed.described, closed.missing) = (Some((first, asked)), missing);
        if self.last == 0 {
            self.last = delivered;
        }
        (missing == 0 || asked >= first + ack_wait + MARGIN).then(|| {
            self.closed = None;
            Opening { messages: self.take_all(), missing }
        })
    }

    pub fn take_all(&mut self) -> Vec<T> {
        std::mem::take(&mut self.behind).into_values().collect()
    }
}

impl Closed {
    fn new(now: Instant) -> Self {
        Self { since: now, described: None, missing: 0, pull: 1, pull_after: now }
    }
}
