//! The stream of dead letters.

use std::ops::Deref;

use serde_json::Value;

use super::EntryKind;
use super::entry_store::{EntryStore, StoreSpec, Subjects};
use crate::config::{self, Namespace};
use crate::nats::JetStream;

const SPEC: StoreSpec = StoreSpec {
    name: Namespace::dlq_stream,
    token: "dlq",
    description: "Dead letters, kept by redrive",
    kinds: &[EntryKind::Dead],
    subjects: Subjects::ByDeath,
    warns_of_drift: true,
    configure: |config, settings| {
        config["max_bytes"] = settings.max_bytes.map_or(Value::from(-1), Value::from);
        config["max_age"] = settings.max_age.map_or(0, |age| age.as_nanos() as u64).into();
    },
};

#[derive(Clone)]
pub struct Dlq(EntryStore);

impl Dlq {
    pub fn new(js: &JetStream, settings: &config::Streams) -> Self {
        Self(EntryStore::new(js, settings, &SPEC))
    }

    pub fn stream_config(settings: &config::Streams) -> Value {
        SPEC.stream_config(settings)
    }
}

impl Deref for Dlq {
    type Target = EntryStore;

    fn deref(&self) -> &EntryStore {
        &self.0
    }
}
