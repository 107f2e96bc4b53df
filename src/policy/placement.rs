//! Where a message waits. It moves to the retry queue only when waiting in its consumer would cost its body, an
//! attempt, or other messages' progress.

use std::time::{Duration, Instant};

use super::held::Held;
use super::verdict::Retry;
use super::{ConsumerState, Rules, Source};

/// A wait this long would hold a place in `max_ack_pending`, and a timer in the server, for too long.
/// It is what is left of a minute once the failure has been judged.
const LONG_WAIT: Duration = Duration::from_secs(55);
/// A wait that costs no attempt can only be held in memory, where a kill would cut it short.
pub const LONG_FREE_WAIT: Duration = Duration::from_secs(2);
/// A shorter wait frees its place as soon as a move would.
pub const WORTH_MOVING: Duration = Duration::from_millis(500);
/// The server's timers get costly beyond this many, whatever `max_ack_pending` allows.
const MAX_UNACKNOWLEDGED: i64 = 10_000;
/// Other workers fill the same window between two descriptions, so one takes only this part of what is left.
const SHARE_AMONG_PEERS: i64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Under progress acks.
    Sidecar,
    /// A delayed nak would not wait as asked.
    SidecarThenNak,
    /// After a delayed nak, which counts as an attempt.
    Consumer,
    RetryQueue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryQueueState {
    Usable,
    /// It has not answered, and is expected back.
    Away,
    /// It is missing, full or denied, or switched off.
    Unusable,
}

/// What the sidecar holds, without what is on its way to the retry queue.
#[derive(Clone, Copy)]
pub struct Holding {
    pub messages: usize,
    pub bytes: usize,
}

pub struct Placement {
    memory: usize,
    /// A sidecar that takes over must find every unacknowledged message at once, so none waits out a nak.
    pub never_delays_naks: bool,
    pub retry_queue: RetryQueueState,
    /// `max_ack_pending` is 1, so nothing may pass a message that waits.
    keeps_order: bool,
    /// How many messages this sidecar may hold or nak before the window counts as crowded.
    room: i64,
    naks: i64,
    /// Something has begun to wait since the consumer was last described.
    has_new_waits: bool,
    /// A message would have moved, had there been a retry queue.
    pub missed_retry_queue: bool,
}

impl Placement {
    pub fn new(rules: &Rules) -> Self {
        Self {
            memory: rules.memory,
            never_delays_naks: rules.keys.ordered,
            retry_queue: RetryQueueState::Unusable,
            keeps_order: false,
            room: MAX_UNACKNOWLEDGED,
            naks: 0,
            has_new_waits: false,
            missed_retry_queue: false,
        }
    }

    pub fn described(&mut self, consumer: &ConsumerState, holding: Holding) {
        let half = consumer.max_ack_pending.map_or(i64::MAX, |max| (max / 2) as i64);
        let left = half.min(MAX_UNACKNOWLEDGED) - consumer.unacknowledged as i64;
        self.room = holding.messages as i64 + if consumer.has_peers { left / SHARE_AMONG_PEERS } else { left };
        self.keeps_order = consumer.max_ack_pending == Some(1);
        (self.naks, self.has_new_waits) = (0, false);
    }

    pub fn has_new_waits(&self) -> bool {
        self.has_new_waits
    }

    /// Whether half of `max_ack_pending`, or of the memory, is taken.
    pub fn is_crowded(&self, holding: Holding) -> bool {
        holding.messages as i64 + self.naks > self.room || holding.bytes > self.memory / 2
    }

    pub fn can_move_any(&self) -> bool {
        self.retry_queue == RetryQueueState::Usable && !self.keeps_order
    }

    /// The operator's command follows a replay in its queue.
    pub fn can_move(&self, held: &Held) -> bool {
        self.can_move_any() && !held.delivery.replay
    }

    pub fn place(&mut self, now: Instant, held: &Held, retry: Retry, holding: Holding) -> Place {
        let (delivery, wait) = (&held.delivery, retry.due.saturating_duration_since(now));
        let helps = if retry.spent {
            delivery.id.source == Source::ReplayQueue
                || delivery.last_delivery
                || risks_its_body(held, retry)
                || wait >= if self.never_delays_naks { LONG_FREE_WAIT } else { LONG_WAIT }
                || self.is_crowded(holding)
        } else {
            wait > LONG_FREE_WAIT || (wait >= WORTH_MOVING && self.is_crowded(holding))
        };
        self.has_new_waits = true;
        if helps && self.can_move(held) {
            return Place::RetryQueue;
        }
        self.note_missed(helps, held);
        self.without_retry_queue(held, retry)
    }

    /// For a message that does not move.
    pub fn note_missed(&mut self, would_help: bool, held: &Held) {
        self.missed_retry_queue |= would_help && !self.keeps_order && !held.delivery.replay;
    }

    pub fn without_retry_queue(&mut self, held: &Held, retry: Retry) -> Place {
        let can_move_soon = self.retry_queue == RetryQueueState::Away && !self.keeps_order;
        let cannot_nak = held.delivery.last_delivery || self.never_delays_naks;
        if !retry.spent || cannot_nak || (can_move_soon && risks_its_body(held, retry)) {
            Place::Sidecar
        } else if held.delivery.wait_here {
            Place::SidecarThenNak
        } else {
            self.naks += 1;
            Place::Consumer
        }
    }
}

fn risks_its_body(held: &Held, retry: Retry) -> bool {
    held.delivery.safe_until.is_some_and(|until| until <= retry.due)
}
