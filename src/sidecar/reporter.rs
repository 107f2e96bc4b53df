//! Tells the operator what state the sidecar is in, and why nothing moves: in the log, the status and the metrics.

use std::time::{Duration, Instant};

use tracing::{error, info, warn};

use super::binding::Binding;
use super::delivery::Delivery;
use crate::app::{Answer, App};
use crate::config::Config;
use crate::message::Time;
use crate::policy::{Dispatcher, Outcome, Request, Source, State};
use crate::telemetry::{Blocked, Telemetry};
use crate::util::{LogThrottle, text};

const NO_PERMITS: &str = "nothing is sent, to stay under REDRIVE_TOTAL_RATE, since the sidecars' notices do not come back from \
    NATS within 0.6 s; check the connection and the permissions";
const WATCHED_FOR: Duration = Duration::from_secs(3);
const REJECTING: &str = "the app rejects every message";

pub struct Reporter {
    telemetry: Telemetry,
    outage_grace: Duration,
    /// The state last logged, and whether the outage grace was then spent. `None` until the app's first check.
    reported: Option<(State, bool)>,
    /// The app was rejecting everything when last looked at.
    rejecting: bool,
    rejections: LogThrottle,
    was_overrun: bool,
    no_permits: LogThrottle,
}

impl Reporter {
    pub fn new(telemetry: &Telemetry, config: &Config) -> Self {
        let (settings, mut readings) = (&config.sidecar, telemetry.lock());
        readings.status.concurrency = settings.concurrency as usize;
        readings.status.rate = per_second(settings.rate);
        readings.status.total_rate = per_second(settings.total_rate);
        Self {
            telemetry: telemetry.clone(),
            outage_grace: settings.outage_grace,
            reported: None,
            rejecting: false,
            was_overrun: false,
            rejections: LogThrottle::default(),
            no_permits: LogThrottle::default(),
        }
    }

    pub fn announce(&self, config: &Config, app: &App, binding: &Binding) {
        let (settings, consumer) = (&config.sidecar, binding.info());
        info!(
            stream = consumer.stream_name,
            consumer = consumer.name,
            filter = consumer.config.filters().join(","),
            app = &*app.name,
            concurrency = settings.concurrency,
            batch = config.app.batch,
            max_attempts = binding.max_attempts().unwrap_or(0),
            backoff = settings.backoff.iter().map(|wait| text::duration(*wait)).collect::<Vec<_>>().join(","),
            timeout = text::duration(config.app.timeout),
            memory = %bytesize::ByteSize(settings.memory as u64),
            rate = shown(settings.rate),
            total_rate = shown(settings.total_rate),
            key_from = settings.key_from.as_ref().map(ToString::to_string),
            order = settings.order.is_kept().then(|| settings.order.name()),
            dlq = config.streams.namespace.dlq_stream(),
            "running"
        );
    }

    pub fn count_answer(&self, now: Instant, request: &Request, answer: &Answer) {
        let metrics = &self.telemetry.metrics;
        if !matches!(answer.outcome, Outcome::Lost | Outcome::Unreachable | Outcome::Undeliverable) {
            let took = now - request.sent_at();
            self.telemetry.lock().handler.record(now, took);
            metrics.handler.observe(took.as_secs_f64());
        }
        if answer.each.is_empty() {
            metrics.delivered(answer.outcome, request.ids.len());
        }
        answer.each.iter().for_each(|one| metrics.delivered(one.outcome, 1));
    }

    pub fn count_processed(&self, now: Instant, delivery: &Delivery) {
        let (id, mut readings) = (delivery.info.id, self.telemetry.lock());
        readings.status.processed += 1;
        if id.source == Source::Consumer {
            let took = Time::now().since(Time::from_nanos(id.time));
            readings.publish_to_ack.record(now, took);
            self.telemetry.metrics.publish_to_ack.observe(took.as_secs_f64());
        }
    }

    /// The first check decides the first state. Only a bad one is news.
    pub fn app_was_checked(&mut self) {
        self.reported.get_or_insert((State::Healthy, false));
    }

    /// Logs the app's state, if it has changed.
    pub fn log_state(&mut self, dispatcher: &Dispatcher<Delivery>, cause: &str) {
        let was_rejecting = std::mem::replace(&mut self.rejecting, dispatcher.rejects_everything());
        if self.rejecting && !was_rejecting && self.rejections.is_due() {
            warn!(
                cause,
                "{REJECTING}, which looks like a bad deploy or a wrong setting. Each becomes a dead letter, unless REDRIVE_REJECT_LIMIT is set and reached"
            );
        }
        if !std::mem::replace(&mut self.was_overrun, dispatcher.is_overrun()) && self.was_overrun {
            warn!(
                "requests take longer than REDRIVE_TIMEOUT, or nearly. If the app queues what it has no worker for, as gunicorn \
                 does, set REDRIVE_CONCURRENCY to its number of workers; or else raise the timeout"
            );
        }
        let current = (dispatcher.state(), dispatcher.grace_is_spent());
        let Some(reported) = self.reported.as_mut().filter(|reported| **reported != current) else { return };
        *reported = current;
        let (state, grace) = (current.0.name(), text::duration(self.outage_grace));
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

    pub fn update_status(
        &self,
        dispatcher: &Dispatcher<Delivery>,
        binding: &Binding,
        cause: &str,
        awaiting_io: usize,
        stopping: bool,
    ) {
        let status = &mut self.telemetry.lock().status;
        // Until the first check, nothing is known against the app.
        status.state = self.reported.map_or(State::Healthy, |(state, _)| state);
        status.cause = match status.state {
            State::Healthy | State::Failing if self.rejecting => Some(format!("{REJECTING}: {cause}")),
            State::Healthy => None,
            _ => Some(cause.to_owned()),
        };
        status.unready = if stopping { Some("stopping".into()) } else { binding.why_unbound() };
        status.pending = Some(binding.info().num_pending);
        status.unacknowledged = Some(binding.info().num_ack_pending);
        status.in_flight = dispatcher.in_flight();
        status.held = dispatcher.held() + awaiting_io;
        status.max_attempts = binding.max_attempts();
    }

    /// Whether someone keeps asking for the status.
    pub fn is_watched(&self, now: Instant) -> bool {
        self.telemetry.lock().asked.is_some_and(|asked| now < asked + WATCHED_FOR)
    }

    pub fn update_blocked(&self, blocked: Option<Blocked>, cause: Option<&str>) {
        let status = &mut self.telemetry.lock().status;
        status.blocked = blocked;
        if status.blocked_cause.as_deref() != cause {
            status.blocked_cause = cause.map(str::to_owned);
        }
    }

    pub fn update_order(&self, warning: Option<String>) {
        self.telemetry.lock().status.order_warning = warning;
    }

    /// `max_in_flight` is what a shortage of descriptors allows.
    pub fn update_limit(&self, limit: usize, max_in_flight: Option<usize>) {
        let status = &mut self.telemetry.lock().status;
        status.short_of_descriptors = max_in_flight.is_some();
        status.limit = limit.min(max_in_flight.unwrap_or(usize::MAX));
    }

    /// Comes after [`Self::update_status`].
    pub fn has_no_permits(&self) {
        self.telemetry.lock().status.unready.get_or_insert_with(|| NO_PERMITS.into());
        if self.no_permits.is_due() {
            warn!("{NO_PERMITS}");
        }
    }
}

fn per_second(gap: Option<Duration>) -> Option<f64> {
    gap.map(|gap| 1.0 / gap.as_secs_f64())
}

fn shown(gap: Option<Duration>) -> Option<String> {
    per_second(gap).map(|rate| format!("{rate:.4}").trim_end_matches('0').trim_end_matches('.').to_owned() + "/s")
}
