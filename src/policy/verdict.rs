//! Everything that can happen to a message next.

use std::time::{Duration, Instant};

use super::Reason;

/// What the judge decides, and the queues carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    /// It is sent again, at no cost, after the retries that are queued.
    Resend,
    /// It is sent again, at no cost, before them.
    ResendFirst,
    /// It waits here, under progress acks, and is then sent again.
    ResendAt(Instant),
    /// The server delivers it again after this long, which counts as an attempt.
    Nak(Duration),
    /// It waits here, and then gets a plain nak.
    NakAt(Instant),
    PendingDeadLetter(PendingDeadLetter),
    DeadLetter(Reason),
}

/// A message's last attempt failed, but that may have been the start of an outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingDeadLetter {
    pub since: Instant,
    pub reason: Reason,
}

/// What the sidecar must do with a message that leaves the dispatcher.
#[derive(Debug)]
pub enum Action<T> {
    Ack(T),
    Nak {
        message: T,
        after: Duration,
    },
    DeadLetter {
        message: T,
        reason: Reason,
        attempts: u32,
    },
    /// The sidecar is stopping, and the server would not deliver this message again.
    RequeueOnShutdown {
        message: T,
        attempts: u32,
    },
}
