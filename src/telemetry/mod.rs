//! What a running sidecar or watcher tells of itself.

pub mod admin;
mod histogram;
pub mod logs;
mod metrics;
pub mod service;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::config::{Config, Scope};
use crate::message::Time;
use crate::nats::JetStream;
use crate::policy::State;
pub use histogram::{Histogram, Quantiles};
use metrics::Metrics;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Run,
    Watch,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Watch => "watch",
        }
    }
}

/// One process, as `status` shows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub id: String,
    pub role: Role,
    pub host: String,
    pub version: String,
    pub started: Time,
    /// A watcher may have neither.
    pub stream: Option<String>,
    pub consumer: Option<String>,
    /// Why it is not connected and bound.
    pub unready: Option<String>,
    pub state: State,
    /// Why the app is not healthy.
    pub cause: Option<String>,
    pub limit: usize,
    pub concurrency: usize,
    pub in_flight: usize,
    /// Messages in hand, those in flight included.
    pub held: usize,
    pub max_attempts: Option<u32>,
    /// `REDRIVE_RATE`, a second.
    pub rate: Option<f64>,
    /// The consumer's, as of a few seconds ago.
    pub pending: Option<u64>,
    pub unacknowledged: Option<u64>,
    pub processed: u64,
    pub dead_letters: u64,
    pub handler: Option<Quantiles>,
    pub publish_to_ack: Option<Quantiles>,
}

impl Status {
    /// What it serves or watches.
    pub fn scope(&self) -> Scope {
        Scope { stream: self.stream.clone(), consumer: self.consumer.clone() }
    }
}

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
        Ok(Self { readings: Arc::new(Mutex::new(readings)), metrics: Arc::new(Metrics::new(role)?) })
    }

    pub fn lock(&self) -> MutexGuard<'_, Readings> {
        self.readings.lock()
    }

    pub fn status(&self) -> Status {
        let (now, mut readings) = (Instant::now(), self.lock());
        let connected = readings.js.as_ref().is_some_and(|js| js.client.link().borrow().up);
        Status {
            unready: if connected { readings.status.unready.clone() } else { Some("not connected to NATS".into()) },
            handler: readings.handler.lately(now),
            publish_to_ack: readings.publish_to_ack.lately(now),
            ..readings.status.clone()
        }
    }
}
