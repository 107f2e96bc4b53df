//! Samples every consumer in scope at once, and diagnoses each from any part of its samples.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use futures_util::{StreamExt, stream};

use super::ack_listener::AckListener;
use super::consumer_samples::{ConsumerSamples, Heard, Server};
use super::diagnosis::{Diagnosis, diagnose, of_deleted};
use super::retry_samples::RetrySamples;
use super::sidecar_samples::SidecarSamples;
use super::stream_samples::{ConsumerInfos, StreamSamples};
use crate::config::Scope;
use crate::message::Time;
use crate::nats::{ConsumerEvent, Error, JetStream};
use crate::store::RetryStream;
use crate::util::text;

const MAX_CONCURRENT_STREAMS: usize = 16;
/// The API's latency is the median of so many calls.
const LATENCIES: usize = 13;
/// A finite window is thinned to about so many samples, evenly spread.
const MAX_SAMPLES: f64 = 20.0;

pub struct Observer<'a> {
    js: &'a JetStream,
    retries: &'a RetryStream,
    scope: &'a Scope,
    sidecars: &'a SidecarSamples,
    pub listener: AckListener,
    pub streams: BTreeMap<String, StreamSamples>,
    pub server: Server,
    /// When each sample was taken, in seconds from the start.
    pub times: Vec<f64>,
    /// Checks that could not be made, and why.
    pub skipped: Vec<String>,
    latencies: Vec<f64>,
    waiting: RetrySamples,
    /// How many retries each consumer had at some of the `times`.
    waited: Vec<(f64, HashMap<Scope, u64>)>,
    /// The subjects of streams, other than redrive's, that capture max-deliveries advisories.
    captured_elsewhere: Vec<String>,
}

impl<'a> Observer<'a> {
    pub fn new(
        retries: &'a RetryStream,
        scope: &'a Scope,
        sidecars: &'a SidecarSamples,
        listener: AckListener,
    ) -> Self {
        Self {
            js: &retries.js,
            retries,
            scope,
            sidecars,
            listener,
            streams: BTreeMap::new(),
            server: Server::default(),
            times: Vec::new(),
            skipped: Vec::new(),
            latencies: Vec::new(),
            waiting: RetrySamples::default(),
            waited: Vec::new(),
            captured_elsewhere: Vec::new(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.listener.started().elapsed()
    }

    /// Finds the streams in scope, and keeps the samples of those that it knew.
    pub async fn list_streams(&mut self) -> anyhow::Result<()> {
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
        let mut known = std::mem::take(&mut self.streams);
        let with_samples = |name| known.remove_entry(&name).unwrap_or((name, StreamSamples::default()));
        self.streams = names.into_iter().map(with_samples).collect();
        Ok(())
    }

    pub async fn sample(&mut self) -> anyhow::Result<()> {
        let (at, js, scope, listener, sidecars) =
            (self.elapsed().as_secs_f64(), self.js, self.scope, &self.listener, self.sidecars);
        let requests = Vec::from_iter(self.streams.iter_mut().map(|(stream, sampled)| {
            sampled.sample(js, scope, stream, at, move |consumer| {
                let consumer = Scope::one(stream, consumer);
                Heard { finished: sidecars.take_finished(&consumer), ..listener.take(&consumer) }
            })
        }));
        let results: Vec<_> = stream::iter(requests).buffer_unordered(MAX_CONCURRENT_STREAMS).collect().await;
        results.into_iter().collect::<Result<(), Error>>().context("cannot list the consumers")?;
        self.times.push(at);
        let asked = Instant::now();
        match js.account().await {
            Ok(account) => {
                self.latencies.insert(0, asked.elapsed().as_secs_f64());
                self.latencies.truncate(LATENCIES);
                let mut sorted = self.latencies.clone();
                sorted.sort_by(f64::total_cmp);
                (self.server.account, self.server.latency) = (account, sorted[sorted.len() / 2]);
            }
            Err(error) => {
                for sampled in self.streams.values_mut() {
                    sampled.skip("API latency and storage limits", &error);
                }
            }
        }
        Ok(())
    }

    /// Looks at the retry queue, and at who captures advisories. It belongs to the last sample.
    pub async fn look_around(&mut self) {
        self.waiting = RetrySamples::take(self.retries, self.scope, self.sidecars).await;
        self.waited.retain(|(at, _)| self.times.contains(at));
        self.waited.extend(self.times.last().copied().zip(self.waiting.counts()));
        let advisories = ConsumerEvent::MaxDeliveries.subject(&Scope::default());
        self.captured_elsewhere.clear();
        for stream in self.js.stream_names(Some(&advisories)).await.unwrap_or_default() {
            if !self.retries.namespace().owns(&stream)
                && let Ok(Some(info)) = self.js.stream(&stream).await
            {
                self.captured_elsewhere.extend(info.config.subjects);
            }
        }
    }

    pub fn consumer_names(&self) -> impl Iterator<Item = &String> {
        self.streams.values().flat_map(|sampled| sampled.consumers.keys())
    }

    /// Fails if the scope names a consumer that does not exist, and left nothing behind.
    pub fn check_consumer_exists(&self) -> anyhow::Result<()> {
        match &self.scope.consumer {
            Some(name) if !self.consumer_names().any(|found| found == name) && self.deleted().next().is_none() => {
                let existing = text::existing(Some(self.consumer_names().cloned().collect()));
                bail!("there is no {}; {existing}. Check --consumer", self.scope)
            }
            _ => Ok(()),
        }
    }

    /// From the samples of the last `window` seconds, of the consumers that `pick` takes.
    pub fn diagnose(&self, window: f64, pick: impl Fn(&str, &str) -> bool) -> Vec<Diagnosis> {
        let (mut times, server) = (Vec::<f64>::new(), Arc::new(self.server.clone()));
        let since = self.times.last().map_or(0.0, |last| last - window);
        let step = if window.is_finite() { 0.9 * window / MAX_SAMPLES } else { 0.0 };
        for at in self.times.iter().rev().take_while(|at| **at >= since) {
            times.extend(times.last().is_none_or(|later| later - at >= step).then_some(*at));
        }
        let is_picked = |stream: &str, name: &str| self.scope.includes(stream, name) && pick(stream, name);
        let mut diagnoses = Vec::new();
        for (stream, sampled) in &self.streams {
            if !sampled.consumers.keys().any(|name| is_picked(stream, name)) {
                continue;
            }
            let stream_infos = Arc::new(sampled.infos.iter().filter(|(at, _)| times.contains(at)).cloned().collect());
            let samples_of = |(consumer, ConsumerInfos { infos, answered }): (&String, &ConsumerInfos)| {
                let chosen = infos.iter().filter(|(at, ..)| times.contains(at));
                let mut samples = ConsumerSamples {
                    stream: stream.clone(),
                    consumer: consumer.clone(),
                    infos: chosen.map(|(at, info, _)| (*at, info.clone())).collect(),
                    stream_infos: Arc::clone(&stream_infos),
                    unresponsive: !answered || sampled.unresponsive,
                    ended: Time::now(),
                    server: server.clone(),
                    skipped: [&sampled.skipped[..], &self.skipped].concat(),
                    ..ConsumerSamples::default()
                };
                let (began, mut heard) = (samples.infos.first().map_or(0.0, |(at, _)| *at), Heard::default());
                infos.iter().filter(|(at, ..)| *at > began).for_each(|(.., more)| heard.add(more));
                self.listener.fill_in(&mut samples, heard);
                self.waiting.fill_in(&mut samples);
                if let Some((_, before)) = self.waited.iter().find(|(at, _)| *at >= began) {
                    let before = before.get(&samples.scope()).copied().unwrap_or(0);
                    samples.deferred = samples.retries_waiting.unwrap_or(0).saturating_sub(before);
                }
                self.sidecars.fill_in(&mut samples, &self.captured_elsewhere);
                samples
            };
            diagnoses.extend(diagnose(&sampled.consumers.iter().map(samples_of).collect::<Vec<_>>()));
        }
        diagnoses.extend(self.deleted().map(|(scope, waiting)| of_deleted(scope, waiting)));
        diagnoses.retain(|diagnosis| is_picked(&diagnosis.stream, &diagnosis.consumer));
        diagnoses
    }

    /// Consumers that have messages in the retry queue, and no longer exist.
    fn deleted(&self) -> impl Iterator<Item = (&Scope, u64)> {
        self.waiting.consumers().filter(|(scope, _)| {
            let [stream, name] = scope.names();
            let is_listed =
                |it: &StreamSamples| it.consumers.contains_key(name) || !it.skipped.is_empty() || it.unresponsive;
            !self.streams.get(stream).is_some_and(is_listed)
        })
    }
}
