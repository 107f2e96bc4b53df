//! The figures of a whole process: those of its watcher, or of each consumer that it serves.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use prometheus::{Registry, TextEncoder};

use super::gauges::Gauges;
use super::metrics::Metrics;
use super::readings::Telemetry;
use super::status::{Role, Status};
use crate::config::Config;

/// A scrape must not wait for a server that is away.
const SERVER_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct ProcessTelemetry {
    pub role: Role,
    /// At least one. For `run`, they are in the order of [`Config::served`].
    pub parts: Arc<[Telemetry]>,
    registry: Registry,
    dlq: String,
}

impl ProcessTelemetry {
    pub fn new(role: Role, config: &Config) -> anyhow::Result<Self> {
        let configs = if role == Role::Run { config.served() } else { std::slice::from_ref(config) };
        let registry = Registry::new();
        let part = |config: &Config| {
            let labels = ["stream", "consumer"].into_iter().zip(config.scope.names()).filter(|_| configs.len() > 1);
            let labels: HashMap<_, _> = labels.map(|(label, name)| (label.to_owned(), name.to_owned())).collect();
            Ok(Telemetry::new(role, config, Metrics::new(role, &registry, labels)?))
        };
        let parts = configs.iter().map(part).collect::<anyhow::Result<_>>()?;
        Ok(Self { role, parts, registry, dlq: config.streams.namespace.dlq_stream() })
    }

    pub fn statuses(&self) -> Vec<Status> {
        self.parts.iter().map(Telemetry::status).collect()
    }

    /// In Prometheus's text format.
    pub async fn metrics(&self) -> prometheus::Result<String> {
        let js = self.parts[0].lock().js.clone();
        let dlq = async { tokio::time::timeout(SERVER_TIMEOUT, js?.stream(&self.dlq)).await.ok()?.ok() };
        let ready = self.parts.iter().filter(|part| part.status().unready.is_none());
        let (dlq, backlogs) = tokio::join!(dlq, join_all(ready.map(|part| part.backlogs.read(SERVER_TIMEOUT))));
        let (gauges, backlogs) = (Gauges::default(), backlogs.concat());
        gauges.add_process()?;
        gauges.add_statuses(&self.statuses())?;
        gauges.add_backlogs(&backlogs, self.role == Role::Watch || self.parts.len() > 1)?;
        dlq.map(Option::unwrap_or_default).iter().try_for_each(|dlq| gauges.add_dlq(dlq))?;
        if let Some(watched) = &self.parts[0].metrics.watched {
            backlogs.into_iter().for_each(|backlog| watched.add(backlog.scope));
            gauges.0.register(Box::new(watched.render()?))?;
        }
        TextEncoder::new().encode_to_string(&[self.registry.gather(), gauges.0.gather()].concat())
    }
}
