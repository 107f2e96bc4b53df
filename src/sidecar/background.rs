//! What a sidecar does beside its loop: it captures advisories, answers `status`, and deletes orphan parts.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tracing::Instrument;

use super::shared::Shared;
use crate::advisories::{AdvisoryListener, Capture, open_consumers};
use crate::config::Config;
use crate::message::Headers;
use crate::nats::{BRIEFLY, RawLink, retry};
use crate::store::{EntryStore, replay_queue};
use crate::telemetry::Telemetry;

/// Work must not wait for an election among the stored advisories. The listener hears live ones, and keeps trying.
const WAIT_FOR_STORED_ADVISORIES: Duration = Duration::from_secs(2);

/// The tasks end when the result is dropped. This comes before the first pull, which makes the server
/// send the advisories that a killed sidecar left due.
pub async fn start(
    link: &RawLink,
    config: &Config,
    telemetry: &Telemetry,
    capture: Capture,
    shared: &Shared,
) -> JoinSet<()> {
    let (Shared { js, dlq, replays, .. }, Config { scope, streams, .. }) = (shared, config);
    let mut listener =
        AdvisoryListener::new(js, link, streams, scope.clone(), Arc::new(capture)).among(shared.consumers);
    let opening = retry(BRIEFLY, || open_consumers(js, streams, scope));
    if let Ok(Ok(consumers)) = tokio::time::timeout(WAIT_FOR_STORED_ADVISORIES, opening).await {
        listener.adopt(consumers);
    }
    let mut tasks = JoinSet::new();
    let endpoint = replay_queue::sidecar_subject(&streams.namespace, scope);
    tasks.spawn(answer_with_status(link, telemetry, &endpoint));
    tasks.spawn(listener.run().in_current_span());
    let (js, namespace, scope) = (js.clone(), streams.namespace.clone(), scope.clone());
    tasks.spawn(async move { replay_queue::warn_of_neighbours(&js, &namespace, &scope).await }.in_current_span());
    for store in [EntryStore::clone(dlq), EntryStore::clone(replays)] {
        tasks.spawn(async move { store.keep_deleting_orphan_parts().await });
    }
    tasks
}

/// Subscribes at once. It is on the raw link, because the subject has the consumer's name in it.
fn answer_with_status(link: &RawLink, telemetry: &Telemetry, subject: &str) -> impl Future<Output = ()> + use<> {
    let (answers, telemetry) = (link.clone(), telemetry.clone());
    let subscription = link.subscribe_for_consumer(subject, move |request| {
        if !request.reply.is_empty() {
            let status = serde_json::to_vec(&telemetry.status()).unwrap_or_default();
            let _ = answers.publish(&request.reply, b"", &Headers::default(), &status);
        }
    });
    async move {
        let _subscription = subscription;
        std::future::pending().await
    }
}
