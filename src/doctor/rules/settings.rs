//! Settings that lose messages, or surprise.

use super::input::RuleInput;
use crate::doctor::finding::{Finding, FindingId, Severity};
use crate::doctor::patch::ConfigPatch;
use crate::nats::info::Retention;
use crate::util::text::{self, seconds};

impl RuleInput<'_> {
    pub fn unsafe_config(&self) -> Vec<Finding> {
        let config = self.config;
        // Ordered consumers and key-value watchers are ephemeral, and do without acks by design.
        if config.durable_name.is_empty() {
            return Vec::new();
        }
        let finding = |severity, evidence: String, advice: &str| {
            Finding::new(FindingId::UnsafeConfig, severity, "has a setting that can lose messages", evidence, advice)
        };
        let explicit = "The policy cannot be edited. If every message matters, create a consumer with explicit acks.";
        let mut found = Vec::new();
        match config.ack_policy.as_str() {
            "none" => found.push(finding(
                Severity::Warning,
                "Under ack policy none, a message that a worker fails or drops never comes again.".into(),
                explicit,
            )),
            "all" if config.max_ack_pending != 1 => found.push(finding(
                Severity::Warning,
                "Under ack policy all, a later ack also acknowledges a message that failed, with no advisory.".into(),
                explicit,
            )),
            _ => {}
        }
        if let Some((limit, stream)) =
            config.delivery_limit().zip(self.stream).filter(|(_, stream)| stream.config.retention != Retention::Limits)
        {
            let retention = stream.config.retention;
            let (severity, result) = match retention == Retention::Interest || stream.config.num_replicas > 1 {
                true => (Severity::Warning, "the server may drop an exhausted message before anything can copy it"),
                false => (Severity::Info, "an exhausted message stays in the queue for ever"),
            };
            let evidence = format!("With max_deliver {limit} and {retention} retention, {result}.");
            found.push(match self.samples.sidecars.iter().any(|sidecar| sidecar.max_attempts.is_some()) {
                true => self.with_patch(finding(severity, evidence, "Let redrive count the attempts (REDRIVE_MAX_ATTEMPTS)."), ConfigPatch { max_deliver: Some(-1), ..ConfigPatch::default() }),
                false => finding(severity, evidence, "Put `redrive run` in front of the app and set max_deliver to -1; redrive then counts the attempts."),
            });
        }
        if !config.backoff.is_empty() && !self.has_sidecar() {
            let evidence = format!(
                "backoff replaces ack_wait, so a worker has {} for a message; a plain nak ignores backoff.",
                seconds(self.ack_wait())
            );
            found.push(finding(
                Severity::Info,
                evidence,
                "Keep its first step above the slowest handler, and nak with a delay.",
            ));
        }
        if config.may_expire() {
            let evidence = format!(
                "After {} unused, the server deletes this consumer and its place in the stream.",
                text::duration(config.inactive_threshold)
            );
            let command = format!("nats consumer edit {} --inactive-threshold=876000h", self.names());
            found.push(
                finding(
                    Severity::Info,
                    evidence,
                    "If an outage may last longer, raise the threshold to a hundred years.",
                )
                .with_command(command),
            );
        }
        found
    }
}
