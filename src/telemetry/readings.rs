//! The live figures of this process, from which its status and metrics are made.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use super::backlogs::Backlogs;
use super::histogram::Histogram;
use super::metrics::Metrics;
use super::status::{Role, Status};
use crate::config::Config;
use crate::message::Time;
use crate::nats::{Error, JetStream};

pub struct Readings {
    pub status: Status,
    /// Set once connected.
    pub js: Option<JetStream>,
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
    pub fn new(role: Role, config: &Config) -> anyhow::Result<Self> {
        let status = Status {
            id: crate::util::unique_token(),
            role,
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            version: env!("CARGO_PKG_VERSION").into(),
            started: Time::now(),
            stream: config.scope.stream.clone(),
            consumer: config.scope.consumer.clone(),
            unready: Some("starting".into()),
            ..Status::default()
        };
        let histogram = || Histogram::new(Instant::now());
        let readings = Readings { status, js: None, handler: histogram(), publish_to_ack: histogram() };
        Ok(Self {
            readings: Arc::new(Mutex::new(readings)),
            metrics: Arc::new(Metrics::new(role)?),
            backlogs: Backlogs::default(),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, Readings> {
        self.readings.lock()
    }

    pub fn status(&self) -> Status {
        let (now, mut readings) = (Instant::now(), self.lock());
        let ready = readings.js.as_ref().map_or(Err(Error::Disconnected), JetStream::check_ready);
        Status {
            unready: ready.err().map(|error| error.to_string()).or_else(|| readings.status.unready.clone()),
            handler: readings.handler.recent_quantiles(now),
            publish_to_ack: readings.publish_to_ack.recent_quantiles(now),
            ..readings.status.clone()
        }
    }
}
