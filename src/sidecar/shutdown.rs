//! Shutting down in stages: stop pulling, let requests finish, release the rest, wait for copies and acks.

use std::time::{Duration, Instant};

use tracing::warn;

use super::naks::Nak;

/// Messages that were already pulled may still start for this long, since a nak costs each a delivery.
const SEND_TIME: Duration = Duration::from_millis(1200);
/// After the grace, the copies and acks get this long. With the default grace, that fits Kubernetes' 30 s.
const RELEASE_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
enum Stage {
    Running,
    /// The open pulls and the requests in flight come to their end.
    Draining {
        sends_until: Instant,
        grace_ends: Instant,
    },
    /// What is still held goes back, and the last copies and acks are confirmed.
    Releasing {
        requeue_at: Instant,
        exit_at: Instant,
    },
}

pub struct Shutdown {
    grace: Duration,
    /// No other sidecar works until this one has stopped, so the copies do not get what is left of the grace.
    keeps_order: bool,
    stage: Stage,
    began: Option<Instant>,
    /// Kept until no pull is open, which would bring the messages straight back.
    deferred_naks: Vec<Nak>,
}

impl Shutdown {
    pub fn new(grace: Duration, keeps_order: bool) -> Self {
        Self { grace, keeps_order, stage: Stage::Running, began: None, deferred_naks: Vec::new() }
    }

    pub fn grace_ends(&self, now: Instant) -> Instant {
        self.began.unwrap_or(now) + self.grace
    }

    pub fn begin(&mut self, now: Instant) {
        self.began = Some(now);
        self.stage = Stage::Draining { sends_until: now + SEND_TIME.min(self.grace / 2), grace_ends: now + self.grace };
    }

    pub fn has_begun(&self) -> bool {
        !matches!(self.stage, Stage::Running)
    }

    pub fn may_send(&self, now: Instant) -> bool {
        match self.stage {
            Stage::Running => true,
            Stage::Draining { sends_until, .. } => now < sends_until,
            Stage::Releasing { .. } => false,
        }
    }

    pub fn is_releasing(&self) -> bool {
        matches!(self.stage, Stage::Releasing { .. })
    }

    /// Whether dead letters that are still unwritten must go to the replay queue instead.
    pub fn is_time_to_requeue(&self, now: Instant) -> bool {
        matches!(self.stage, Stage::Releasing { requeue_at, .. } if requeue_at <= now)
    }

    pub fn defer_nak(&mut self, nak: Nak) {
        self.deferred_naks.push(nak);
    }

    pub fn take_deferred_naks(&mut self) -> Vec<Nak> {
        std::mem::take(&mut self.deferred_naks)
    }

    /// Moves on if it can, and returns when the next step is due. The caller has no pull open.
    pub fn advance(&mut self, now: Instant, in_flight: usize) -> Option<Instant> {
        if let Stage::Draining { grace_ends, .. } = self.stage
            && (in_flight == 0 || now >= grace_ends)
        {
            if in_flight > 0 {
                warn!(in_flight, "REDRIVE_SHUTDOWN_GRACE ran out; unfinished messages will be delivered again");
            }
            let exit_at = if self.keeps_order { now } else { grace_ends.max(now) } + RELEASE_TIME;
            self.stage = Stage::Releasing { requeue_at: exit_at - RELEASE_TIME / 2, exit_at };
        }
        match self.stage {
            Stage::Running => None,
            Stage::Draining { grace_ends, .. } => Some(grace_ends),
            Stage::Releasing { requeue_at, exit_at } => Some(if now < requeue_at { requeue_at } else { exit_at }),
        }
    }

    /// `unsettled` messages still wait for their copy or their ack.
    pub fn is_over(&self, now: Instant, unsettled: usize) -> bool {
        let Stage::Releasing { exit_at, .. } = self.stage else { return false };
        if now >= exit_at && unsettled > 0 {
            warn!(messages = unsettled, "stopping with messages unsettled; they stay with the server, unacknowledged");
        }
        now >= exit_at || unsettled == 0
    }
}
