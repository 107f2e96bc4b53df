//! The stream that holds every consumer's replay queue.

use std::ops::Deref;

use serde_json::Value;

use super::EntryKind;
use super::entry_store::{EntryStore, StoreSpec, Subjects};
use crate::config::{self, Namespace};
use crate::nats::JetStream;

const SPEC: StoreSpec = StoreSpec {
    name: Namespace::replay_stream,
    token: "replay",
    description: "Messages that redrive will deliver again",
    kinds: &[EntryKind::Dead, EntryKind::Edited, EntryKind::Requeued],
    subjects: Subjects::ByDeath,
    warns_of_drift: false,
    configure: |config, _| config["retention"] = "workqueue".into(),
};

#[derive(Clone)]
pub struct ReplayStream(EntryStore);

impl ReplayStream {
    pub fn new(js: &JetStream, settings: &config::Streams) -> Self {
        Self(EntryStore::new(js, settings, &SPEC))
    }

    pub fn stream_config(settings: &config::Streams) -> Value {
        SPEC.stream_config(settings)
    }
}

impl Deref for ReplayStream {
    type Target = EntryStore;

    fn deref(&self) -> &EntryStore {
        &self.0
    }
}
