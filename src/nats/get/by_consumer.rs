//! A throwaway consumer, which delivers the message as it is, and only if it is within a size.
//! It is for streams with limits retention: under the others, a delivery can delete a message.

use std::time::Instant;

use serde_json::json;

use super::lookup::{Lookup, Stored};
use crate::nats::temporary::TemporaryConsumer;
use crate::nats::{Error, JetStream, PullEvent, PulledMessage};

/// A pull's `max_bytes` counts the subject and the ack subject, and `max_payload` does not.
const SUBJECTS: usize = 512;

/// `None` if it is larger than `max_payload`, or is not found, which a replica that is behind says too.
pub(super) async fn get(js: &JetStream, stream: &str, lookup: Lookup<'_>) -> Result<Option<Stored>, Error> {
    let start = match lookup {
        Lookup::Sequence(sequence) => json!({ "deliver_policy": "by_start_sequence", "opt_start_seq": sequence }),
        Lookup::Last(subject) => json!({ "deliver_policy": "last", "filter_subject": subject }),
        Lookup::Next(subject, from) => {
            json!({ "deliver_policy": "by_start_sequence", "opt_start_seq": from.max(1), "filter_subject": subject })
        }
    };
    let mut consumer = TemporaryConsumer::create(js, stream, start).await?;
    if consumer.pending == 0 {
        return Ok(None);
    }
    let room = js.client.max_payload() + SUBJECTS;
    consumer.puller.pull(Instant::now(), 1, room, false);
    match consumer.next().await {
        PullEvent::Message(PulledMessage { sequence, time, message, .. }) => {
            let is_another = matches!(lookup, Lookup::Sequence(wanted) if wanted != sequence);
            Ok((!is_another).then_some(Stored { sequence, time, message }))
        }
        PullEvent::Nothing => Ok(None),
        PullEvent::Refused(why) => {
            consumer.puller.check_allowed()?;
            Err(Error::PullsFail { stream: stream.to_owned(), why })
        }
    }
}
