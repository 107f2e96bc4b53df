//! Everything that can happen to a message next.

use std::time::{Duration, Instant};

use super::{MessageId, Reason, RefusalCounts};
use crate::message::KeyId;

/// What the judge decides, and the queues carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    /// It is sent again, at no cost, after the retries that are queued.
    Resend,
    /// It is sent again, at no cost, before them.
    ResendFirst,
    /// It is sent again, at no cost, after a short wait here.
    ResendAt(Instant),
    /// It waits wherever that costs least.
    Retry(Retry),
    Undecided(Failure),
    DeadLetter(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    pub due: Instant,
    /// Its latest try counts as an attempt.
    pub spent: bool,
}

/// A failure that may be the message's own, or the start of an outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub at: Instant,
    pub key: Option<KeyId>,
    pub reason: Reason,
    /// Nothing else was in flight, so if the app crashed, that was its doing.
    pub isolated: bool,
    /// When the next attempt is due. `None` after the last.
    pub next: Option<Instant>,
    pub asked_to_wait: bool,
    /// It is the last of several, and no request has succeeded since the first.
    pub all_without_success: bool,
}

/// What the sidecar must do with a message.
#[derive(Debug)]
pub enum Action<T> {
    Ack(T),
    Nak {
        message: T,
        after: Duration,
        attempts: u32,
    },
    /// Copy it to the retry queue. The dispatcher keeps it until it is told how that went.
    Move(Move),
    /// Its copy is in the retry queue, so it needs only its ack.
    Moved(T),
    DeadLetter {
        message: T,
        reason: Reason,
        attempts: u32,
    },
    /// Its stream has dropped it, so a late retry could overwrite newer data.
    Removed {
        message: T,
        attempts: u32,
    },
    /// The sidecar is stopping, and the server would not deliver this message again.
    RequeueOnShutdown {
        message: T,
        attempts: u32,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub id: MessageId,
    /// Those that it has spent.
    pub attempts: u32,
    pub after: Duration,
    pub refusals: RefusalCounts,
}
