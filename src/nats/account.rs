//! An account's JetStream limits, and what it uses of them.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::info::limit;
use crate::config::Storage;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AccountInfo {
    pub domain: String,
    #[serde(flatten)]
    whole: Usage,
    /// Named `R1`, `R3` and so on. An account that has tiers has no limits as a whole.
    tiers: BTreeMap<String, Usage>,
}

/// The bytes count every replica.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Usage {
    memory: u64,
    storage: u64,
    limits: Limits,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Limits {
    max_memory: i64,
    max_storage: i64,
    memory_max_stream_bytes: i64,
    storage_max_stream_bytes: i64,
    pub max_streams: i64,
    pub max_consumers: i64,
    pub max_bytes_required: bool,
}

/// The limits that apply to streams with some number of replicas.
#[derive(Clone, Copy)]
pub struct Tier<'a> {
    /// `None` if the account has no tiers.
    pub name: Option<&'a str>,
    replicas: u32,
    usage: &'a Usage,
}

/// A tier's file storage, or its memory. The bytes count every replica.
#[derive(Clone, Copy)]
pub struct Quota {
    pub used: u64,
    /// `None` is unlimited. Zero allows no stream.
    pub max: Option<u64>,
}

impl AccountInfo {
    /// `None` if the account allows no stream or consumer with so many replicas.
    pub fn tier(&self, replicas: u32) -> Option<Tier<'_>> {
        let replicas = replicas.max(1);
        if self.tiers.is_empty() {
            return Some(Tier { name: None, replicas, usage: &self.whole });
        }
        // A tier that was taken away is still listed while it has streams.
        let (name, usage) = self.tiers.get_key_value(&format!("R{replicas}"))?;
        (usage.limits != Limits::default()).then_some(Tier { name: Some(name), replicas, usage })
    }
}

impl<'a> Tier<'a> {
    pub fn limits(self) -> &'a Limits {
        &self.usage.limits
    }

    /// Whether a stream with so many replicas counts against this tier.
    pub fn counts(self, replicas: u32) -> bool {
        self.name.is_none() || self.replicas == replicas.max(1)
    }

    pub fn quota(self, storage: Storage) -> Quota {
        let (used, max) = match storage {
            Storage::File => (self.usage.storage, self.limits().max_storage),
            Storage::Memory => (self.usage.memory, self.limits().max_memory),
        };
        // A tier's limit is for each replica, and a whole account's is for all together.
        let copies = if self.name.is_some() { self.replicas.into() } else { 1 };
        Quota { used, max: u64::try_from(max).ok().map(|max| max.saturating_mul(copies)) }
    }

    /// The largest `max_bytes` that one stream may have.
    pub fn max_stream_bytes(self, storage: Storage) -> Option<u64> {
        limit(match storage {
            Storage::File => self.limits().storage_max_stream_bytes,
            Storage::Memory => self.limits().memory_max_stream_bytes,
        })
    }
}

impl std::fmt::Display for Tier<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.name {
            Some(name) => write!(f, "the account's tier {name}"),
            None => f.write_str("the account"),
        }
    }
}
