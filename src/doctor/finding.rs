//! One thing that is wrong with a consumer, and what to do about it.

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::patch::ConfigPatch;
use crate::config::Scope;
use crate::util::text::shell_word;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

/// `docs/doctor.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingId {
    AckWaitTooShort,
    Blocked,
    EndlessRetry,
    Exhausting,
    Failing,
    NoDlq,
    NoWorkers,
    OrderNotKept,
    OverFetching,
    Paused,
    ReplicaLag,
    RetentionRisk,
    ServerBound,
    Stalled,
    StuckKeys,
    TooSlow,
    Unread,
    UnsafeConfig,
}

impl FindingId {
    pub fn name(self) -> &'static str {
        match self {
            Self::AckWaitTooShort => "ack-wait-too-short",
            Self::Blocked => "blocked",
            Self::EndlessRetry => "endless-retry",
            Self::Exhausting => "exhausting",
            Self::Failing => "failing",
            Self::NoDlq => "no-dlq",
            Self::NoWorkers => "no-workers",
            Self::OrderNotKept => "order-not-kept",
            Self::OverFetching => "over-fetching",
            Self::Paused => "paused",
            Self::ReplicaLag => "replica-lag",
            Self::RetentionRisk => "retention-risk",
            Self::ServerBound => "server-bound",
            Self::Stalled => "stalled",
            Self::StuckKeys => "stuck-keys",
            Self::TooSlow => "too-slow",
            Self::Unread => "unread",
            Self::UnsafeConfig => "unsafe-config",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub id: FindingId,
    pub severity: Severity,
    /// Ends a sentence that starts with the consumer's name.
    pub headline: String,
    pub evidence: String,
    pub advice: String,
    /// Carries out the advice.
    pub command: Option<String>,
    /// What `--fix` changes.
    pub patch: ConfigPatch,
}

impl Finding {
    pub fn new(
        id: FindingId,
        severity: Severity,
        headline: impl Into<String>,
        evidence: String,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            id,
            severity,
            headline: headline.into(),
            evidence,
            advice: advice.into(),
            command: None,
            patch: ConfigPatch::default(),
        }
    }

    pub fn with_command(self, command: String) -> Self {
        Self { command: Some(command), ..self }
    }
}

/// What narrows a `redrive` command to one consumer.
pub fn scope_flags(consumer: &Scope) -> String {
    let [stream, consumer] = consumer.names().map(shell_word);
    format!("--stream {stream} --consumer {consumer}")
}

/// In JSON, `fix` is the advice and then the command, so that it can be shown alone.
impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Finding", 4 + usize::from(self.command.is_some()))?;
        object.serialize_field("id", self.id.name())?;
        object.serialize_field("severity", &self.severity)?;
        object.serialize_field("evidence", &self.evidence)?;
        match &self.command {
            Some(command) => {
                object.serialize_field("fix", &format!("{} Run: {command}", self.advice))?;
                object.serialize_field("command", command)?;
            }
            None => object.serialize_field("fix", &self.advice)?,
        }
        object.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fix_field_is_the_advice_and_then_the_command() {
        let finding = Finding::new(FindingId::Paused, Severity::Warning, "is paused", "Seen.".into(), "Resume it.");
        let json = |finding: &Finding| serde_json::to_string(finding).unwrap();
        let start = r#"{"id":"paused","severity":"warning","evidence":"Seen.","fix":"Resume it."#;
        assert_eq!(json(&finding), format!(r#"{start}"}}"#));
        let finding = finding.with_command("nats x".into());
        assert_eq!(json(&finding), format!(r#"{start} Run: nats x","command":"nats x"}}"#));
    }
}
