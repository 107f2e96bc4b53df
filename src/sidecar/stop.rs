//! Shutting down in stages: stop pulling, let requests finish, give back the rest, confirm.

use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::{Sidecar, Work};

/// Messages that were already pulled may still start for this long, since giving one back costs it a delivery.
const LAST_CALL: Duration = Duration::from_millis(1200);
/// After the grace, the copies and acks get this long. With the default grace, that fits Kubernetes' 30 s.
const LAST_WORDS: Duration = Duration::from_secs(3);

pub struct Stopping {
    last_call: Instant,
    grace_ends: Instant,
    /// Set once the requests are over.
    gives_up: Option<Instant>,
    /// Held until no pull is open, which would bring them straight back.
    pub handed_back: Vec<(Work, Duration)>,
}

impl Sidecar {
    pub(super) fn begin_stopping(&mut self, now: Instant) {
        let grace = self.settings.shutdown_grace;
        info!(in_flight = self.dispatcher.in_flight(), "stopping");
        self.stopping = Some(Stopping {
            last_call: now + LAST_CALL.min(grace / 2),
            grace_ends: now + grace,
            gives_up: None,
            handed_back: Vec::new(),
        });
    }

    pub(super) fn may_send(&self, now: Instant) -> bool {
        self.stopping.as_ref().is_none_or(|stopping| now < stopping.last_call && stopping.gives_up.is_none())
    }

    /// Returns when the next stage is due.
    pub(super) fn wind_down(&mut self, now: Instant) -> Option<Instant> {
        let pulling = self.is_pulling();
        let stopping = self.stopping.as_mut()?;
        if pulling {
            return None;
        }
        let in_flight = self.dispatcher.in_flight();
        if in_flight == 0 || now >= stopping.grace_ends {
            if in_flight > 0 && stopping.gives_up.is_none() {
                warn!(in_flight, "REDRIVE_SHUTDOWN_GRACE ran out; unfinished messages will be delivered again");
            }
            stopping.gives_up.get_or_insert(stopping.grace_ends.max(now) + LAST_WORDS);
            self.dispatcher.release(now);
        }
        let rescue_at = stopping.gives_up.map(|gives_up| gives_up - LAST_WORDS / 2);
        let next = rescue_at.filter(|at| now < *at).or(stopping.gives_up).unwrap_or(stopping.grace_ends);
        for (work, after) in std::mem::take(&mut stopping.handed_back) {
            self.redeliver(work, after);
        }
        if rescue_at.is_some_and(|at| at <= now) {
            self.rescue_the_dying();
        }
        Some(next)
    }

    pub(super) fn has_stopped(&self, now: Instant) -> bool {
        let Some(gives_up) = self.stopping.as_ref().and_then(|stopping| stopping.gives_up) else { return false };
        if now >= gives_up && !self.settling.is_empty() {
            warn!(
                messages = self.settling.len(),
                "stopping with messages unsettled; they stay with the server, unacknowledged"
            );
        }
        now >= gives_up || self.settling.is_empty()
    }

    /// A consumer takes its acks in order, so confirming the newest confirms them all.
    pub(super) async fn confirm_last_ack(&self) {
        let client = &self.js.client;
        let confirm = async {
            match &self.last_ack {
                Some((ack, epoch)) if *epoch == self.epoch => ack.confirm(client).await,
                // A round trip at least sees the naks off.
                _ => self.js.consumer(&self.stream, &self.name).await.map(drop),
            }
        };
        match tokio::time::timeout(Duration::from_secs(2), confirm).await {
            Ok(Ok(())) => info!("stopped"),
            _ => warn!("stopped without the server confirming the last acks; those messages may be delivered again"),
        }
    }
}
