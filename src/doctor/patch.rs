//! A change to a consumer's settings, as the API takes it, as a `nats` command and in words.

use std::time::Duration;

use serde_json::Value;

use crate::nats::info::ConsumerConfig;
use crate::util::text::{self, shell_word};

/// New values for a consumer's settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigPatch {
    pub ack_wait: Option<Duration>,
    /// A `backoff` overrides `ack_wait`, so it has to go for a new one to hold.
    pub drop_backoff: bool,
    pub max_ack_pending: Option<i64>,
    pub max_deliver: Option<i64>,
}

impl ConfigPatch {
    /// Both changes at once. Where they differ, the longer `ack_wait` holds, and otherwise this one's value.
    pub fn merge(self, other: &Self) -> Self {
        Self {
            ack_wait: self.ack_wait.max(other.ack_wait),
            drop_backoff: self.drop_backoff || other.drop_backoff,
            max_ack_pending: self.max_ack_pending.or(other.max_ack_pending),
            max_deliver: self.max_deliver.or(other.max_deliver),
        }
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
