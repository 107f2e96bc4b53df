//! Changes the settings that a diagnosis names. Proposing is apart from applying, so that someone can agree first.

use anyhow::Context;
use serde_json::json;

use super::diagnosis::Diagnosis;
use super::finding::Severity;
use super::patch::ConfigPatch;
use crate::config::Scope;
use crate::dlq::history::{History, Intent};
use crate::nats::JetStream;
use crate::nats::info::ConsumerConfig;

/// A change to one consumer that has not been made yet.
pub struct Fix {
    pub stream: String,
    pub consumer: String,
    patch: ConfigPatch,
    before: ConsumerConfig,
}

/// How to take back a fix.
pub struct Undo {
    pub command: String,
    /// A `backoff` that was dropped, in nanoseconds. The command cannot restore it.
    pub backoff: Option<Vec<i64>>,
}

impl Fix {
    /// One change for all the findings above info. `None` if none of them names a setting.
    pub async fn propose(js: &JetStream, diagnosis: &Diagnosis) -> anyhow::Result<Option<Self>> {
        let Diagnosis { stream, consumer, findings, .. } = diagnosis;
        let serious = findings.iter().filter(|finding| finding.severity > Severity::Info);
        let patch = serious.map(|finding| &finding.patch).fold(ConfigPatch::default(), ConfigPatch::merge);
        if patch == ConfigPatch::default() {
            return Ok(None);
        }
        let info = js.consumer(stream, consumer).await?.with_context(|| format!("{stream}/{consumer} is gone"))?;
        Ok(Some(Self { stream: stream.clone(), consumer: consumer.clone(), patch, before: info.config }))
    }

    /// Each change as `field: old -> new`.
    pub fn describe(&self) -> Vec<String> {
        self.patch.describe(&self.before)
    }

    pub async fn apply(self, history: &History) -> anyhow::Result<Undo> {
        let (js, scope) = (history.stream.js(), Scope::one(&self.stream, &self.consumer));
        let selection = format!("{scope}; {}", self.describe().join(", "));
        let intent = Intent { action: "fix", scope, selection, selected: Some(1), forever: false };
        let recording = history.begin(intent).await?;
        let Self { stream, consumer, patch, before } = self;
        let changes = patch.changes().into_iter().map(|(field, value, _)| (field, value));
        let edited = js.edit_consumer(&stream, &consumer, changes).await;
        let changed = u64::from(edited.is_ok());
        recording.end(changed, &json!({ "changed": changed }), edited.as_ref().err().map(ToString::to_string)).await;
        edited.with_context(|| format!("cannot change {stream}/{consumer}"))?;
        let command = patch.undo(&before).command(&stream, &consumer);
        Ok(Undo { command, backoff: patch.drop_backoff.then_some(before.backoff) })
    }
}
