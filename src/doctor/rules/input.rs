//! What every rule about a consumer reads.

use crate::doctor::consumer_samples::ConsumerSamples;
use crate::doctor::finding::Finding;
use crate::doctor::measure::Measures;
use crate::doctor::patch::ConfigPatch;
use crate::nats::info::{ConsumerConfig, ConsumerInfo, StreamInfo};
use crate::telemetry::{Blocked, Status};
use crate::util::text::shell_word;

/// One consumer, as the rules see it.
pub struct RuleInput<'a> {
    pub samples: &'a ConsumerSamples,
    pub measures: &'a Measures,
    pub first: &'a ConsumerInfo,
    pub last: &'a ConsumerInfo,
    pub config: &'a ConsumerConfig,
    pub stream: Option<&'a StreamInfo>,
}

impl RuleInput<'_> {
    pub fn infos(&self) -> impl Iterator<Item = &ConsumerInfo> {
        self.samples.infos.iter().map(|(_, info)| info)
    }

    pub fn ack_wait(&self) -> f64 {
        self.config.shortest_ack_wait().as_secs_f64()
    }

    pub fn has_sidecar(&self) -> bool {
        !self.samples.sidecars.is_empty()
    }

    /// Without the standbys, unless there are no others.
    pub fn working_sidecars(&self) -> Vec<&Status> {
        let all = &self.samples.sidecars;
        let has_active = all.iter().any(|sidecar| sidecar.blocked != Some(Blocked::Standby));
        all.iter().filter(|sidecar| !has_active || sidecar.blocked != Some(Blocked::Standby)).collect()
    }

    /// The stream and the consumer, as arguments.
    pub fn names(&self) -> String {
        format!("{} {}", shell_word(&self.samples.stream), shell_word(&self.samples.consumer))
    }

    /// Gives the finding a change of settings, and the command that makes it.
    pub fn with_patch(&self, finding: Finding, patch: ConfigPatch) -> Finding {
        let command = patch.command(&self.samples.stream, &self.samples.consumer);
        Finding { patch, ..finding.with_command(command) }
    }
}
