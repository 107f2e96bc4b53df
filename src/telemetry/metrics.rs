//! Prometheus metrics. Every counter is there from the start. Only a watcher's backlogs have labels whose values vary.

use prometheus::{Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, TextEncoder};

use super::backlogs::Backlog;
use super::status::{Role, Status};
use crate::message::Time;
use crate::nats::info::{StreamInfo, limit};
use crate::policy::{Outcome, Reason, State};

const OUTCOMES: [&str; 8] =
    ["accepted", "rejected", "not_now", "failed", "timeout", "lost", "unreachable", "undeliverable"];
const SECONDS: [f64; 16] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 3600.0];

pub struct Metrics {
    registry: Registry,
    deliveries: Vec<IntCounter>,
    dead_letters: IntCounterVec,
    pub dlq_write_failures: IntCounter,
    pub without_key: IntCounter,
    pub handler: Histogram,
    pub publish_to_ack: Histogram,
}

impl Metrics {
    pub fn new(role: Role) -> prometheus::Result<Self> {
        let histogram = |name, help| Histogram::with_opts(HistogramOpts::new(name, help).buckets(SECONDS.into()));
        let deliveries = IntCounterVec::new(
            Opts::new("redrive_deliveries_total", "Messages handed to the app, by what came of it"),
            &["outcome"],
        )?;
        let metrics = Self {
            registry: Registry::new(),
            deliveries: OUTCOMES.map(|outcome| deliveries.with_label_values(&[outcome])).into(),
            dead_letters: IntCounterVec::new(
                Opts::new("redrive_dead_letters_total", "Entries that this process wrote"),
                &["reason"],
            )?,
            dlq_write_failures: IntCounter::new(
                "redrive_dlq_write_failures_total",
                "Tries to write an entry that failed",
            )?,
            without_key: IntCounter::new(
                "redrive_messages_without_key_total",
                "Messages in which REDRIVE_KEY_FROM found nothing",
            )?,
            handler: histogram("redrive_handler_duration_seconds", "Time that the app took over a request")?,
            publish_to_ack: histogram(
                "redrive_publish_to_ack_seconds",
                "Time from publish until the app accepted the message",
            )?,
        };
        Reason::ALL.iter().for_each(|reason| drop(metrics.dead_letters.with_label_values(&[reason.name()])));
        metrics.registry.register(Box::new(metrics.dead_letters.clone()))?;
        metrics.registry.register(Box::new(metrics.dlq_write_failures.clone()))?;
        if role == Role::Run {
            metrics.registry.register(Box::new(deliveries))?;
            metrics.registry.register(Box::new(metrics.without_key.clone()))?;
            metrics.registry.register(Box::new(metrics.handler.clone()))?;
            metrics.registry.register(Box::new(metrics.publish_to_ack.clone()))?;
        }
        Ok(metrics)
    }

    pub fn delivered(&self, outcome: Outcome, messages: usize) {
        let index = match outcome {
            Outcome::Accepted => 0,
            Outcome::Rejected => 1,
            Outcome::NotNow { .. } => 2,
            Outcome::Failed { .. } => 3,
            Outcome::TimedOut => 4,
            Outcome::Lost => 5,
            Outcome::Unreachable => 6,
            Outcome::Undeliverable => 7,
        };
        self.deliveries[index].inc_by(messages as u64);
    }

    pub fn dead_lettered(&self, reason: Reason) {
        self.dead_letters.with_label_values(&[reason.name()]).inc();
    }

    /// Gauges are made anew each time, so that what is unknown now is absent rather than stale.
    pub fn render(
        &self,
        status: &Status,
        dlq: Option<&StreamInfo>,
        backlogs: &[Backlog],
    ) -> prometheus::Result<String> {
        let gauges = Registry::new();
        let gauge = |name: &str, help: &str, value: f64| {
            let gauge = Gauge::new(name, help)?;
            gauge.set(value);
            gauges.register(Box::new(gauge))
        };
        let labelled = |name: &str, help: &str, labels: &[&str]| {
            let family = GaugeVec::new(Opts::new(name, help), labels)?;
            gauges.register(Box::new(family.clone())).map(|()| family)
        };
        let names = [&status.stream, &status.consumer].map(|name| name.as_deref().unwrap_or("*"));
        labelled("redrive_info", "What this process serves", &["role", "stream", "consumer", "version"])?
            .with_label_values(&[status.role.name(), names[0], names[1], &status.version])
            .set(1.0);
        gauge("redrive_ready", "1 while connected and bound", status.unready.is_none().into())?;
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            gauge("redrive_tasks", "Tasks alive in this process", runtime.metrics().num_alive_tasks() as f64)?;
        }
        if status.role == Role::Run {
            gauge("redrive_in_flight", "Requests that the app is working on", status.in_flight as f64)?;
            gauge("redrive_limit", "Requests that may be in flight now", status.limit as f64)?;
            gauge("redrive_stuck_keys", "Keys whose messages wait while others go on", status.stuck_key_count as f64)?;
            let states = labelled("redrive_app_state", "1 for the app's present state", &["state"])?;
            for state in [State::Healthy, State::Busy, State::Down, State::Failing] {
                states.with_label_values(&[state.name()]).set((state == status.state).into());
            }
        }
        if let Some((pending, unacknowledged)) =
            status.pending.zip(status.unacknowledged).filter(|_| status.unready.is_none())
        {
            gauge("redrive_consumer_pending", "Messages that the consumer has yet to deliver", pending as f64)?;
            gauge(
                "redrive_consumer_unacknowledged",
                "Messages delivered and not yet acknowledged",
                unacknowledged as f64,
            )?;
        }
        let labels: &[&str] = if status.role == Role::Watch { &["stream", "consumer"] } else { &[] };
        let retries = labelled("redrive_retries_waiting", "Messages that wait in the retry queue", labels)?;
        let totals = labelled(
            "redrive_backlog",
            "Messages pending, unacknowledged, waiting for a retry or queued for replay",
            labels,
        )?;
        for Backlog { scope, retries_waiting, total } in backlogs {
            let names = [&scope.stream, &scope.consumer].map(|name| name.as_deref().unwrap_or_default());
            for (family, value) in [(&retries, retries_waiting), (&totals, total)] {
                if let Some(value) = value {
                    family.with_label_values(&names[..labels.len()]).set(*value as f64);
                }
            }
        }
        if let Some(StreamInfo { state, config, .. }) = dlq {
            let age = if state.messages == 0 { 0.0 } else { Time::now().since(state.first_ts).as_secs_f64() };
            gauge("redrive_dlq_messages", "Messages in the DLQ, of all consumers", state.messages as f64)?;
            gauge("redrive_dlq_bytes", "Size of the DLQ", state.bytes as f64)?;
            gauge(
                "redrive_dlq_max_bytes",
                "Limit on the size of the DLQ, or 0",
                limit(config.max_bytes).unwrap_or(0) as f64,
            )?;
            gauge("redrive_dlq_oldest_entry_age_seconds", "Age of the oldest entry, or 0", age)?;
        }
        TextEncoder::new().encode_to_string(&[self.registry.gather(), gauges.gather()].concat())
    }
}
