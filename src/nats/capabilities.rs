//! What the server can do. Nothing else reads its version.

use async_nats::ServerInfo;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    pub clustered: bool,
    /// A consumer takes `filter_subjects`. Otherwise they are ignored, and it delivers the whole stream.
    pub several_filters: bool,
    /// A "terminated" advisory gives a reason, which tells the server's own from a worker's.
    pub termination_reasons: bool,
    /// A stream's replicas stay the same through restarts.
    pub consistent_replicas: bool,
}

impl From<&ServerInfo> for Capabilities {
    fn from(server: &ServerInfo) -> Self {
        // 2.9 is the oldest that redrive works with.
        let from_2_10 = !server.version.starts_with("2.9.");
        Self {
            clustered: server.cluster.is_some(),
            several_filters: from_2_10,
            termination_reasons: from_2_10,
            consistent_replicas: from_2_10,
        }
    }
}
