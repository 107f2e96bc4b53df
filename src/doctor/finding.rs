//! A finding, and the change of settings that cures it.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::nats::info::ConsumerConfig;
use crate::util::text::{self, shell_word};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub id: &'static str,
    pub severity: Severity,
    pub evidence: String,
    /// The advice, and then the command.
    pub fix: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Ends a sentence that starts with the consumer's name.
    #[serde(skip)]
    pub headline: String,
    #[serde(skip)]
    pub treatment: Treatment,
}

/// New values for a consumer's settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Treatment {
    pub ack_wait: Option<Duration>,
    /// A `backoff` overrides `ack_wait`, so it has to go for a new one to hold.
    pub drop_backoff: bool,
    pub max_ack_pending: Option<i64>,
    pub max_deliver: Option<i64>,
}

impl Finding {
    pub fn new(
        id: &'static str,
        severity: Severity,
        headline: impl Into<String>,
        evidence: String,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            id,
            severity,
            evidence,
            fix: fix.into(),
            command: None,
            headline: headline.into(),
            treatment: Treatment::default(),
        }
    }

    pub fn with_command(self, command: String) -> Self {
        Self { fix: format!("{} Run: {command}", self.fix), command: Some(command), ..self }
    }

    pub fn advice(&self) -> &str {
        self.fix.split(" Run: nats ").next().unwrap_or_default()
    }
}

impl Treatment {
    /// One treatment for all the findings that matter.
    pub fn of(findings: &[Finding]) -> Self {
        let all = findings.iter().filter(|finding| finding.severity > Severity::Info).map(|finding| &finding.treatment);
        all.fold(Self::default(), |sum, next| Self {
            ack_wait: sum.ack_wait.max(next.ack_wait),
            drop_backoff: sum.drop_backoff || next.drop_backoff,
            max_ack_pending: sum.max_ack_pending.or(next.max_ack_pending),
            max_deliver: sum.max_deliver.or(next.max_deliver),
        })
    }

    /// What would restore `config` after this, apart from its `backoff`.
    pub fn undo(&self, config: &ConsumerConfig) -> Self {
        Self {
            ack_wait: self.ack_wait.map(|_| config.ack_wait),
            drop_backoff: false,
            max_ack_pending: self.max_ack_pending.map(|_| config.max_ack_pending),
            max_deliver: self.max_deliver.map(|_| config.max_deliver),
        }
    }

    /// Each field as the API takes it, and as the `nats` CLI does.
    pub fn changes(&self) -> Vec<(&'static str, Value, String)> {
        let exact = |wait: Duration| match wait.subsec_nanos() {
            0 => format!("{}s", wait.as_secs()),
            _ => format!("{}ms", wait.as_secs_f64() * 1e3),
        };
        let changes = [
            self.ack_wait.map(|wait| ("ack_wait", (wait.as_nanos() as u64).into(), format!("--wait={}", exact(wait)))),
            self.drop_backoff.then(|| ("backoff", Value::Null, "--backoff=none".into())),
            self.max_ack_pending.map(|max| ("max_ack_pending", max.into(), format!("--max-pending={max}"))),
            self.max_deliver.map(|max| ("max_deliver", max.into(), format!("--max-deliver={max}"))),
        ];
        changes.into_iter().flatten().collect()
    }

    pub fn command(&self, stream: &str, consumer: &str) -> String {
        let flags: Vec<String> = self.changes().into_iter().map(|(.., flag)| flag).collect();
        format!("nats consumer edit {} {} {}", shell_word(stream), shell_word(consumer), flags.join(" "))
    }

    /// Each change as `field: old -> new`.
    pub fn describe(&self, config: &ConsumerConfig) -> Vec<String> {
        let changes = [
            self.ack_wait
                .map(|wait| format!("ack_wait: {} -> {}", text::duration(config.ack_wait), text::duration(wait))),
            self.drop_backoff.then(|| format!("backoff: {:?} (nanoseconds) -> none", config.backoff)),
            self.max_ack_pending.map(|max| format!("max_ack_pending: {} -> {max}", config.max_ack_pending)),
            self.max_deliver.map(|max| format!("max_deliver: {} -> {max}", config.max_deliver)),
        ];
        changes.into_iter().flatten().collect()
    }
}
