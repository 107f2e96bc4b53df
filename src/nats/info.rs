//! The parts of the server's reports that redrive reads.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::error::ApiError;
use crate::config::Scope;
use crate::message::{Time, subject};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StreamInfo {
    pub config: StreamConfig,
    pub created: Time,
    pub state: StreamState,
    pub cluster: Option<Cluster>,
    pub mirror: Option<SourceState>,
    pub sources: Option<Vec<SourceState>>,
    /// When the server wrote this. 2.9 leaves it out.
    pub ts: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StreamConfig {
    pub name: String,
    pub subjects: Vec<String>,
    pub retention: Retention,
    pub storage: String,
    pub num_replicas: u32,
    pub max_consumers: i64,
    pub discard: String,
    pub max_msgs: i64,
    pub max_bytes: i64,
    #[serde(deserialize_with = "nanos")]
    pub max_age: Duration,
    pub max_msgs_per_subject: i64,
    pub allow_msg_ttl: bool,
    pub allow_rollup_hdrs: bool,
    pub mirror: Option<StreamSource>,
    pub sources: Option<Vec<StreamSource>>,
    pub subject_transform: Option<SubjectTransform>,
    pub republish: Option<SubjectTransform>,
}

/// How a stream's copying from another goes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SourceState {
    pub name: String,
    pub error: Option<ApiError>,
}

/// A stream that another mirrors or sources.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StreamSource {
    pub name: String,
    pub filter_subject: String,
    pub subject_transforms: Option<Vec<SubjectTransform>>,
    /// It is in another account or domain.
    pub external: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SubjectTransform {
    pub src: String,
    pub dest: String,
}

impl StreamConfig {
    pub fn holds_only_its_subjects(&self) -> bool {
        self.mirror.is_none() && self.sources.is_none() && self.subject_transform.is_none()
    }

    /// Whether `max_age` has passed for a message that was `published` then.
    pub fn has_expired(&self, published: Time) -> bool {
        !self.max_age.is_zero() && Time::now().since(published) >= self.max_age
    }

    /// Whether it drops messages to make room for newer ones.
    pub fn discards_for_room(&self) -> bool {
        (self.discard != "new" && self.max_msgs.max(self.max_bytes) > 0) || self.max_msgs_per_subject > 0
    }

    /// Whether its limits may remove a message of any age.
    pub fn may_remove_early(&self) -> bool {
        self.discards_for_room() || self.allow_msg_ttl || self.allow_rollup_hdrs
    }

    /// Whether a message replaces the last on its subject, as in a key-value bucket.
    pub fn keeps_latest_values(&self) -> bool {
        self.is_bucket() || self.max_msgs_per_subject == 1
    }

    /// Of a key-value store or an object store.
    pub fn is_bucket(&self) -> bool {
        ["KV_", "OBJ_"].iter().any(|prefix| self.name.starts_with(prefix))
    }

    pub fn takes(&self, subject: &[u8]) -> bool {
        self.subjects.iter().any(|pattern| subject::covers(pattern, subject))
    }

    /// Whether a message that `filter` takes can ever be stored here.
    pub fn may_hold(&self, filter: &str) -> bool {
        !self.holds_only_its_subjects() || self.subjects.iter().any(|subject| subject::overlaps(subject, filter))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Retention {
    #[default]
    Limits,
    Interest,
    WorkQueue,
}

impl std::fmt::Display for Retention {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Limits => "limits",
            Self::Interest => "interest",
            Self::WorkQueue => "work-queue",
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StreamState {
    pub messages: u64,
    pub bytes: u64,
    pub num_subjects: u64,
    pub first_seq: u64,
    pub first_ts: Time,
    pub last_seq: u64,
    pub last_ts: Time,
    pub consumer_count: u64,
    pub subjects: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConsumerInfo {
    pub stream_name: String,
    pub name: String,
    pub created: Time,
    pub config: ConsumerConfig,
    pub delivered: Position,
    pub ack_floor: Position,
    pub num_ack_pending: u64,
    pub num_redelivered: u64,
    pub num_waiting: u64,
    pub num_pending: u64,
    pub paused: bool,
    pub push_bound: bool,
    pub cluster: Option<Cluster>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cluster {
    pub leader: String,
    pub replicas: Vec<Replica>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Replica {
    pub name: String,
    pub current: bool,
    pub offline: bool,
    pub lag: u64,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Position {
    pub consumer_seq: u64,
    pub stream_seq: u64,
    pub last_active: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConsumerConfig {
    pub durable_name: String,
    pub description: String,
    pub deliver_subject: Option<String>,
    pub deliver_policy: String,
    pub opt_start_seq: u64,
    pub opt_start_time: Option<Time>,
    pub ack_policy: String,
    #[serde(deserialize_with = "nanos")]
    pub ack_wait: Duration,
    pub max_deliver: i64,
    pub backoff: Vec<i64>,
    pub filter_subject: String,
    pub filter_subjects: Vec<String>,
    pub max_ack_pending: i64,
    pub headers_only: bool,
    pub max_waiting: i64,
    pub max_batch: i64,
    #[serde(deserialize_with = "nanos")]
    pub max_expires: Duration,
    pub max_bytes: i64,
    #[serde(deserialize_with = "nanos")]
    pub inactive_threshold: Duration,
    pub priority_groups: Vec<String>,
}

impl ConsumerConfig {
    /// The `nats` CLI cannot unset the threshold, so one of years stands for none.
    pub fn may_expire(&self) -> bool {
        !self.inactive_threshold.is_zero() && self.inactive_threshold < Duration::from_secs(365 * 86_400)
    }

    pub fn delivery_limit(&self) -> Option<u32> {
        limit(self.max_deliver).map(|limit| u32::try_from(limit).unwrap_or(u32::MAX))
    }

    /// The least time that the server waits for an ack. With `backoff`, each step is such a wait.
    pub fn shortest_ack_wait(&self) -> Duration {
        let steps = self.backoff.iter().filter_map(|step| limit(*step)).map(Duration::from_nanos);
        steps.chain([self.ack_wait]).filter(|wait| !wait.is_zero()).min().unwrap_or(Duration::from_secs(30))
    }

    /// Whether its filters take all of `subject`, which may be a pattern.
    pub fn takes(&self, subject: &[u8]) -> bool {
        self.filters().iter().any(|filter| subject::covers(filter, subject))
    }

    /// The subjects that it takes; `>` when it has no filter.
    pub fn filters(&self) -> Vec<&str> {
        let filters = self.filter_subjects.iter().chain([&self.filter_subject]).map(String::as_str);
        let filters: Vec<&str> = filters.filter(|filter| !filter.is_empty()).collect();
        if filters.is_empty() { vec![">"] } else { filters }
    }
}

impl ConsumerInfo {
    pub fn unfinished(&self) -> u64 {
        self.num_pending + self.num_ack_pending
    }

    pub fn scope(&self) -> Scope {
        Scope::one(&self.stream_name, &self.name)
    }

    /// Whether the server holds new messages back until some are acknowledged.
    pub fn at_ack_cap(&self) -> bool {
        limit(self.config.max_ack_pending).is_some_and(|cap| self.num_ack_pending >= cap)
    }
}

/// The server writes "no limit" as 0 or -1.
pub fn limit(value: i64) -> Option<u64> {
    u64::try_from(value).ok().filter(|limit| *limit > 0)
}

fn nanos<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    i64::deserialize(deserializer).map(|nanos| Duration::from_nanos(limit(nanos).unwrap_or(0)))
}
