//! Listens in on acks, ack samples and advisories.
//!
//! Consumer info alone cannot tell a first delivery from a repeat once a filter leaves
//! gaps in the sequences, nor a nak from a timeout. The acks can, and any subscriber sees them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;

use super::chart::{Acks, Chart};
use crate::config::Scope;
use crate::message::{Message, Time};
use crate::nats::wire::{Client, Subscription};
use crate::nats::{ConsumerEvent, Error, parse_ack_subject};
use crate::telemetry::Histogram;

/// Acknowledged messages that are remembered, in each of two generations.
const REMEMBERED: usize = 200_000;
const ACKS_KEPT: usize = 200;

pub struct Tap {
    client: Client,
    subjects: [String; 4],
    heard: Arc<Mutex<Heard>>,
    subscriptions: Vec<Subscription>,
}

struct Heard {
    start: Instant,
    /// By `<stream>.<consumer>`.
    consumers: FxHashMap<Vec<u8>, Consumer>,
    acknowledged: [FxHashSet<(usize, u64)>; 2],
}

struct Consumer {
    number: usize,
    acks: Acks,
    exhausted: u64,
    sampled: Histogram,
    publish_to_ack: Histogram,
}

impl Tap {
    pub fn open(client: &Client, scope: &Scope, start: Instant) -> Self {
        let names = scope.tokens();
        let subjects = [
            format!("$JS.ACK.{names}.*.*.*.*.*"),
            format!("$JS.ACK.*.*.{names}.*.*.*.*.>"),
            ConsumerEvent::MaxDeliveries.subject(scope),
            ConsumerEvent::AckSample.subject(scope),
        ];
        let heard =
            Arc::new(Mutex::new(Heard { start, consumers: FxHashMap::default(), acknowledged: Default::default() }));
        let subscribe = |subject: &String| {
            let heard = heard.clone();
            client.subscribe(subject, move |frame| heard.lock().hear(&frame.message))
        };
        Self { subscriptions: subjects.iter().map(subscribe).collect(), client: client.clone(), subjects, heard }
    }

    pub fn close(&mut self) {
        self.subscriptions.clear();
    }

    pub fn fill_in(&self, chart: &mut Chart) {
        let heard = self.heard.lock();
        let consumer = heard.consumers.get(format!("{}.{}", chart.stream, chart.consumer).as_bytes());
        let mut allowed = |index: usize, check: &str| {
            let skipped = |error: Error| chart.skipped.push(format!("{check}: {error}"));
            self.client.allowed(&self.subjects[index]).map_err(skipped).is_ok()
        };
        let acks = allowed(0, "acks, so rates behind a filter are estimates");
        allowed(2, "messages reaching max_deliver");
        allowed(3, "ack samples");
        chart.acks = acks.then(|| {
            consumer.map_or_else(Acks::default, |one| Acks {
                publish_to_ack: one.publish_to_ack.quantiles(),
                ..one.acks.clone()
            })
        });
        chart.exhausted = consumer.map_or(0, |one| one.exhausted);
        chart.sampled = consumer.and_then(|one| one.sampled.quantiles());
    }
}

impl Heard {
    fn hear(&mut self, message: &Message) {
        #[derive(Deserialize)]
        struct Sample {
            ack_time: u64,
        }
        let start = self.start;
        if let Some((names, numbers)) = parse_ack_subject(&message.subject) {
            self.answer(names, numbers, &message.body);
        } else if let Some(names) = message.subject.strip_prefix(ConsumerEvent::MaxDeliveries.prefix().as_bytes()) {
            Self::consumer(&mut self.consumers, names, start).exhausted += 1;
        } else if let Some(names) = message.subject.strip_prefix(ConsumerEvent::AckSample.prefix().as_bytes())
            && let Ok(Sample { ack_time }) = serde_json::from_slice(&message.body)
        {
            // All are recorded as at the start, so that none is forgotten in a long window.
            Self::consumer(&mut self.consumers, names, start).sampled.record(start, Duration::from_nanos(ack_time));
        }
    }

    fn answer(&mut self, names: &[u8], [deliveries, sequence, delivery, published, _]: [u64; 5], verb: &[u8]) {
        // Sequence 0 is a sidecar keeping its consumer alive.
        if sequence == 0 {
            return;
        }
        let consumer = Self::consumer(&mut self.consumers, names, self.start);
        let (acks, key) = (&mut consumer.acks, (consumer.number, sequence));
        match verb.get(..4).unwrap_or(verb) {
            b"-NAK" => (acks.naks, acks.most_deliveries) = (acks.naks + 1, acks.most_deliveries.max(deliveries)),
            b"+WPI" => {
                (acks.progress, acks.most_deliveries) = (acks.progress + 1, acks.most_deliveries.max(deliveries))
            }
            b"+TER" => acks.terms += 1,
            _ if self.acknowledged[1].contains(&key) || !self.acknowledged[0].insert(key) => acks.repeated += 1,
            _ => {
                acks.done += 1;
                let published = Time::from_nanos(i64::try_from(published).unwrap_or(i64::MAX));
                consumer.publish_to_ack.record(self.start, Time::now().since(published));
                let seen = (self.start.elapsed().as_secs_f64(), delivery);
                if acks.some.len() < ACKS_KEPT {
                    acks.some.push(seen);
                } else if let Some(kept) = acks.some.get_mut(fastrand::usize(..acks.done as usize)) {
                    *kept = seen;
                }
                if self.acknowledged[0].len() >= REMEMBERED {
                    self.acknowledged.swap(0, 1);
                    self.acknowledged[0].clear();
                }
            }
        }
    }

    fn consumer<'a>(all: &'a mut FxHashMap<Vec<u8>, Consumer>, names: &[u8], start: Instant) -> &'a mut Consumer {
        let (number, histogram) = (all.len(), || Histogram::new(start));
        all.entry(names.to_vec()).or_insert_with(|| Consumer {
            number,
            acks: Acks::default(),
            exhausted: 0,
            sampled: histogram(),
            publish_to_ack: histogram(),
        })
    }
}
