//! Asks a consumer's sidecars about a message that its stream has dropped.
//!
//! The server reports it as terminated. But a sidecar that has it will see it accepted, or keep it whole.

use std::time::{Duration, Instant};

use super::advisory::Advisory;
use crate::config::Namespace;
use crate::nats::{Error, JetStream};
use crate::store::{Custody, Notices, replay_queue};

const ASK_EVERY: Duration = Duration::from_millis(100);
/// Other advisories wait for their turn meanwhile.
const PATIENCE: Duration = Duration::from_secs(1);

/// `None` if no sidecar knows of the message.
pub async fn ask(js: &JetStream, namespace: &Namespace, advisory: &Advisory) -> Result<Option<Custody>, Error> {
    let scope = advisory.scope();
    let queue = match replay_queue::consumer(js, namespace, &scope).await {
        Ok(Some(queue)) => queue,
        Err(error) if error.is_transient() => return Err(error),
        _ => return Ok(None),
    };
    let (notices, began) = (Notices::new(js.raw_link().await?, namespace, &scope), Instant::now());
    loop {
        match notices.ask_custody(advisory.sequence, advisory.time).await {
            Ok(Some(Custody::Held)) if began.elapsed() < PATIENCE => tokio::time::sleep(ASK_EVERY).await,
            // A running sidecar gets the same advisory, and may ask.
            Err(Error::Denied { .. }) => {
                return Ok((advisory.tells_of_removal() && queue.num_waiting > 0).then_some(Custody::Finished));
            }
            answer => return answer,
        }
    }
}
