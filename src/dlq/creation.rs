//! A new installation gets the retry queue from whichever command makes its DLQ.

use crate::config::{self, RetryQueueMode};
use crate::nats::{Error, JetStream};
use crate::store::RetryStream;

/// The stream to create, if the DLQ is yet to be made. This is for a command that does without the retry queue,
/// so `REDRIVE_RETRY_QUEUE=on`, in settings that it shares with a sidecar, asks no more of it than `auto`.
pub async fn retry_stream_for_new_dlq(
    js: &JetStream,
    settings: &config::Streams,
) -> Result<Option<RetryStream>, Error> {
    if settings.retry_queue == RetryQueueMode::Off {
        return Ok(None);
    }
    let retries = RetryStream::new(js, &config::Streams { retry_queue: RetryQueueMode::Auto, ..settings.clone() });
    Ok(retries.is_wanted().await?.then_some(retries))
}
