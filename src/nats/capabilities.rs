//! What the servers that hold the streams can do. Nothing else reads a server's version.
//!
//! Behind a leaf node or an import, the server that greets is not one of them. The API tells no version, so theirs
//! is read from the shape of a stream's info.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_nats::ServerInfo;

use super::info::StreamInfo;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The server that greets does not hold the streams, or may not.
    pub remote: bool,
    /// Only an attempt to create replicas tells for sure.
    pub may_be_clustered: bool,
    /// A consumer takes `filter_subjects`. Otherwise they are ignored, and it delivers the whole stream.
    pub several_filters: bool,
    /// A "terminated" advisory gives a reason, which tells the server's own from a worker's.
    pub termination_reasons: bool,
    /// A stream's replicas stay the same through restarts.
    pub consistent_replicas: bool,
}

/// Whether the latest stream info came from 2.9, the oldest that redrive works with.
#[derive(Clone, Default)]
pub(super) struct ObservedVersion(Arc<AtomicBool>);

impl ObservedVersion {
    pub fn observe(&self, stream: &StreamInfo) {
        self.0.store(stream.ts.is_none(), Relaxed);
    }

    /// `domain` is that of the JetStream that answers, if it is known.
    pub fn capabilities(&self, greeting: &ServerInfo, domain: Option<&str>, imported: bool) -> Capabilities {
        let same_domain = domain.is_some_and(|domain| domain == greeting.domain.as_deref().unwrap_or_default());
        let remote = imported || !greeting.jetstream || !same_domain;
        let from_2_10 = !self.0.load(Relaxed);
        Capabilities {
            remote,
            may_be_clustered: remote || greeting.cluster.is_some(),
            several_filters: from_2_10,
            termination_reasons: from_2_10,
            consistent_replicas: from_2_10,
        }
    }
}
