//! Samples every consumer in scope, all in the same window.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use url::Url;

use super::chart::{Chart, Load, Server};
use super::tap::Tap;
use super::ward::Ward;
use super::{Diagnosis, diagnose, monitor};
use crate::config::{Namespace, Scope};
use crate::message::{Time, subject};
use crate::nats::info::{AccountInfo, limit};
use crate::nats::{ConsumerEvent, Error, JetStream};
use crate::telemetry::{Role, Status, service};
use crate::util::text;

/// Samples after the first. Many consumers get fewer, to spare the server.
const ROUNDS: u32 = 12;
const FEW_ROUNDS: u32 = 6;
const MANY_CONSUMERS: usize = 200;
const STREAMS_AT_ONCE: usize = 16;

pub struct Doctor<'a> {
    pub js: &'a JetStream,
    pub namespace: &'a Namespace,
    pub scope: &'a Scope,
    pub window: Duration,
    pub monitor: Option<&'a Url>,
}

/// The samples that [`Doctor::diagnose_recent`] keeps between calls.
pub struct RecentSamples {
    start: Instant,
    wards: BTreeMap<String, Ward>,
}

impl Default for RecentSamples {
    fn default() -> Self {
        Self { start: Instant::now(), wards: BTreeMap::new() }
    }
}

impl Doctor<'_> {
    /// Takes the whole window. The worst consumer comes first.
    pub async fn run(&self) -> anyhow::Result<Vec<Diagnosis>> {
        let (client, mut skipped) = (&self.js.client, Vec::new());
        let mut wards = self.admit().await?;
        let load_before = match self.monitor {
            Some(url) => Some(monitor::read(url).await?),
            None => None,
        };
        let start = Instant::now();
        let mut tap = Tap::open(client, self.scope, start);
        let (before, sampled) =
            tokio::join!(service::gather(client, Role::Run), self.sample(&mut wards, start, &mut tap));
        let mut server = sampled?;
        let (sidecars, watchers) =
            tokio::join!(service::gather(client, Role::Run), service::gather(client, Role::Watch));
        let running = sidecars.and_then(|sidecars| Ok((sidecars, watchers?)));
        let running = running.map_err(|error| skipped.push(format!("running sidecars and watchers: {error}"))).ok();
        let theirs = self.other_capture().await;
        if let Some((url, before)) = self.monitor.zip(load_before) {
            match monitor::read(url).await {
                Ok(after) => {
                    server.storage.extend(after.storage());
                    server.load = Some(Load {
                        cpu: before.cpu.min(after.cpu) / 100.0 / after.cores.max(1.0),
                        memory: after.mem,
                        slow_consumers: after.slow_consumers.saturating_sub(before.slow_consumers),
                    });
                }
                Err(error) => skipped.push(format!("the server's load: {error:#}")),
            }
        }

        let (server, before) = (Arc::new(server), before.unwrap_or_default());
        Ok(self.conclude(&wards, |chart| {
            chart.server = server.clone();
            chart.skipped.extend(skipped.iter().cloned());
            tap.fill_in(chart);
            if let Some((sidecars, watchers)) = &running {
                attend(chart, &before, sidecars, watchers, &theirs);
            }
        }))
    }

    /// Takes one more sample, and diagnoses from the latest few. It is light enough to repeat for ever,
    /// because it does not listen to acks, and for that reason it is less sure than [`Self::run`].
    pub async fn diagnose_recent(
        &self,
        rounds: &mut RecentSamples,
        sidecars: &[Status],
    ) -> anyhow::Result<Vec<Diagnosis>> {
        let mut known = std::mem::replace(&mut rounds.wards, self.admit().await?);
        let since = rounds.start.elapsed().saturating_sub(self.window).as_secs_f64();
        for (name, ward) in &mut rounds.wards {
            *ward = known.remove(name).unwrap_or_default();
            ward.samples.retain(|(at, _)| *at >= since);
            ward.consumers.values_mut().for_each(|(samples, _)| samples.retain(|(at, _)| *at >= since));
        }
        self.visit_all(&mut rounds.wards, rounds.start).await?;
        Ok(self.conclude(&rounds.wards, |chart| {
            attend(chart, sidecars, sidecars, &[], &[]);
            chart.captured = None;
        }))
    }

    fn conclude(&self, wards: &BTreeMap<String, Ward>, complete: impl Fn(&mut Chart)) -> Vec<Diagnosis> {
        let mut diagnoses = Vec::new();
        for (stream, ward) in wards {
            let stream_samples = Arc::new(ward.samples.clone());
            let chart = |(consumer, (samples, silent)): (&String, &(Vec<_>, bool))| {
                let mut chart = Chart {
                    stream: stream.clone(),
                    consumer: consumer.clone(),
                    samples: samples.clone(),
                    stream_samples: stream_samples.clone(),
                    silent: *silent || ward.silent,
                    ended: Time::now(),
                    skipped: ward.skipped.clone(),
                    ..Chart::default()
                };
                complete(&mut chart);
                chart
            };
            diagnoses.extend(diagnose(&ward.consumers.iter().map(chart).collect::<Vec<_>>()));
        }
        diagnoses.retain(|diagnosis| self.scope.includes(&diagnosis.stream, &diagnosis.consumer));
        diagnoses.sort_by_key(|diagnosis| std::cmp::Reverse((diagnosis.severity(), diagnosis.backlog.pending)));
        diagnoses
    }

    async fn visit_all(&self, wards: &mut BTreeMap<String, Ward>, start: Instant) -> anyhow::Result<()> {
        let visits: Vec<_> =
            wards.iter_mut().map(|(stream, ward)| ward.visit(self.js, self.scope, stream, start)).collect();
        let visits: Vec<_> = stream::iter(visits).buffer_unordered(STREAMS_AT_ONCE).collect().await;
        visits.into_iter().collect::<Result<(), Error>>().context("cannot list the consumers")
    }

    async fn admit(&self) -> anyhow::Result<BTreeMap<String, Ward>> {
        let names = match (self.js.stream_names(None).await, &self.scope.stream) {
            (Ok(names), Some(stream)) if !names.contains(stream) => {
                bail!("there is no stream {stream}; {}. Check its name", text::existing(Some(names)))
            }
            (_, Some(stream)) => vec![stream.clone()],
            (names, None) => names
                .context("cannot list the streams")?
                .into_iter()
                .filter(|name| !self.namespace.owns(name))
                .collect(),
        };
        Ok(names.into_iter().map(|name| (name, Ward::default())).collect())
    }

    async fn sample(
        &self,
        wards: &mut BTreeMap<String, Ward>,
        start: Instant,
        tap: &mut Tap,
    ) -> anyhow::Result<Server> {
        let (mut latencies, mut account) = (Vec::new(), AccountInfo::default());
        let mut due = Duration::ZERO;
        loop {
            tokio::time::sleep_until((start + due).into()).await;
            let last = due >= self.window;
            if last {
                tap.close();
            }
            self.visit_all(wards, start).await?;
            let asked = Instant::now();
            match self.js.call("INFO", &Value::Null).await {
                Ok(info) => {
                    latencies.push(asked.elapsed().as_secs_f64());
                    account = info;
                }
                Err(error) => {
                    for ward in wards.values_mut() {
                        ward.skip("API latency and storage limits", &error);
                    }
                }
            }
            let consumers: usize = wards.values().map(|ward| ward.consumers.len()).sum();
            if last || (due.is_zero() && !self.finds_any(wards)?) {
                break;
            }
            let step = self.window / if consumers > MANY_CONSUMERS { FEW_ROUNDS } else { ROUNDS };
            due = (due + step).max(start.elapsed());
            if due + step / 2 > self.window {
                due = due.max(self.window);
            }
        }
        latencies.sort_by(f64::total_cmp);
        let limits = [
            ("the account's file storage", account.storage, account.limits.max_storage),
            ("the account's memory storage", account.memory, account.limits.max_memory),
        ];
        Ok(Server {
            latency: latencies.get(latencies.len() / 2).copied().unwrap_or_default(),
            storage: limits.into_iter().filter_map(|(name, used, max)| Some((name, used, limit(max)?))).collect(),
            load: None,
        })
    }

    fn finds_any(&self, wards: &BTreeMap<String, Ward>) -> anyhow::Result<bool> {
        let names = || wards.values().flat_map(|ward| ward.consumers.keys());
        match &self.scope.consumer {
            Some(name) if !names().any(|found| found == name) => {
                bail!(
                    "there is no {}; {}. Check --consumer",
                    self.scope,
                    text::existing(Some(names().cloned().collect()))
                )
            }
            _ => Ok(names().next().is_some()),
        }
    }

    /// The subjects of streams, other than redrive's, that capture max-deliveries advisories.
    async fn other_capture(&self) -> Vec<String> {
        let mut subjects = Vec::new();
        for stream in self
            .js
            .stream_names(Some(&ConsumerEvent::MaxDeliveries.subject(&Scope::default())))
            .await
            .unwrap_or_default()
        {
            if !self.namespace.owns(&stream)
                && let Ok(Some(info)) = self.js.stream(&stream).await
            {
                subjects.extend(info.config.subjects);
            }
        }
        subjects
    }
}

/// Notes who serves and who watches a consumer.
fn attend(chart: &mut Chart, before: &[Status], sidecars: &[Status], watchers: &[Status], theirs: &[String]) {
    let covers = |status: &&Status| status.scope().includes(&chart.stream, &chart.consumer);
    let own: Vec<Status> = sidecars.iter().filter(covers).cloned().collect();
    let advisory = ConsumerEvent::MaxDeliveries.subject(&Scope::one(&chart.stream, &chart.consumer));
    chart.captured = Some(
        !own.is_empty()
            || watchers.iter().any(|watcher| covers(&watcher))
            || theirs.iter().any(|pattern| subject::covers(pattern, advisory.as_bytes())),
    );
    let earlier =
        |status: &Status| before.iter().find(|other| other.id == status.id).map_or(0, |other| other.dead_letters);
    chart.buried = own.iter().map(|status| status.dead_letters.saturating_sub(earlier(status))).sum();
    chart.sidecars = own;
}
