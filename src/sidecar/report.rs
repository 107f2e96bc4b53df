//! Tells the operator what state the sidecar is in, and why nothing moves.

use tracing::{error, info, warn};

use super::{Sidecar, bind};
use crate::nats::info::ConsumerInfo;
use crate::policy::State;
use crate::util::text;

impl Sidecar {
    pub(super) fn report_state(&mut self) {
        let current = (self.dispatcher.state(), self.dispatcher.grace_is_spent());
        let Some(reported) = self.monitor.reported.as_mut().filter(|reported| **reported != current) else { return };
        *reported = current;
        let (state, cause) = (current.0.name(), &self.monitor.cause);
        let grace = text::duration(self.settings.outage_grace);
        match current {
            (State::Healthy, _) => info!(state, "the app is healthy again; ramping up"),
            (State::Down, _) => {
                warn!(state, cause, "the app is down; nothing is pulled until it is back, and no attempt is spent")
            }
            (State::Busy, _) => {
                warn!(state, cause, "the app is busy; trying one message at a time, and no attempt is spent")
            }
            (State::Failing, false) => warn!(
                state,
                cause,
                "everything is failing, which looks like an outage; trying one message at a time, and no attempt is spent for up to {grace}"
            ),
            (State::Failing, true) => {
                error!(
                    state,
                    cause, "everything has been failing for {grace} (REDRIVE_OUTAGE_GRACE); failures count again"
                );
            }
        }
    }

    pub(super) fn take_readings(&self) {
        let status = &mut self.telemetry.lock().status;
        // Until the first check, nothing is known against the app.
        status.state = self.monitor.reported.map_or(State::Healthy, |(state, _)| state);
        status.cause = (status.state != State::Healthy).then(|| self.monitor.cause.clone());
        status.unready = match &self.monitor.unbound {
            _ if self.stopping.is_some() => Some("stopping".into()),
            unbound => {
                unbound.as_ref().map(|why| format!("the consumer {} of stream {} {why}", self.name, self.stream))
            }
        };
        (status.pending, status.unacknowledged) =
            (Some(self.consumer.num_pending), Some(self.consumer.num_ack_pending));
        status.limit = self.dispatcher.limit();
        status.concurrency = self.settings.concurrency as usize;
        status.in_flight = self.dispatcher.in_flight();
        status.held = self.dispatcher.held() + self.settling.len();
        status.max_attempts = bind::max_attempts(&self.settings, &self.consumer.config);
        status.rate = self.settings.rate.map(|gap| 1.0 / gap.as_secs_f64());
    }

    pub(super) fn explain_standstill(&mut self, info: &ConsumerInfo) {
        if info.paused != self.consumer.paused {
            match info.paused {
                true => warn!(
                    "the consumer is paused on the server; to resume: nats consumer resume {} {}",
                    self.stream, self.name
                ),
                false => info!("the consumer is no longer paused"),
            }
        }
        let idle =
            self.dispatcher.state() == State::Healthy && self.dispatcher.in_flight() == 0 && info.num_pending > 0;
        if idle && info.at_ack_cap() && self.monitor.capped.is_due() {
            warn!(
                "nothing new can be pulled: messages that wait for a retry, or are with other workers, fill max_ack_pending ({}). \
                 Unless that is meant to keep their order, make room: nats consumer edit {} {} --max-pending={}",
                info.num_ack_pending,
                self.stream,
                self.name,
                (info.num_ack_pending * 10).max(1000),
            );
        } else if idle && self.monitor.starved && self.settling.is_empty() && self.monitor.full.is_due() {
            warn!(
                "nothing new can be pulled: messages that wait for a retry fill REDRIVE_MEMORY; raise it to let others pass"
            );
        }
    }
}
