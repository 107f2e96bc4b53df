//! `--clear-source`: deletes an exhausted message from its work queue, once the DLQ has it.

use tracing::{debug, warn};

use super::advisory::Advisory;
use crate::nats::info::Retention;
use crate::nats::{Error, JetStream, Stored, UNTIL_ANSWERED, retry};
use crate::util::LogThrottle;

#[derive(Default)]
pub struct SourceClearer {
    refused: LogThrottle,
}

impl SourceClearer {
    pub async fn clear(&self, js: &JetStream, advisory: &Advisory, copied: &Stored) {
        if let Err(error) = retry(UNTIL_ANSWERED, || delete(js, advisory, copied)).await
            && self.refused.is_due()
        {
            warn!("message {} is in the DLQ, but stays in {} too: {error}", copied.sequence, advisory.stream);
        }
    }
}

/// An advisory may be wrong, so the server must agree that the message was this consumer's to give up on.
async fn delete(js: &JetStream, advisory: &Advisory, copied: &Stored) -> Result<(), Error> {
    let Advisory { stream, consumer, sequence, .. } = advisory;
    if js.stream(stream).await?.is_none_or(|info| info.config.retention != Retention::WorkQueue) {
        return Ok(());
    }
    let was_delivered = js.consumer(stream, consumer).await?.is_some_and(|info| {
        // A consumer that was re-created since is trying the message again.
        info.created <= advisory.time
            && *sequence <= info.delivered.stream_seq
            && info.config.takes(&copied.message.subject)
    });
    // While a full DLQ delayed the copy, the stream may have been re-created.
    if was_delivered && js.still_holds(stream, *sequence, copied.time).await? {
        js.delete(stream, *sequence).await?;
        debug!(stream, sequence, "cleared from the work queue");
    }
    Ok(())
}
