//! Messages that fail, and where they end up.

use super::input::RuleInput;
use crate::doctor::finding::{Finding, FindingId, Severity, scope_flags};
use crate::policy::State;
use crate::util::text::{count, number, seconds};

/// Fewer than so many in a window, or a smaller share, are the failures that any app has.
const MANY_FAILURES: u64 = 3;
const MANY_FAILURES_SHARE: f64 = 0.1;

impl RuleInput<'_> {
    /// Failed messages pile up: in the retry queue, or unacknowledged while others are acknowledged at once.
    pub fn some_fail(&self) -> Option<Finding> {
        let RuleInput { measures, first, last, .. } = self;
        let (failed, went, advice) = if measures.deferred > 0.0 {
            let advice = format!("`redrive retry ls {}` shows their errors.", self.scope_flags());
            (measures.deferred, "wait in the retry queue", advice)
        } else if !self.has_sidecar() && measures.rising && self.acks_promptly() {
            let failed = last.num_ack_pending.saturating_sub(first.num_ack_pending) as f64;
            (failed, "stay unacknowledged", "The workers nak them, or never ack them: look at their logs.".into())
        } else {
            return None;
        };
        let is_all = measures.finished_none(self.samples);
        let is_many = failed >= (MANY_FAILURES as f64).max(MANY_FAILURES_SHARE * (failed + measures.acked));
        let evidence = format!(
            "In {}, {} were finished, and {} more {went}.",
            seconds(measures.window),
            number(measures.acked.round()),
            number(failed)
        );
        let headline = format!(
            "finishes {} its messages, and more and more {went}",
            if is_all { "none of" } else { "only some of" }
        );
        let advice = format!("More capacity does not help. {advice}");
        (is_all || is_many).then(|| Finding::new(FindingId::Failing, Severity::Warning, headline, evidence, advice))
    }

    pub fn exhausting(&self) -> Option<Finding> {
        let terminated = self.measures.acks.as_ref().map_or(0, |acks| acks.terms);
        let given_up = (self.samples.exhausted + terminated).max(self.samples.finished.dead);
        let is_all = self.measures.finished_none(self.samples);
        // A healthy sidecar names a cause only while its app rejects everything.
        let rejects_all = self.working_sidecars().iter().any(|it| it.state == State::Healthy && it.cause.is_some());
        let is_grave = given_up >= MANY_FAILURES || is_all || rejects_all;
        let evidence = format!(
            "{} reached max_deliver, a terminate or the DLQ in {}, against {} acknowledged.{}",
            count(given_up, "message", "messages"),
            seconds(self.measures.window),
            number(self.measures.acked.round()),
            if rejects_all { " The app has rejected all of its latest messages." } else { "" },
        );
        let advice = format!(
            "No setting helps: the handler or the messages are at fault. `redrive dlq stats {}` shows the causes; fix them, then replay.",
            self.scope_flags()
        );
        let headline = match (is_all, given_up) {
            (true, 1) => "has given up on the one message that it finished",
            (true, _) => "gives up on every message",
            (false, _) => "keeps giving up on messages",
        };
        let severity = if is_grave { Severity::Warning } else { Severity::Info };
        (given_up > 0 || rejects_all).then(|| Finding::new(FindingId::Exhausting, severity, headline, evidence, advice))
    }

    pub fn no_dlq(&self) -> Option<Finding> {
        let limit = self
            .config
            .delivery_limit()
            .filter(|_| self.samples.captured == Some(false) && self.config.ack_policy != "none")?;
        let at_risk = self.last.num_redelivered.max(self.samples.exhausted);
        let (severity, now) = match at_risk {
            0 => (Severity::Info, "None is failing now.".into()),
            _ => (Severity::Warning, format!("{} failing or exhausted now.", count(at_risk, "is", "are"))),
        };
        let evidence = format!(
            "After {} a message just stops coming, and nothing captures it. {now}",
            count(limit.into(), "delivery", "deliveries")
        );
        let advice = format!("Keep `redrive watch {}` running; the app stays as it is.", self.scope_flags());
        Some(Finding::new(FindingId::NoDlq, severity, "has nothing to keep its exhausted messages", evidence, advice))
    }

    fn scope_flags(&self) -> String {
        scope_flags(&self.samples.scope())
    }
}
