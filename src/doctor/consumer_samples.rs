//! All that was seen of one consumer. Times are seconds from the start of the window.

use std::sync::Arc;
use std::time::Duration;

use crate::config::Scope;
use crate::message::Time;
use crate::nats::account::AccountInfo;
use crate::nats::info::{ConsumerInfo, StreamInfo};
use crate::telemetry::{Quantiles, Status};

/// In times `ack_wait`.
const SLOW_WORKER: f64 = 3.0;

#[derive(Clone, Default)]
pub struct ConsumerSamples {
    pub stream: String,
    pub consumer: String,
    pub infos: Vec<(f64, ConsumerInfo)>,
    /// Empty if the stream may not be looked at.
    pub stream_infos: Arc<Vec<(f64, StreamInfo)>>,
    /// The consumer exists, but it or its stream did not answer at the end.
    pub unresponsive: bool,
    pub ended: Time,
    /// `None` if acks may not be listened to.
    pub acks: Option<Acks>,
    /// From the server's ack samples.
    pub ack_samples: Option<Quantiles>,
    /// Max-deliveries advisories in the window.
    pub exhausted: u64,
    pub sidecars: Vec<Status>,
    /// By its sidecars, in the window.
    pub finished: Finished,
    /// Its messages in the retry queue at the end; `None` if that may not be read.
    pub retries_waiting: Option<u64>,
    /// How many more are there than at the start.
    pub deferred: u64,
    /// Due retries and replays, in its replay queue.
    pub queued: u64,
    /// By how long one of them is overdue, with no sidecar to take it.
    pub retry_overdue: Option<Duration>,
    /// Whether something keeps its exhausted messages; `None` if that is unknown.
    pub captured: Option<bool>,
    pub server: Arc<Server>,
    pub skipped: Vec<String>,
}

impl ConsumerSamples {
    pub fn scope(&self) -> Scope {
        Scope::one(&self.stream, &self.consumer)
    }

    /// Seconds since its last delivery.
    pub fn quiet_for(&self) -> Option<f64> {
        Some(self.ended.since(self.infos.last()?.1.delivered.last_active?).as_secs_f64())
    }

    /// A slow worker neither pulls nor acks while it works, and may well take longer than `ack_wait`.
    pub fn was_delivered_lately(&self) -> bool {
        let ack_wait = self.infos.last().map(|(_, last)| last.config.shortest_ack_wait().as_secs_f64());
        self.quiet_for().zip(ack_wait).is_some_and(|(quiet, ack_wait)| quiet < SLOW_WORKER * ack_wait)
    }
}

/// What was heard of a consumer between two samples.
#[derive(Clone, Default)]
pub struct Heard {
    pub acks: Acks,
    /// Max-deliveries advisories.
    pub exhausted: u64,
    pub finished: Finished,
}

#[derive(Clone, Copy, Default)]
pub struct Finished {
    pub accepted: u64,
    pub dead: u64,
}

impl Heard {
    pub fn add(&mut self, Self { acks: more, exhausted, finished }: &Self) {
        let acks = &mut self.acks;
        acks.acked += more.acked;
        acks.repeated += more.repeated;
        acks.naks += more.naks;
        acks.terms += more.terms;
        acks.progress += more.progress;
        acks.max_deliveries = acks.max_deliveries.max(more.max_deliveries);
        acks.sample.extend(&more.sample);
        self.exhausted += exhausted;
        self.finished.accepted += finished.accepted;
        self.finished.dead += finished.dead;
    }
}

/// What a consumer's workers told the server.
#[derive(Clone, Debug, Default)]
pub struct Acks {
    /// Different messages acknowledged, and acks for one that had been acknowledged before.
    pub acked: u64,
    pub repeated: u64,
    pub naks: u64,
    pub terms: u64,
    pub progress: u64,
    /// The highest delivery count of a nak or a progress ack.
    pub max_deliveries: u64,
    /// A random sample of acks: when each came, and its delivery's consumer sequence.
    pub sample: Vec<(f64, u64)>,
    pub publish_to_ack: Option<Quantiles>,
}

#[derive(Clone, Debug, Default)]
pub struct Server {
    /// The median time of an API call.
    pub latency: f64,
    pub account: AccountInfo,
    /// Each of its own limits on storage: its name, the bytes used and the bytes allowed.
    pub storage: Vec<(&'static str, u64, u64)>,
    pub load: Option<Load>,
}

/// From the server's monitoring port.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// The share of all its cores.
    pub cpu: f64,
    pub memory: u64,
    /// Clients that it cut off in the window.
    pub slow_consumers: u64,
}
