//! From samples to rates.
//!
//! The server counts deliveries, not acks or arrivals. Both follow from the number of first
//! deliveries: what was handed out and is no longer pending was acknowledged, and what was handed out
//! or joined the backlog had arrived. The ack floor is never used, since one stuck message pins it.

use serde::{Deserialize, Serialize, Serializer};

use super::consumer_samples::{Acks, ConsumerSamples, Finished};
use crate::message::subject;
use crate::nats::info::{ConsumerInfo, Retention, StreamInfo};
use crate::telemetry::{Quantiles, Status};

/// Acks within this share of arrivals are keeping up.
pub const KEEPING_UP: f64 = 0.95;
/// As a share of the window.
const LONG_HOLD: f64 = 0.25;
/// In seconds. A shorter pause in the acks says nothing.
const MIN_STOP: f64 = 3.0;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Backlog {
    pub pending: u64,
    pub unacknowledged: u64,
    pub redelivered: u64,
    pub waiting_pulls: u64,
    pub ack_floor: u64,
    /// In the retry queue; `None` if that may not be read.
    pub retries_waiting: Option<u64>,
    /// In the replay queue. It is read only where there is a retry queue.
    #[serde(default)]
    pub queued: u64,
}

impl Backlog {
    /// At the end of the window.
    pub fn of(samples: &ConsumerSamples) -> Self {
        let (retries_waiting, queued) = (samples.retries_waiting, samples.queued);
        let Some((_, info)) = samples.infos.last() else { return Self { retries_waiting, queued, ..Self::default() } };
        Self {
            pending: info.num_pending,
            unacknowledged: info.num_ack_pending,
            redelivered: info.num_redelivered,
            waiting_pulls: info.num_waiting,
            ack_floor: info.ack_floor.stream_seq,
            retries_waiting,
            queued,
        }
    }

    pub fn total(&self) -> u64 {
        self.pending + self.unacknowledged + self.retries_waiting.unwrap_or(0) + self.queued
    }
}

/// Messages a second.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Rates {
    pub arrivals: f64,
    pub acks: f64,
    pub redeliveries: f64,
    /// Exhausted, terminated or dead-lettered. They are not among the acks.
    #[serde(default)]
    pub given_up: f64,
    /// Acks could not be listened to, so a nak, a repeat or a message that was given up may pass for one.
    #[serde(default)]
    pub estimated: bool,
    /// Of the backlog; negative while it drains.
    pub growth_per_minute: f64,
    pub drain_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Times {
    pub handler: Option<Timed>,
    pub publish_to_ack: Option<Timed>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Timed {
    #[serde(flatten)]
    pub quantiles: Quantiles,
    pub source: TimeSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeSource {
    Sidecars,
    AckSamples,
    Acks,
}

impl TimeSource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sidecars => "sidecars",
            Self::AckSamples => "ack samples",
            Self::Acks => "acks",
        }
    }
}

impl Serialize for TimeSource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Measures {
    pub backlog: Backlog,
    pub rates: Rates,
    pub times: Times,
    pub window: f64,
    /// Counts over the window.
    pub deliveries: f64,
    pub acked: f64,
    pub given_up: f64,
    pub redelivered: f64,
    /// The growth of its retry queue. They are not among the acks.
    pub deferred: f64,
    /// For how long the acks have stopped, while messages wait.
    pub stopped_for: Option<f64>,
    /// Unread messages that retention removed.
    pub discarded: f64,
    /// The mean number of unacknowledged messages.
    pub mean_ack_pending: f64,
    /// The backlog rose all through the window, as it would not for one burst.
    pub rising: bool,
    /// There was a backlog all through the window's second half.
    pub backlogged: bool,
    /// It takes every message of its stream.
    pub unfiltered: bool,
    /// The acks that were seen, unless some seem to have been missed.
    pub acks: Option<Acks>,
}

impl Measures {
    /// `None` with fewer than two samples.
    pub fn of(samples: &ConsumerSamples) -> Option<Self> {
        let [(began, first), .., (ended, last)] = &samples.infos[..] else { return None };
        let infos = || samples.infos.iter().map(|(_, info)| info);
        let change = |count: fn(&ConsumerInfo) -> u64| count(last) as f64 - count(first) as f64;
        let stream = samples.stream_infos.first().zip(samples.stream_infos.last()).map(|(a, b)| (&a.1, &b.1));
        let unfiltered = is_unfiltered(last, stream.map(|(_, stream)| stream));
        let floor_moved = change(|info| info.ack_floor.consumer_seq) > 2.0 + samples.exhausted as f64;
        let mut measures = Self {
            window: (ended - began).max(0.001),
            deliveries: change(|info| info.delivered.consumer_seq),
            mean_ack_pending: infos().map(|info| info.num_ack_pending as f64).sum::<f64>() / samples.infos.len() as f64,
            backlogged: infos().skip(samples.infos.len() / 2).all(|info| info.num_pending > 0),
            rising: is_rising(&infos().map(|info| info.unfinished()).collect::<Vec<_>>()),
            acks: samples
                .acks
                .clone()
                .filter(|acks| acks.acked + acks.terms + acks.naks > 0 || !floor_moved || samples.exhausted > 0),
            unfiltered,
            times: times(samples),
            backlog: Backlog::of(samples),
            ..Self::default()
        };

        let (passed, ack_pending_change) =
            (change(|info| info.delivered.stream_seq).max(0.0), change(|info| info.num_ack_pending));
        let given_up = (samples.exhausted + measures.acks.as_ref().map_or(0, |acks| acks.terms)) as f64;
        let repeats =
            infos().any(|info| info.num_redelivered > 0) || measures.acks.as_ref().is_some_and(|acks| acks.naks > 0);
        let overtaken =
            |(info, stream): (&ConsumerInfo, &StreamInfo)| info.delivered.stream_seq + 1 < stream.state.first_seq;
        let max_first = measures.deliveries.min(passed);
        let first_deliveries = match &measures.acks {
            Some(acks) if repeats && last.config.ack_policy == "explicit" => {
                (acks.acked as f64 + given_up + ack_pending_change).clamp(0.0, max_first)
            }
            _ => max_first,
        };
        // Without gaps, the sequences are exact, where the acks seen may be off at the window's edges.
        let gapless = unfiltered
            && stream.is_none_or(|(before, after)| {
                before.state.first_seq == after.state.first_seq || after.config.retention != Retention::Limits
            });
        let first_deliveries = if gapless { max_first } else { first_deliveries };
        measures.redelivered = if repeats || gapless { measures.deliveries - first_deliveries } else { 0.0 };
        measures.acked = (first_deliveries - ack_pending_change - given_up).max(0.0);
        if let Some(acks) = measures.acks.as_ref().filter(|_| last.config.ack_policy == "explicit") {
            // Retention, too, takes messages off the pending list.
            measures.acked = measures.acked.min(1.2 * acks.acked as f64);
        }

        let mut arrived = (first_deliveries + change(|info| info.num_pending)).max(0.0);
        if let Some((before, after)) = stream.filter(|(before, after)| discards_oldest(before, after)) {
            let published = after.state.last_seq.saturating_sub(before.state.last_seq) as f64;
            let at_the_front = last.delivered.stream_seq < after.state.first_seq + after.state.messages / 10;
            let reached = infos().zip(samples.stream_infos.iter().map(|(_, stream)| stream)).any(overtaken);
            if measures.backlogged && (reached || (at_the_front && unfiltered && passed > 1.05 * measures.deliveries)) {
                let share = if unfiltered {
                    1.0
                } else {
                    (last.num_pending as f64 / after.state.messages.max(1) as f64).min(1.0)
                };
                measures.discarded = (published * share - arrived).max(0.0);
                arrived += measures.discarded;
            }
        }
        // A sidecar acknowledges what it moves to the retry queue.
        let Finished { accepted, dead } = samples.finished;
        measures.deferred = samples.deferred as f64;
        measures.acked = match samples.deferred {
            1.. if accepted + dead == 0 && !samples.sidecars.is_empty() => 0.0,
            _ => (measures.acked - measures.deferred).max(0.0),
        };
        measures.stopped_for = measures.acks.as_ref().and_then(|acks| stopped_for(samples, acks));
        let growth = (arrived - measures.acked - given_up) / measures.window;
        // And a dead letter too.
        let dead_lettered = measures.acked * dead as f64 / (accepted + dead).max(1) as f64;
        (measures.acked, measures.given_up) = (measures.acked - dead_lettered, given_up + dead_lettered);
        let rounded = |rate: f64| (rate * 1000.0).round() / 1000.0;
        measures.rates = Rates {
            arrivals: rounded(arrived / measures.window),
            acks: rounded(measures.acked / measures.window),
            redeliveries: rounded(measures.redelivered / measures.window),
            given_up: rounded(measures.given_up / measures.window),
            estimated: measures.acks.is_none() && measures.deliveries > 0.0,
            growth_per_minute: rounded(growth * 60.0),
            drain_seconds: (growth < 0.0).then(|| rounded(last.unfinished() as f64 / -growth)),
        };
        Some(measures)
    }

    /// Acks advance, but slower than arrivals.
    pub fn falls_behind(&self) -> bool {
        let Rates { arrivals, acks, growth_per_minute, .. } = self.rates;
        let grown = growth_per_minute / 60.0 * self.window;
        acks > 0.0
            && self.stopped_for.is_none()
            && grown >= 5.0
            && grown > (1.0 - KEEPING_UP) * arrivals * self.window
            && (self.rising || self.discarded > 0.0)
    }

    /// Whether nothing was finished with success, from the consumer or, by a sidecar, from its queues.
    pub fn finished_none(&self, samples: &ConsumerSamples) -> bool {
        self.acked < 0.5 && samples.finished.accepted == 0
    }

    /// Whether workers hold a message for so much of the window that a timeout or a late ack could fall outside it.
    pub fn holds_long(&self) -> bool {
        // By Little's law the mean hold is `mean_ack_pending / rate`, and the rate is `finished / window`.
        self.mean_ack_pending > 0.0 && self.mean_ack_pending > LONG_HOLD * (self.acked + self.given_up)
    }
}

/// The pause has to be twice as long as any before it, since workers may be slow, or ack in batches.
fn stopped_for(samples: &ConsumerSamples, acks: &Acks) -> Option<f64> {
    let ((began, _), (ended, _)) = samples.infos.first().zip(samples.infos.last())?;
    let waiting = samples.infos.iter().rev().take_while(|(_, info)| info.unfinished() > 0);
    let (waiting_since, _) = waiting.last().filter(|_| acks.acked > 0)?;
    let mut times = Vec::from_iter(acks.sample.iter().map(|(at, _)| *at).chain([*began]));
    times.sort_by(f64::total_cmp);
    let longest_gap = times.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max);
    Some(ended - waiting_since.max(*times.last()?)).filter(|pause| *pause > MIN_STOP.max(2.0 * longest_gap))
}

fn is_unfiltered(consumer: &ConsumerInfo, stream: Option<&StreamInfo>) -> bool {
    let filters = consumer.config.filters();
    let covered = |taken: &String| filters.iter().any(|filter| subject::covers(filter, taken.as_bytes()));
    filters == [">"]
        || stream
            .is_some_and(|stream| stream.config.holds_only_its_subjects() && stream.config.subjects.iter().all(covered))
}

/// A limit on each subject replaces old values on purpose. That is no loss, while no other limit is reached.
pub fn only_replaces(StreamInfo { config, state, .. }: &StreamInfo) -> bool {
    let near = |used: u64, max: i64| max > 0 && used as f64 > 0.9 * max as f64;
    config.max_msgs_per_subject > 0
        && config.max_age.is_zero()
        && !near(state.messages, config.max_msgs)
        && !near(state.bytes, config.max_bytes)
}

fn discards_oldest(before: &StreamInfo, after: &StreamInfo) -> bool {
    let config = &after.config;
    let has_limit = !config.max_age.is_zero() || (config.discard != "new" && config.max_msgs.max(config.max_bytes) > 0);
    has_limit && !only_replaces(after) && after.state.first_seq > before.state.first_seq
}

/// Whether each third of the window was higher than the one before, and the last still rose.
fn is_rising(backlog: &[u64]) -> bool {
    let third = backlog.len().div_ceil(3).max(1);
    let means: Vec<f64> =
        backlog.chunks(third).map(|part| part.iter().sum::<u64>() as f64 / part.len() as f64).collect();
    let point = |thirds: usize| backlog.get((backlog.len().max(1) - 1) * thirds / 3);
    means.is_sorted_by(|a, b| a < b) && (backlog.len() < 4 || (0..3).all(|thirds| point(thirds) < point(thirds + 1)))
}

fn times(samples: &ConsumerSamples) -> Times {
    let timed = |source| move |quantiles| Timed { quantiles, source };
    let slowest = |pick: fn(&Status) -> Option<Quantiles>| {
        samples.sidecars.iter().filter_map(pick).max_by(|a, b| a.p99.total_cmp(&b.p99)).map(timed(TimeSource::Sidecars))
    };
    let from_acks = samples.acks.as_ref().and_then(|acks| acks.publish_to_ack);
    Times {
        handler: slowest(|status| status.handler).or(samples.ack_samples.map(timed(TimeSource::AckSamples))),
        publish_to_ack: slowest(|status| status.publish_to_ack).or(from_acks.map(timed(TimeSource::Acks))),
    }
}
