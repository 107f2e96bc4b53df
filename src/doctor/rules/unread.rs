//! Messages that a consumer will never be given, and that its backlog does not show.

use super::input::RuleInput;
use crate::doctor::finding::{Finding, FindingId, Severity};
use crate::doctor::measure::only_replaces;
use crate::nats::info::{ConsumerInfo, StreamInfo};
use crate::util::text::{count, harmless, number, seconds, shell_word};

/// The stream and the consumer are sampled a moment apart, so fewer than this may be no more than that.
const MIN_SKIPPED: f64 = 5.0;
const MIN_SKIPPED_SHARE: f64 = 0.2;
const SOMETHING_REMOVES: &str = "Something removes them: the stream's limits, a TTL, a purge or a delete. Find which, and keep its workers running.";

/// It drops old messages on purpose.
fn replaces(stream: &StreamInfo) -> bool {
    only_replaces(stream) || stream.config.allow_rollup_hdrs
}

impl RuleInput<'_> {
    pub fn unread(&self) -> Option<Finding> {
        let stream = self.stream?;
        let found =
            self.starts_later(stream).or_else(|| self.ahead(stream)).or_else(|| self.filter_takes_nothing(stream));
        found
            .or_else(|| self.source_fails(stream))
            .or_else(|| self.skips(stream))
            .or_else(|| self.backlog_vanishes(stream))
    }

    fn starts_later(&self, stream: &StreamInfo) -> Option<Finding> {
        let start = match self.config.opt_start_time {
            Some(time) if !time.has_come() => time.whole_seconds().to_string(),
            _ if self.config.opt_start_seq > stream.state.last_seq + 1 => {
                format!("sequence {}", self.config.opt_start_seq)
            }
            _ => return None,
        };
        let evidence = format!("Its deliver policy starts at {start}, which the stream has not reached.");
        let advice = "Unless that is meant, create it anew with an earlier start.";
        (self.last.delivered.consumer_seq == 0)
            .then(|| Finding::new(FindingId::Unread, Severity::Warning, "starts in the future", evidence, advice))
    }

    /// The consumer's first sample is held against the stream's last, which is surely later.
    fn ahead(&self, stream: &StreamInfo) -> Option<Finding> {
        let (delivered, last) =
            (self.first.delivered.stream_seq.min(self.last.delivered.stream_seq), stream.state.last_seq);
        (delivered > last).then(|| {
            Finding::new(
                FindingId::Unread,
                Severity::Critical,
                "is ahead of its stream, and skips new messages",
                format!(
                    "It has delivered up to sequence {delivered}, but the stream ends at {last}: it lost messages, as in \
                     a crash. Nothing is delivered until the stream passes {delivered}."
                ),
                "Create the consumer anew, starting at the first message that was published after the loss. With a \
                 sidecar, `redrive reprocess` sends those that it has skipped so far.",
            )
        })
    }

    fn filter_takes_nothing(&self, stream: &StreamInfo) -> Option<Finding> {
        let unmatched = self.config.filters().into_iter().find(|filter| !stream.config.may_hold(filter))?;
        let evidence = format!(
            "Its filter {unmatched} matches none of the stream's subjects: {}.",
            stream.config.subjects.join(", ")
        );
        let advice = "Correct the filter, or the stream's subjects.";
        let headline = "has a filter that no new message can match";
        Some(Finding::new(FindingId::Unread, Severity::Warning, headline, harmless(&evidence), advice))
    }

    fn source_fails(&self, stream: &StreamInfo) -> Option<Finding> {
        let mut sources = stream.mirror.iter().chain(stream.sources.iter().flatten());
        let (name, error) = sources.find_map(|source| Some((&source.name, source.error.as_ref()?)))?;
        Some(Finding::new(
            FindingId::Unread,
            Severity::Critical,
            "gets nothing from a source of its stream",
            harmless(&format!("The stream cannot copy from {name}: {}.", error.description)),
            format!("Repair that stream, or the way to it: `nats stream info {}`.", shell_word(&self.samples.stream)),
        ))
    }

    /// Only without a filter is it known which of the published messages were its own.
    fn skips(&self, stream: &StreamInfo) -> Option<Finding> {
        let (began, before) = self.samples.stream_infos.first()?;
        let published = stream.state.last_seq.saturating_sub(before.state.last_seq) as f64;
        let skipped = published - self.measures.rates.arrivals * self.measures.window;
        let is_comparable = self.measures.unfiltered
            && !replaces(stream)
            && Some(*began) == self.samples.infos.first().map(|(at, _)| *at);
        (is_comparable && skipped >= MIN_SKIPPED.max(MIN_SKIPPED_SHARE * published)).then(|| {
            Finding::new(
                FindingId::Unread,
                Severity::Critical,
                "is losing messages before it has read them",
                format!(
                    "{} were published in {}, and {} fewer than that were delivered or joined its backlog.",
                    number(published),
                    seconds(self.measures.window),
                    number(skipped.round())
                ),
                SOMETHING_REMOVES,
            )
        })
    }

    /// Whatever the filter and the rate: its backlog fell while nothing was delivered.
    fn backlog_vanishes(&self, stream: &StreamInfo) -> Option<Finding> {
        let fell = |((_, before), (_, after)): (&(f64, ConsumerInfo), &(f64, ConsumerInfo))| {
            let is_comparable = before.delivered.consumer_seq == after.delivered.consumer_seq
                && before.config.filters() == after.config.filters();
            if is_comparable { before.num_pending.saturating_sub(after.num_pending) } else { 0 }
        };
        let vanished: u64 = self.samples.infos.iter().zip(&self.samples.infos[1..]).map(fell).sum();
        let evidence = format!(
            "{} left its backlog in {} without being delivered.",
            count(vanished, "message", "messages"),
            seconds(self.measures.window)
        );
        let headline = "has lost messages before it read them";
        (vanished > 0 && self.measures.deliveries == 0.0 && !replaces(stream))
            .then(|| Finding::new(FindingId::Unread, Severity::Warning, headline, evidence, SOMETHING_REMOVES))
    }
}
