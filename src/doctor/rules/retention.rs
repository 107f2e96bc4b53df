//! How long until the stream discards what a consumer has not read.

use super::input::RuleInput;
use crate::doctor::finding::{Finding, FindingId, Severity};
use crate::doctor::measure::only_replaces;
use crate::nats::info::{StreamInfo, limit};
use crate::util::text::{number, seconds, shell_word};

/// Seconds until messages are lost.
const CRITICAL_WITHIN: f64 = 3600.0;
const WARNING_WITHIN: f64 = 86_400.0;

#[derive(Clone, Copy, PartialEq, Eq)]
enum StreamLimit {
    Messages,
    Bytes,
    Age,
}

impl StreamLimit {
    fn name(self) -> &'static str {
        match self {
            Self::Messages => "max_msgs",
            Self::Bytes => "max_bytes",
            Self::Age => "max_age",
        }
    }
}

impl RuleInput<'_> {
    /// `lags` is whether it is falling behind or standing still.
    pub fn retention_risk(&self, lags: bool) -> Option<Finding> {
        let (stream, measures) = (self.stream?, self.measures);
        if !measures.backlogged || only_replaces(stream) {
            return self.refuses_publishers(stream);
        }
        let advice = format!(
            "No consumer setting helps. Add capacity, and buy time by raising the stream's limits: `nats stream edit {}` with --max-msgs, --max-bytes or --max-age.",
            shell_word(&self.samples.stream)
        );
        let finding = |severity, headline: &str, evidence| {
            Some(Finding::new(FindingId::RetentionRisk, severity, headline, evidence, &advice))
        };
        let gap = stream.state.first_seq.saturating_sub(self.last.delivered.stream_seq + 1);
        let has_limit = stream.config.max_msgs.max(stream.config.max_bytes) > 0 || !stream.config.max_age.is_zero();
        if measures.discarded >= 1.0 || (gap > 0 && has_limit && measures.unfiltered) {
            let lost = measures.discarded.max(if measures.unfiltered { gap as f64 } else { 0.0 });
            let evidence = format!(
                "The stream's limits have discarded about {} messages that it had not read. The stream now starts at sequence {}.",
                number(lost.round()),
                stream.state.first_seq
            );
            return finding(Severity::Critical, "is losing unread messages to the stream's limits", evidence);
        }
        let by_size = self.until_full(stream).filter(|_| lags);
        let (left, which) =
            by_size.into_iter().chain(self.until_too_old(stream, lags)).min_by(|a, b| a.0.total_cmp(&b.0))?;
        let what = if stream.config.discard == "new" && which != StreamLimit::Age {
            "refuse new messages"
        } else {
            "discard unread messages"
        };
        let when = if left < 1.0 { "from now on".into() } else { format!("in about {}", seconds(left.round())) };
        let evidence = format!(
            "At these rates the stream's {} makes it {what} {when}; {} are unread.",
            which.name(),
            number(measures.backlog.pending as f64)
        );
        let severity = match left {
            ..CRITICAL_WITHIN => Severity::Critical,
            ..WARNING_WITHIN => Severity::Warning,
            _ => Severity::Info,
        };
        finding(severity, &format!("lags so far that its stream will {what} {when}"), evidence)
    }

    fn refuses_publishers(&self, StreamInfo { config, state, .. }: &StreamInfo) -> Option<Finding> {
        let full = |used: u64, max| limit(max).is_some_and(|max| used >= max - max / 100);
        let evidence =
            "The stream is full and has discard: new, so it refuses publishers. Nothing unread is at risk.".into();
        (config.discard == "new" && (full(state.messages, config.max_msgs) || full(state.bytes, config.max_bytes)))
            .then(|| {
                Finding::new(
                    FindingId::RetentionRisk,
                    Severity::Info,
                    "",
                    evidence,
                    "Raise the stream's limits, or remove what has been read.",
                )
            })
    }

    /// The messages from the consumer's position to the end of the stream, its own or not.
    fn span(&self, stream: &StreamInfo) -> f64 {
        stream.state.last_seq.saturating_sub(self.last.delivered.stream_seq).min(stream.state.messages) as f64
    }

    /// How fast it passes sequences.
    fn speed(&self) -> f64 {
        self.last.delivered.stream_seq.saturating_sub(self.first.delivered.stream_seq) as f64 / self.measures.window
    }

    fn until_full(&self, stream: &StreamInfo) -> Option<(f64, StreamLimit)> {
        let (config, state) = (&stream.config, &stream.state);
        let published = state.last_seq.saturating_sub(self.samples.stream_infos.first()?.1.state.last_seq);
        let closing = Some(published as f64 / self.measures.window - self.speed()).filter(|closing| *closing > 0.0)?;
        let mean_size = state.bytes as f64 / state.messages.max(1) as f64;
        let capacities = [
            limit(config.max_msgs).map(|max| (max as f64, StreamLimit::Messages)),
            limit(config.max_bytes).map(|max| (max as f64 / mean_size.max(1.0), StreamLimit::Bytes)),
        ];
        let (capacity, which) = capacities.into_iter().flatten().min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(((capacity - self.span(stream)).max(0.0) / closing, which))
    }

    fn until_too_old(&self, stream: &StreamInfo, lags: bool) -> Option<(f64, StreamLimit)> {
        let (state, max_age) = (&stream.state, Some(stream.config.max_age.as_secs_f64()).filter(|age| *age > 0.0)?);
        // Reading the oldest unread message's time would need the right to read messages, so it is interpolated.
        let per_message = state.last_ts.since(state.first_ts).as_secs_f64() / state.messages.max(1) as f64;
        let age = self.samples.ended.since(state.last_ts).as_secs_f64() + self.span(stream) * per_message;
        let ageing = Some(1.0 - self.speed() * per_message).filter(|ageing| *ageing > 0.0)?;
        let left = (max_age - age).max(0.0) / ageing;
        let acks = self.measures.rates.acks;
        (lags || (acks > 0.0 && self.measures.backlog.pending as f64 / acks > left.max(1.0)))
            .then_some((left, StreamLimit::Age))
    }
}
