//! The live figures of one sidecar or watcher, from which its status and metrics are made.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use super::backlogs::Backlogs;
use super::histogram::Histogram;
use super::metrics::Metrics;
use super::status::{Blocked, Role, Status};
use crate::config::Config;
use crate::message::Time;
use crate::nats::{Error, JetStream};

pub struct Readings {
    pub status: Status,
    /// Set once connected.
    pub js: Option<JetStream>,
    /// Where others share the connections: the consumers that this sidecar pulls from, as `<stream>.<consumer>`.
    pub pulls_from: Option<[String; 2]>,
    /// How many dead letters have failed to be written and are being tried again, and why the last did.
    pub unwritten: (usize, Option<(Blocked, String)>),
    /// When `status`, the doctor or the console last asked.
    pub asked: Option<Instant>,
    pub handler: Histogram,
    pub publish_to_ack: Histogram,
}

/// Written by the process's work, and read by whoever asks.
#[derive(Clone)]
pub struct Telemetry {
    readings: Arc<Mutex<Readings>>,
    pub metrics: Arc<Metrics>,
    pub backlogs: Backlogs,
}

impl Telemetry {
    pub(super) fn new(role: Role, config: &Config, metrics: Metrics) -> Self {
        let status = Status {
            id: crate::util::unique_token(),
            role,
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            version: env!("CARGO_PKG_VERSION").into(),
            started: Time::now(),
            namespace: Some(config.streams.namespace.as_str().into()),
            stream: config.scope.stream.clone(),
            consumer: config.scope.consumer.clone(),
            unready: Some("starting".into()),
            ..Status::default()
        };
        let histogram = || Histogram::new(Instant::now());
        let readings = Readings {
            status,
            js: None,
            pulls_from: None,
            unwritten: (0, None),
            asked: None,
            handler: histogram(),
            publish_to_ack: histogram(),
        };
        Self { readings: Arc::new(Mutex::new(readings)), metrics: Arc::new(metrics), backlogs: Backlogs::default() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Readings> {
        self.readings.lock()
    }

    pub fn status(&self) -> Status {
        let (now, mut readings) = (Instant::now(), self.lock());
        let is_own =
            |names: &[u8]| readings.pulls_from.as_ref().is_none_or(|own| own.iter().any(|it| it.as_bytes() == names));
        let ready = readings.js.as_ref().map_or(Err(Error::Disconnected), |js| js.check_ready(&is_own));
        let denied = ready.as_ref().err().filter(|error| matches!(error, Error::Denied { .. }));
        let trouble = denied.map(|error| (Blocked::Denied, error.to_string()));
        let trouble = trouble.or_else(|| readings.unwritten.1.clone().filter(|_| readings.unwritten.0 > 0));
        let (blocked, blocked_cause) = match trouble {
            Some((blocked, cause)) => (Some(blocked), Some(cause)),
            None => (readings.status.blocked, readings.status.blocked_cause.clone()),
        };
        Status {
            blocked,
            blocked_cause,
            unready: ready.err().map(|error| error.to_string()).or_else(|| readings.status.unready.clone()),
            handler: readings.handler.recent_quantiles(now),
            publish_to_ack: readings.publish_to_ack.recent_quantiles(now),
            ..readings.status.clone()
        }
    }
}
