//! What a sidecar does beside its loop: it captures advisories, answers `status`, and deletes orphan parts.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use crate::advisories::{AdvisoryListener, Capture, open_consumers};
use crate::config::Config;
use crate::nats::{BRIEFLY, retry};
use crate::store::{Dlq, EntryStore, ReplayStream, replay_queue};
use crate::telemetry::{Telemetry, service};

/// Work must not wait for an election among the stored advisories. The listener hears live ones, and keeps trying.
const WAIT_FOR_STORED_ADVISORIES: Duration = Duration::from_secs(2);

/// The tasks end when the result is dropped. This comes before the first pull, which makes the server
/// send the advisories that a killed sidecar left due.
pub async fn start(
    config: &Config,
    telemetry: &Telemetry,
    capture: Capture,
    dlq: &Dlq,
    replays: &ReplayStream,
) -> JoinSet<()> {
    let (js, Config { scope, streams, .. }) = (&dlq.js, config);
    let mut listener = AdvisoryListener::new(js, streams, scope.clone(), Arc::new(capture));
    let opening = retry(BRIEFLY, || open_consumers(js, streams, scope));
    if let Ok(Ok(consumers)) = tokio::time::timeout(WAIT_FOR_STORED_ADVISORIES, opening).await {
        listener.adopt(consumers);
    }
    let mut tasks = JoinSet::new();
    tasks.spawn(service::serve(&js.client, telemetry, Some(replay_queue::sidecar_subject(&streams.namespace, scope))));
    tasks.spawn(listener.run());
    for store in [EntryStore::clone(dlq), EntryStore::clone(replays)] {
        tasks.spawn(async move { store.keep_deleting_orphan_parts().await });
    }
    tasks
}
