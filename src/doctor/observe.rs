//! Samples every consumer in scope, all in the same window.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use futures_util::{StreamExt, stream};
use url::Url;

use super::ack_listener::AckListener;
use super::consumer_samples::{ConsumerSamples, Load, Server};
use super::diagnosis::{Diagnosis, diagnose};
use super::monitor;
use super::retry_samples::RetrySamples;
use super::stream_samples::{ConsumerInfos, StreamSamples};
use crate::config::Scope;
use crate::message::{Time, subject};
use crate::nats::account::AccountInfo;
use crate::nats::{ConsumerEvent, Error, JetStream};
use crate::store::RetryStream;
use crate::telemetry::{Role, Status, service};
use crate::util::text;

/// Samples after the first. Many consumers get fewer, to spare the server.
const SAMPLES: u32 = 12;
const FEW_SAMPLES: u32 = 6;
const MANY_CONSUMERS: usize = 200;
const MAX_CONCURRENT_STREAMS: usize = 16;

pub struct Doctor<'a> {
    pub js: &'a JetStream,
    pub retries: &'a RetryStream,
    pub scope: &'a Scope,
    pub window: Duration,
    pub monitor: Option<&'a Url>,
}

/// The samples that [`Doctor::diagnose_recent`] keeps between calls.
pub struct RecentSamples {
    start: Instant,
    streams: BTreeMap<String, StreamSamples>,
}

impl Default for RecentSamples {
    fn default() -> Self {
        Self { start: Instant::now(), streams: BTreeMap::new() }
    }
}

impl Doctor<'_> {
    /// Takes the whole window. The worst consumer comes first.
    pub async fn run(&self) -> anyhow::Result<Vec<Diagnosis>> {
        let (client, mut skipped) = (&self.js.client, Vec::new());
        let mut streams = self.list_streams().await?;
        let load_before = match self.monitor {
            Some(url) => Some(monitor::read(url).await?),
            None => None,
        };
        let mut listener = AckListener::start(self.js, self.scope).await;
        let start = listener.started();
        let (before, server) =
            tokio::join!(service::gather(client, Role::Run), self.sample_window(&mut streams, start, &mut listener));
        let mut server = server?;
        let (sidecars, watchers) =
            tokio::join!(service::gather(client, Role::Run), service::gather(client, Role::Watch));
        let running = sidecars.and_then(|sidecars| Ok((sidecars, watchers?)));
        let running = running.map_err(|error| skipped.push(format!("running sidecars and watchers: {error}"))).ok();
        let retries =
            RetrySamples::take(self.retries, self.scope, running.as_ref().map(|(sidecars, _)| &sidecars[..])).await;
        let captured_elsewhere = self.subjects_captured_elsewhere().await;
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
        Ok(self.diagnose_all(&streams, |samples| {
            samples.server = server.clone();
            samples.skipped.extend(skipped.iter().cloned());
            listener.fill_in(samples);
            retries.fill_in(samples);
            if let Some((sidecars, watchers)) = &running {
                add_sidecars(samples, &before, sidecars, watchers, &captured_elsewhere);
            }
        }))
    }

    /// Takes one more sample, and diagnoses from the latest few. It is light enough to repeat for ever,
    /// because it does not listen to acks, and for that reason it is less sure than [`Self::run`].
    pub async fn diagnose_recent(
        &self,
        recent: &mut RecentSamples,
        sidecars: &[Status],
    ) -> anyhow::Result<Vec<Diagnosis>> {
        let mut known = std::mem::replace(&mut recent.streams, self.list_streams().await?);
        let since = recent.start.elapsed().saturating_sub(self.window).as_secs_f64();
        for (name, sampled) in &mut recent.streams {
            *sampled = known.remove(name).unwrap_or_default();
            sampled.trim(since);
        }
        self.sample_streams(&mut recent.streams, recent.start).await?;
        let retries = RetrySamples::take(self.retries, self.scope, Some(sidecars)).await;
        Ok(self.diagnose_all(&recent.streams, |samples| {
            retries.fill_in(samples);
            add_sidecars(samples, sidecars, sidecars, &[], &[]);
            samples.captured = None;
        }))
    }

    /// `complete` adds what is known besides stream and consumer info.
    fn diagnose_all(
        &self,
        streams: &BTreeMap<String, StreamSamples>,
        complete: impl Fn(&mut ConsumerSamples),
    ) -> Vec<Diagnosis> {
        let mut diagnoses = Vec::new();
        for (stream, sampled) in streams {
            let stream_infos = Arc::new(sampled.infos.clone());
            let samples_of = |(consumer, ConsumerInfos { infos, answered }): (&String, &ConsumerInfos)| {
                let mut samples = ConsumerSamples {
                    stream: stream.clone(),
                    consumer: consumer.clone(),
                    infos: infos.clone(),
                    stream_infos: stream_infos.clone(),
                    unresponsive: !answered || sampled.unresponsive,
                    ended: Time::now(),
                    skipped: sampled.skipped.clone(),
                    ..ConsumerSamples::default()
                };
                complete(&mut samples);
                samples
            };
            diagnoses.extend(diagnose(&sampled.consumers.iter().map(samples_of).collect::<Vec<_>>()));
        }
        diagnoses.retain(|diagnosis| self.scope.includes(&diagnosis.stream, &diagnosis.consumer));
        diagnoses.sort_by_key(|diagnosis| std::cmp::Reverse((diagnosis.severity(), diagnosis.backlog.pending)));
        diagnoses
    }

    async fn sample_streams(
        &self,
        streams: &mut BTreeMap<String, StreamSamples>,
        start: Instant,
    ) -> anyhow::Result<()> {
        let requests: Vec<_> =
            streams.iter_mut().map(|(stream, sampled)| sampled.sample(self.js, self.scope, stream, start)).collect();
        let results: Vec<_> = stream::iter(requests).buffer_unordered(MAX_CONCURRENT_STREAMS).collect().await;
        results.into_iter().collect::<Result<(), Error>>().context("cannot list the consumers")
    }

    /// The streams in scope, with no samples yet.
    async fn list_streams(&self) -> anyhow::Result<BTreeMap<String, StreamSamples>> {
        let names = match (self.js.stream_names(None).await, &self.scope.stream) {
            (Ok(names), Some(stream)) if !names.contains(stream) => {
                bail!("there is no stream {stream}; {}. Check its name", text::existing(Some(names)))
            }
            (_, Some(stream)) => vec![stream.clone()],
            (names, None) => names
                .context("cannot list the streams")?
                .into_iter()
                .filter(|name| !self.retries.namespace().owns(name))
                .collect(),
        };
        Ok(names.into_iter().map(|name| (name, StreamSamples::default())).collect())
    }

    async fn sample_window(
        &self,
        streams: &mut BTreeMap<String, StreamSamples>,
        start: Instant,
        listener: &mut AckListener,
    ) -> anyhow::Result<Server> {
        let (mut latencies, mut account) = (Vec::new(), AccountInfo::default());
        let mut due = Duration::ZERO;
        loop {
            tokio::time::sleep_until((start + due).into()).await;
            let last = due >= self.window;
            if last {
                listener.stop();
            }
            self.sample_streams(streams, start).await?;
            let asked = Instant::now();
            match self.js.account().await {
                Ok(info) => {
                    latencies.push(asked.elapsed().as_secs_f64());
                    account = info;
                }
                Err(error) => {
                    for sampled in streams.values_mut() {
                        sampled.skip("API latency and storage limits", &error);
                    }
                }
            }
            let consumers: usize = streams.values().map(|sampled| sampled.consumers.len()).sum();
            if last || (due.is_zero() && !self.has_consumers(streams)?) {
                break;
            }
            let step = self.window / if consumers > MANY_CONSUMERS { FEW_SAMPLES } else { SAMPLES };
            due = (due + step).max(start.elapsed());
            if due + step / 2 > self.window {
                due = due.max(self.window);
            }
        }
        latencies.sort_by(f64::total_cmp);
        Ok(Server {
            latency: latencies.get(latencies.len() / 2).copied().unwrap_or_default(),
            account,
            storage: Vec::new(),
            load: None,
        })
    }

    fn has_consumers(&self, streams: &BTreeMap<String, StreamSamples>) -> anyhow::Result<bool> {
        let names = || streams.values().flat_map(|sampled| sampled.consumers.keys());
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
    async fn subjects_captured_elsewhere(&self) -> Vec<String> {
        let mut subjects = Vec::new();
        for stream in self
            .js
            .stream_names(Some(&ConsumerEvent::MaxDeliveries.subject(&Scope::default())))
            .await
            .unwrap_or_default()
        {
            if !self.retries.namespace().owns(&stream)
                && let Ok(Some(info)) = self.js.stream(&stream).await
            {
                subjects.extend(info.config.subjects);
            }
        }
        subjects
    }
}

/// Adds a consumer's sidecars, and whether anything captures its exhausted messages.
fn add_sidecars(
    samples: &mut ConsumerSamples,
    before: &[Status],
    sidecars: &[Status],
    watchers: &[Status],
    captured_elsewhere: &[String],
) {
    let covers = |status: &&Status| status.scope().includes(&samples.stream, &samples.consumer);
    let own: Vec<Status> = sidecars.iter().filter(covers).cloned().collect();
    let advisory = ConsumerEvent::MaxDeliveries.subject(&Scope::one(&samples.stream, &samples.consumer));
    samples.captured = Some(
        !own.is_empty()
            || watchers.iter().any(|watcher| covers(&watcher))
            || captured_elsewhere.iter().any(|pattern| subject::covers(pattern, advisory.as_bytes())),
    );
    let earlier =
        |status: &Status| before.iter().find(|other| other.id == status.id).map_or(0, |other| other.dead_letters);
    samples.dead_lettered = own.iter().map(|status| status.dead_letters.saturating_sub(earlier(status))).sum();
    samples.sidecars = own;
}
