//! What a consumer's sidecars say of its keys.

use super::input::RuleInput;
use crate::doctor::finding::{Finding, FindingId, Severity};
use crate::telemetry::{StuckKey, StuckReason};
use crate::util::text::{count, harmless, seconds, shell_word};

const NAMED: usize = 5;

impl RuleInput<'_> {
    pub fn stuck_keys(&self) -> Option<Finding> {
        let sidecar =
            self.samples.sidecars.iter().max_by_key(|it| it.stuck_key_count).filter(|it| it.stuck_key_count > 0)?;
        let describe = |StuckKey { key, reason, cause, since }: &StuckKey| {
            let stuck_for = seconds(self.samples.ended.since(*since).as_secs() as f64);
            format!(" {}, for {stuck_for}: {} ({}).", harmless(key), reason.explanation(), harmless(cause))
        };
        let keys = count(sidecar.stuck_key_count, "key is", "keys are");
        let named: String = sidecar.stuck_keys.iter().take(NAMED).map(describe).collect();
        let (command, advice) = match sidecar.stuck_keys.first().map(|key| key.reason) {
            Some(StuckReason::Held) => ("dlq", "Mend the cause, and replay that dead letter; or remove it."),
            _ => ("retry", "Mend what the app needs for them. They go on by themselves."),
        };
        let headline = format!("has {}", count(sidecar.stuck_key_count, "stuck key", "stuck keys"));
        let finding =
            Finding::new(FindingId::StuckKeys, Severity::Warning, headline, format!("{keys} stuck.{named}"), advice);
        let key =
            sidecar.stuck_keys.first().map_or(String::new(), |it| format!(" --key={}", shell_word(&harmless(&it.key))));
        let (stream, consumer) = (shell_word(&self.samples.stream), shell_word(&self.samples.consumer));
        Some(finding.with_command(format!("redrive {command} ls --stream={stream} --consumer={consumer}{key}")))
    }

    pub fn order_not_kept(&self) -> Option<Finding> {
        let (sidecar, warning) = self.samples.sidecars.iter().find_map(|it| Some((it, it.order_warning.as_ref()?)))?;
        Some(Finding::new(
            FindingId::OrderNotKept,
            Severity::Critical,
            "cannot be kept in order",
            format!("The sidecar on {} says: {}.", harmless(&sidecar.host), harmless(warning)),
            "Only sidecars with the same key settings may serve this consumer.",
        ))
    }
}
