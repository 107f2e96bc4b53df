//! Why messages come again, and what becomes of them.

use std::time::Duration;

use super::input::RuleInput;
use crate::doctor::finding::{Finding, FindingId, Severity};
use crate::doctor::patch::ConfigPatch;
use crate::nats::info::Retention;
use crate::util::text::{count, number, seconds};

/// Fewer unacknowledged messages than this are being worked on, not queued in a client.
const MIN_PREFETCHED: f64 = 10.0;
/// As a share of the window, or of `ack_wait`.
const PROMPT: f64 = 0.1;
const MANY_DELIVERIES: u64 = 10;

impl RuleInput<'_> {
    /// Redeliveries that no nak asked for.
    pub fn timeouts(&self) -> f64 {
        let naks = self.measures.acks.as_ref().map_or(0, |acks| acks.naks);
        if self.infos().any(|info| info.num_redelivered > 0) {
            (self.measures.redelivered - naks as f64).max(0.0)
        } else {
            0.0
        }
    }

    /// By Little's law, the mean time from a delivery to its ack.
    fn mean_ack_delay(&self) -> Option<f64> {
        (self.measures.acked > 0.0).then(|| self.measures.mean_ack_pending / self.measures.rates.acks)
    }

    /// The longest known time from a delivery to its ack, and the share of acks for deliveries before the window.
    fn observed_ack_delays(&self) -> Option<(f64, f64)> {
        let sample = &self.measures.acks.as_ref()?.sample;
        let held = |(at, delivery): &(f64, u64)| {
            self.samples
                .infos
                .iter()
                .find(|(_, info)| info.delivered.consumer_seq >= *delivery)
                .map_or(0.0, |(seen, _)| at - seen)
        };
        let old = sample.iter().filter(|(_, delivery)| *delivery <= self.first.delivered.consumer_seq).count();
        Some((sample.iter().map(held).fold(0.0, f64::max), old as f64 / sample.len().max(1) as f64))
    }

    /// Whatever is acknowledged has not waited in a worker.
    pub fn acks_promptly(&self) -> bool {
        let soon = PROMPT * self.ack_wait().min(self.measures.window);
        self.measures.acks.as_ref().is_some_and(|acks| acks.acked >= 3 && acks.repeated == 0)
            && self.observed_ack_delays().is_some_and(|(longest, old)| longest < soon && old < PROMPT)
    }

    /// Progress acks restart the server's timer, so no ack_wait is too short for such workers.
    fn reports_progress(&self) -> bool {
        self.has_sidecar() || self.measures.acks.as_ref().is_some_and(|acks| acks.progress as f64 > self.timeouts())
    }

    pub fn ack_wait_too_short(&self) -> Option<Finding> {
        let (wait, expired) = (self.ack_wait(), self.timeouts() + self.samples.exhausted as f64);
        let repeated = self.measures.acks.as_ref().map_or(0, |acks| acks.repeated);
        let outlasts = self.mean_ack_delay().is_some_and(|delay| delay > wait);
        let observed = self.observed_ack_delays();
        let was_seen_late = observed.is_some_and(|(longest, _)| longest > wait);
        let finished_late = match observed {
            Some((_, old)) => repeated > 0 || was_seen_late || (outlasts && old >= 0.5),
            None => outlasts,
        };
        let came_again = expired > 0.0 || (repeated > 0 && self.measures.redelivered > 0.0);
        if !finished_late || self.reports_progress() || !(came_again || was_seen_late) {
            return None;
        }
        // The server's samples count from the latest delivery, so here they tell too little.
        let step = self.measures.window / (self.samples.infos.len() - 1) as f64;
        let estimates = [
            self.measures.times.handler.map(|times| times.quantiles.p99),
            self.mean_ack_delay(),
            observed.map(|(longest, _)| longest + step),
        ];
        let slowest = estimates.into_iter().flatten().fold(wait, f64::max);
        let new = Duration::from_secs((3.0 * slowest).ceil().min(86_400.0) as u64);
        let twice = if repeated > 0 {
            format!(", and {} finished twice", count(repeated, "was", "were"))
        } else {
            String::new()
        };
        let (headline, result) = if came_again {
            let (timed_out, window) = (number(expired.max(repeated as f64)), seconds(self.measures.window));
            (
                "repeats work, because ack_wait runs out while it is being done",
                format!("{timed_out} timed out in {window}{twice}"),
            )
        } else {
            ("holds messages for longer than ack_wait", "any worker that asks meanwhile will repeat the work".into())
        };
        let evidence = format!(
            "Workers hold a message for up to about {}, but ack_wait is {}: {result}.",
            seconds(slowest),
            seconds(wait)
        );
        let drop_backoff = !self.config.backoff.is_empty();
        let advice = format!(
            "Set ack_wait to three times that{}. The cost: a crashed worker's messages then wait {} to come again. Progress acks, which `redrive run` sends, avoid both.",
            if drop_backoff { ", and drop backoff, whose first step overrides it" } else { "" },
            seconds(new.as_secs_f64()),
        );
        let finding = Finding::new(FindingId::AckWaitTooShort, Severity::Warning, headline, evidence, advice);
        Some(self.with_patch(finding, ConfigPatch { ack_wait: Some(new), drop_backoff, ..ConfigPatch::default() }))
    }

    pub fn over_fetching(&self) -> Option<Finding> {
        let measures = self.measures;
        let all_acks = measures.acked + measures.acks.as_ref().map_or(0.0, |acks| acks.repeated as f64);
        let cleared = all_acks / measures.window * self.ack_wait();
        let (longest, old) = self.observed_ack_delays().unwrap_or_default();
        let expires = self.timeouts() > 0.0 || all_acks > measures.acked + 1.0 || longest > self.ack_wait();
        // A worker that fetches, drains and fetches again holds twice its mean at the peak.
        let ack_pending = if expires {
            self.infos().map(|info| info.num_ack_pending).max().unwrap_or(0) as f64
        } else {
            measures.mean_ack_pending
        };
        let queued = (expires && !self.acks_promptly()) || (old >= 0.5 && all_acks >= MIN_PREFETCHED);
        if ack_pending < MIN_PREFETCHED.max(1.2 * cleared) || all_acks < 3.0 || !queued || self.reports_progress() {
            return None;
        }
        let cap = ((cleared / 2.0) as i64).max(1);
        let evidence = format!(
            "Workers hold about {} messages, but clear only {} in one ack_wait ({}), so the rest time out before they are done.",
            number(ack_pending.round()),
            number(cleared.round()),
            seconds(self.ack_wait()),
        );
        let advice = format!(
            "If they fetch ahead, hand out half of what they clear: max_ack_pending {cap}, and a fetch size of {cap} divided by the number of workers. If they work on all at once, raise ack_wait instead."
        );
        let finding = Finding::new(
            FindingId::OverFetching,
            Severity::Warning,
            "hands out more than its workers clear in one ack_wait",
            evidence,
            advice,
        );
        Some(self.with_patch(finding, ConfigPatch { max_ack_pending: Some(cap), ..ConfigPatch::default() }))
    }

    pub fn endless_retry(&self) -> Option<Finding> {
        let RuleInput { measures, last, first, .. } = self;
        let limited = self.config.delivery_limit().is_some()
            || self.samples.sidecars.iter().any(|sidecar| sidecar.max_attempts.is_some());
        let highest = measures.acks.as_ref().map_or(0, |acks| acks.max_deliveries);
        let floor_is_stuck = last.ack_floor.stream_seq == first.ack_floor.stream_seq
            && self.infos().all(|info| info.num_redelivered > 0);
        let finished_late =
            measures.acks.as_ref().is_some_and(|acks| acks.repeated > 0) || self.over_fetching().is_some();
        let looping = floor_is_stuck && measures.redelivered >= 2.0 * last.num_redelivered as f64 && !finished_late;
        if limited || last.num_redelivered == 0 || !(looping || highest >= MANY_DELIVERIES) {
            return None;
        }
        let evidence = format!(
            "{} came {} more times in {}{}, and nothing limits that.",
            count(last.num_redelivered, "message", "messages"),
            number(measures.redelivered),
            seconds(measures.window),
            if highest > 0 { format!(", one of them {highest} times in all") } else { String::new() },
        );
        let finding = |advice: &str| {
            Finding::new(
                FindingId::EndlessRetry,
                Severity::Warning,
                "retries the same messages without end",
                evidence,
                advice,
            )
        };
        if self.has_sidecar() {
            return Some(finding("Set REDRIVE_MAX_ATTEMPTS, for example to 5, so that they become dead letters."));
        }
        if self.stream.is_none_or(|stream| stream.config.retention == Retention::Interest) {
            return Some(finding(
                "Put `redrive run` in front of the app: it limits the attempts and keeps the dead letters. A max_deliver could lose them, under interest retention.",
            ));
        }
        let advice = "Start `redrive watch` to keep what is exhausted, then limit the deliveries. Up to server 2.12, those that are already past the limit stop with no advisory, and stay only in their stream; `redrive run` would keep them too.";
        let max = MANY_DELIVERIES.max(self.config.backoff.len() as u64 + 1) as i64;
        Some(self.with_patch(finding(advice), ConfigPatch { max_deliver: Some(max), ..ConfigPatch::default() }))
    }
}
