//! Subscribes to acks, ack samples and advisories.
//!
//! Consumer info alone cannot tell a first delivery from a repeat once a filter leaves
//! gaps in the sequences, nor a nak from a timeout. The acks can, and any subscriber sees them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use dashmap::mapref::one::RefMut;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use serde::Deserialize;

use super::consumer_samples::{Acks, ConsumerSamples, Heard};
use crate::config::Scope;
use crate::message::{Message, Time};
use crate::nats::{ConsumerEvent, Error, JetStream, RawLink, Subscription, ack_subject};
use crate::telemetry::Histogram;

/// Acknowledged messages that are remembered, in each of two generations.
const MAX_REMEMBERED: usize = 200_000;
/// Between two samples.
const ACK_SAMPLE_SIZE: usize = 16;

pub struct AckListener {
    /// Acks have the consumer's name in their subjects. Without room for this connection, the doctor does without them.
    link: Result<RawLink, Error>,
    subjects: [String; 4],
    counts: Arc<Counts>,
    _subscriptions: Vec<Subscription>,
}

struct Counts {
    start: Instant,
    forgets: AtomicBool,
    /// By `<stream>.<consumer>`.
    consumers: DashMap<Vec<u8>, ConsumerCounts>,
    numbered: AtomicUsize,
    /// Only the link's task uses this.
    acknowledged: Mutex<[FxHashSet<(usize, u64)>; 2]>,
}

struct ConsumerCounts {
    number: usize,
    heard: Heard,
    ack_samples: Histogram,
    publish_to_ack: Histogram,
}

impl AckListener {
    pub async fn start(js: &JetStream, scope: &Scope) -> Self {
        let (link, names) = (js.raw_link().await.cloned(), scope.tokens());
        let subjects = [
            format!("$JS.ACK.{names}.*.*.*.*.*"),
            format!("$JS.ACK.*.*.{names}.*.*.*.*.>"),
            ConsumerEvent::MaxDeliveries.subject(scope),
            ConsumerEvent::AckSample.subject(scope),
        ];
        let counts = Counts {
            start: Instant::now(),
            forgets: AtomicBool::new(false),
            consumers: DashMap::new(),
            numbered: AtomicUsize::default(),
            acknowledged: Default::default(),
        };
        let counts = Arc::new(counts);
        let subscribe = |subject: &String| {
            let counts = counts.clone();
            Some(link.as_ref().ok()?.subscribe(subject, move |frame| counts.record(&frame.message)))
        };
        let _subscriptions = subjects.iter().filter_map(subscribe).collect();
        Self { _subscriptions, link, subjects, counts }
    }

    /// When it began to listen.
    pub fn started(&self) -> Instant {
        self.counts.start
    }

    /// Its times are then of the last minute or two.
    pub fn forgetting(self) -> Self {
        self.counts.forgets.store(true, Relaxed);
        self
    }

    /// What was heard of a consumer since this was last asked.
    pub fn take(&self, consumer: &Scope) -> Heard {
        let counts = self.counts.consumers.get_mut(consumer.tokens().as_bytes());
        counts.map(|mut counts| std::mem::take(&mut counts.heard)).unwrap_or_default()
    }

    /// Forgets the consumers that `exists` does not take, by stream and name.
    pub fn retain(&self, exists: impl Fn(&str, &str) -> bool) {
        let exists = |names: &[u8]| {
            String::from_utf8_lossy(names).split_once('.').is_some_and(|(one, other)| exists(one, other))
        };
        self.counts.consumers.retain(|names, _| exists(names));
    }

    /// `heard` is of the window.
    pub fn fill_in(&self, samples: &mut ConsumerSamples, heard: Heard) {
        let (now, mut consumer) =
            (self.counts.now(), self.counts.consumers.get_mut(samples.scope().tokens().as_bytes()));
        let mut allowed = |index: usize, check: &str| {
            let heard = self.link.clone().and_then(|link| link.check_subscription(&self.subjects[index]));
            heard.inspect_err(|error| samples.skipped.push(format!("{check}: {error}"))).is_ok()
        };
        let acks = allowed(0, "acks, so rates behind a filter are estimates");
        allowed(2, "messages reaching max_deliver");
        allowed(3, "ack samples");
        let publish_to_ack = consumer.as_mut().and_then(|one| one.publish_to_ack.recent_quantiles(now));
        samples.acks = acks.then_some(Acks { publish_to_ack, ..heard.acks });
        (samples.exhausted, samples.finished) = (heard.exhausted, heard.finished);
        samples.ack_samples = consumer.and_then(|mut one| one.ack_samples.recent_quantiles(now));
    }
}

impl Counts {
    /// For the histograms. Where time stands still, they forget nothing of a long window.
    fn now(&self) -> Instant {
        if self.forgets.load(Relaxed) { Instant::now() } else { self.start }
    }

    fn record(&self, message: &Message) {
        #[derive(Deserialize)]
        struct Sample {
            ack_time: u64,
        }
        if let Some((names, numbers)) = ack_subject::parse(&message.subject) {
            self.record_ack(names, numbers, &message.body);
        } else if let Some(names) = message.subject.strip_prefix(ConsumerEvent::MaxDeliveries.prefix().as_bytes()) {
            self.consumer(names).heard.exhausted += 1;
        } else if let Some(names) = message.subject.strip_prefix(ConsumerEvent::AckSample.prefix().as_bytes())
            && let Ok(Sample { ack_time }) = serde_json::from_slice(&message.body)
        {
            self.consumer(names).ack_samples.record(self.now(), Duration::from_nanos(ack_time));
        }
    }

    fn record_ack(&self, names: &[u8], [deliveries, sequence, delivery, published, _]: [u64; 5], verb: &[u8]) {
        // Sequence 0 is a sidecar keeping its consumer alive.
        if sequence == 0 {
            return;
        }
        let (consumer, acknowledged) = (&mut *self.consumer(names), &mut *self.acknowledged.lock());
        let (acks, key) = (&mut consumer.heard.acks, (consumer.number, sequence));
        match verb.get(..4).unwrap_or(verb) {
            b"-NAK" => (acks.naks, acks.max_deliveries) = (acks.naks + 1, acks.max_deliveries.max(deliveries)),
            b"+WPI" => (acks.progress, acks.max_deliveries) = (acks.progress + 1, acks.max_deliveries.max(deliveries)),
            b"+TER" => acks.terms += 1,
            _ if acknowledged[1].contains(&key) || !acknowledged[0].insert(key) => acks.repeated += 1,
            _ => {
                acks.acked += 1;
                let published = Time::from_nanos(i64::try_from(published).unwrap_or(i64::MAX));
                consumer.publish_to_ack.record(self.now(), Time::now().since(published));
                let seen = (self.start.elapsed().as_secs_f64(), delivery);
                if acks.sample.len() < ACK_SAMPLE_SIZE {
                    acks.sample.push(seen);
                } else if let Some(kept) = acks.sample.get_mut(fastrand::usize(..acks.acked as usize)) {
                    *kept = seen;
                }
                if acknowledged[0].len() >= MAX_REMEMBERED {
                    acknowledged.swap(0, 1);
                    acknowledged[0].clear();
                }
            }
        }
    }

    fn consumer(&self, names: &[u8]) -> RefMut<'_, Vec<u8>, ConsumerCounts> {
        let histogram = || Histogram::new(self.start);
        self.consumers.entry(names.to_vec()).or_insert_with(|| ConsumerCounts {
            number: self.numbered.fetch_add(1, Relaxed),
            heard: Heard::default(),
            ack_samples: histogram(),
            publish_to_ack: histogram(),
        })
    }
}
