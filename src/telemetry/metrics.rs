//! The counters and histograms of a sidecar or a watcher. Every one is there from the start.

use std::collections::HashMap;

use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry};

use super::status::Role;
use super::watched::{self, Watched};
use crate::message::Origin;
use crate::policy::{Outcome, Reason};

const OUTCOMES: [&str; 8] =
    ["accepted", "rejected", "not_now", "failed", "timeout", "lost", "unreachable", "undeliverable"];
const SECONDS: [f64; 16] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 3600.0];

pub struct Metrics {
    deliveries: Vec<IntCounter>,
    dead_letters: IntCounterVec,
    /// A watcher counts its dead letters here instead.
    pub watched: Option<Watched>,
    pub dlq_write_failures: IntCounter,
    pub without_key: IntCounter,
    pub handler: Histogram,
    pub publish_to_ack: Histogram,
}

impl Metrics {
    /// The `labels` tell it from others in the same registry.
    pub fn new(role: Role, registry: &Registry, labels: HashMap<String, String>) -> prometheus::Result<Self> {
        let opts = |name, help| Opts::new(name, help).const_labels(labels.clone());
        let counter = |name, help| IntCounter::with_opts(opts(name, help));
        let histogram =
            |name, help| Histogram::with_opts(HistogramOpts::from(opts(name, help)).buckets(SECONDS.into()));
        let deliveries = opts("redrive_deliveries_total", "Messages handed to the app, by what came of it");
        let deliveries = IntCounterVec::new(deliveries, &["outcome"])?;
        let metrics = Self {
            deliveries: OUTCOMES.map(|outcome| deliveries.with_label_values(&[outcome])).into(),
            dead_letters: IntCounterVec::new(watched::dead_letters().const_labels(labels.clone()), &["reason"])?,
            watched: (role == Role::Watch).then(Watched::default),
            dlq_write_failures: counter("redrive_dlq_write_failures_total", "Tries to write an entry that failed")?,
            without_key: counter(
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
        registry.register(Box::new(metrics.dlq_write_failures.clone()))?;
        if role == Role::Run {
            registry.register(Box::new(metrics.dead_letters.clone()))?;
            registry.register(Box::new(deliveries))?;
            registry.register(Box::new(metrics.without_key.clone()))?;
            registry.register(Box::new(metrics.handler.clone()))?;
            registry.register(Box::new(metrics.publish_to_ack.clone()))?;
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

    pub fn dead_lettered(&self, origin: &Origin, reason: Reason) {
        match &self.watched {
            Some(watched) => watched.count(origin, reason),
            None => self.dead_letters.with_label_values(&[reason.name()]).inc(),
        }
    }
}
