//! Why messages come again, and what becomes of them.

use std::time::Duration;

use super::{Case, Finding, Severity, Treatment};
use crate::nats::info::Retention;
use crate::util::text::{count, number, seconds};

/// Fewer messages in hand than this are being worked on, not queued in a client.
const A_BUFFER: f64 = 10.0;
const STEADY_DEATHS: u64 = 3;
const OVER_AND_OVER: u64 = 10;

impl Case<'_> {
    /// Redeliveries that no nak asked for.
    pub fn timeouts(&self) -> f64 {
        let naks = self.measures.heard.as_ref().map_or(0, |acks| acks.naks);
        if self.infos().any(|info| info.num_redelivered > 0) {
            (self.measures.redelivered - naks as f64).max(0.0)
        } else {
            0.0
        }
    }

    /// By Little's law, how long a message is in a worker's hands.
    fn mean_hold(&self) -> Option<f64> {
        (self.measures.acked > 0.0).then(|| self.measures.in_hand / self.measures.rates.acks)
    }

    /// The longest that an acknowledged message is known to have been held, and the share that predate the window.
    fn holds_heard(&self) -> Option<(f64, f64)> {
        let some = &self.measures.heard.as_ref()?.some;
        let held = |(at, delivery): &(f64, u64)| {
            self.chart
                .samples
                .iter()
                .find(|(_, info)| info.delivered.consumer_seq >= *delivery)
                .map_or(0.0, |(seen, _)| at - seen)
        };
        let old = some.iter().filter(|(_, delivery)| *delivery <= self.first.delivered.consumer_seq).count();
        Some((some.iter().map(held).fold(0.0, f64::max), old as f64 / some.len().max(1) as f64))
    }

    /// Progress acks hold the server's clock, so no wait is too short for such workers.
    fn reports_progress(&self) -> bool {
        self.has_sidecar() || self.measures.heard.as_ref().is_some_and(|acks| acks.progress as f64 > self.timeouts())
    }

    pub fn ack_wait_too_short(&self) -> Option<Finding> {
        let (wait, expired) = (self.ack_wait(), self.timeouts() + self.chart.exhausted as f64);
        let repeated = self.measures.heard.as_ref().map_or(0, |acks| acks.repeated);
        let outlasts = self.mean_hold().is_some_and(|hold| hold > wait);
        let finished_late = match self.holds_heard() {
            Some((longest, old)) => repeated > 0 || longest > wait || (outlasts && old >= 0.5),
            None => outlasts,
        };
        if !finished_late
            || self.reports_progress()
            || (expired == 0.0 && (repeated == 0 || self.measures.redelivered == 0.0))
        {
            return None;
        }
        // The server's samples count from the latest delivery, so here they tell too little.
        let step = self.measures.window / (self.chart.samples.len() - 1) as f64;
        let estimates = [
            self.measures.times.handler.map(|times| times.quantiles.p99),
            self.mean_hold(),
            self.holds_heard().map(|(longest, _)| longest + step),
        ];
        let slowest = estimates.into_iter().flatten().fold(wait, f64::max);
        let new = Duration::from_secs((3.0 * slowest).ceil().min(86_400.0) as u64);
        let twice = if repeated > 0 {
            format!(", and {} finished twice", count(repeated, "was", "were"))
        } else {
            String::new()
        };
        let evidence = format!(
            "Workers hold a message for up to about {}, but ack_wait is {}: {} timed out in {}{twice}.",
            seconds(slowest),
            seconds(wait),
            number(expired.max(repeated as f64)),
            seconds(self.measures.window),
        );
        let drop_backoff = !self.config.backoff.is_empty();
        let fix = format!(
            "Set ack_wait to three times that{}. The cost: a crashed worker's messages then wait {} to come again. Progress acks, which `redrive run` sends, avoid both.",
            if drop_backoff { ", and drop backoff, whose first step overrides it" } else { "" },
            seconds(new.as_secs_f64()),
        );
        let finding = Finding::new(
            "ack-wait-too-short",
            Severity::Warning,
            "repeats work, because ack_wait runs out while it is being done",
            evidence,
            fix,
        );
        Some(self.treated(finding, Treatment { ack_wait: Some(new), drop_backoff, ..Treatment::default() }))
    }

    pub fn over_fetching(&self) -> Option<Finding> {
        let measures = self.measures;
        let all_acks = measures.acked + measures.heard.as_ref().map_or(0.0, |acks| acks.repeated as f64);
        let cleared = all_acks / measures.window * self.ack_wait();
        let (longest, old) = self.holds_heard().unwrap_or_default();
        let expires = self.timeouts() > 0.0 || all_acks > measures.acked + 1.0 || longest > self.ack_wait();
        // A worker that fetches, drains and fetches again holds twice its mean at the peak.
        let in_hand = if expires {
            self.infos().map(|info| info.num_ack_pending).max().unwrap_or(0) as f64
        } else {
            measures.in_hand
        };
        let queued = expires || (old >= 0.5 && all_acks >= A_BUFFER);
        if in_hand < A_BUFFER.max(1.2 * cleared) || all_acks < 3.0 || !queued || self.reports_progress() {
            return None;
        }
        let cap = ((cleared / 2.0) as i64).max(1);
        let evidence = format!(
            "Workers hold about {} messages, but clear only {} in one ack_wait ({}), so the rest time out before they are done.",
            number(in_hand.round()),
            number(cleared.round()),
            seconds(self.ack_wait()),
        );
        let fix = format!(
            "If they fetch ahead, hand out half of what they clear: max_ack_pending {cap}, and a fetch size of {cap} divided by the number of workers. If they work on all at once, raise ack_wait instead."
        );
        let finding = Finding::new(
            "over-fetching",
            Severity::Warning,
            "hands out more than its workers clear in one ack_wait",
            evidence,
            fix,
        );
        Some(self.treated(finding, Treatment { max_ack_pending: Some(cap), ..Treatment::default() }))
    }

    pub fn endless_retry(&self) -> Option<Finding> {
        let Case { measures, last, first, .. } = self;
        let limited = self.config.delivery_limit().is_some()
            || self.chart.sidecars.iter().any(|sidecar| sidecar.max_attempts.is_some());
        let highest = measures.heard.as_ref().map_or(0, |acks| acks.most_deliveries);
        let pinned = last.ack_floor.stream_seq == first.ack_floor.stream_seq
            && self.infos().all(|info| info.num_redelivered > 0);
        let finished_late =
            measures.heard.as_ref().is_some_and(|acks| acks.repeated > 0) || self.over_fetching().is_some();
        let circling = pinned && measures.redelivered >= 2.0 * last.num_redelivered as f64 && !finished_late;
        if limited || last.num_redelivered == 0 || !(circling || highest >= OVER_AND_OVER) {
            return None;
        }
        let evidence = format!(
            "{} came {} more times in {}{}, and nothing limits that.",
            count(last.num_redelivered, "message", "messages"),
            number(measures.redelivered),
            seconds(measures.window),
            if highest > 0 { format!(", one of them for the {highest}th time") } else { String::new() },
        );
        let finding = |fix: &str| {
            Finding::new("endless-retry", Severity::Warning, "retries the same messages without end", evidence, fix)
        };
        if self.has_sidecar() {
            return Some(finding("Set REDRIVE_MAX_ATTEMPTS, for example to 5, so that they become dead letters."));
        }
        if self.stream.is_none_or(|stream| stream.config.retention == Retention::Interest) {
            return Some(finding(
                "Put `redrive run` in front of the app: it limits the attempts and keeps the dead letters. A max_deliver could lose them, under interest retention.",
            ));
        }
        let fix = "Start `redrive watch` to keep what is exhausted, then limit the deliveries. Up to server 2.12, those that are already past the limit stop with no advisory, and stay only in their stream; `redrive run` would keep them too.";
        let max = OVER_AND_OVER.max(self.config.backoff.len() as u64 + 1) as i64;
        Some(self.treated(finding(fix), Treatment { max_deliver: Some(max), ..Treatment::default() }))
    }

    pub fn exhausting(&self) -> Option<Finding> {
        let terminated = self.measures.heard.as_ref().map_or(0, |acks| acks.terms);
        let deaths = (self.chart.exhausted + terminated).max(self.chart.buried);
        let severity = if deaths >= STEADY_DEATHS { Severity::Warning } else { Severity::Info };
        let evidence = format!(
            "{} reached max_deliver, a terminate or the DLQ in {}, against {} acknowledged.",
            count(deaths, "message", "messages"),
            seconds(self.measures.window),
            number((self.measures.acked - self.chart.buried as f64).max(0.0)),
        );
        let fix = format!(
            "No setting helps: the handler or the messages are at fault. `redrive dlq stats {}` shows the causes; fix them, then replay.",
            self.scope_flags()
        );
        (deaths > 0).then(|| Finding::new("exhausting", severity, "keeps giving up on messages", evidence, fix))
    }

    pub fn no_dlq(&self) -> Option<Finding> {
        let limit = self
            .config
            .delivery_limit()
            .filter(|_| self.chart.captured == Some(false) && self.config.ack_policy != "none")?;
        let at_stake = self.last.num_redelivered.max(self.chart.exhausted);
        let (severity, now) = match at_stake {
            0 => (Severity::Info, "None is failing now.".into()),
            _ => (Severity::Warning, format!("{} failing or exhausted now.", count(at_stake, "is", "are"))),
        };
        let evidence = format!(
            "After {} a message just stops coming, and nothing captures it. {now}",
            count(limit.into(), "delivery", "deliveries")
        );
        let fix = format!("Keep `redrive watch {}` running; the app stays as it is.", self.scope_flags());
        Some(Finding::new("no-dlq", severity, "has nothing to keep its exhausted messages", evidence, fix))
    }

    fn scope_flags(&self) -> String {
        use crate::util::text::shell_word;
        format!("--stream {} --consumer {}", shell_word(&self.chart.stream), shell_word(&self.chart.consumer))
    }
}
