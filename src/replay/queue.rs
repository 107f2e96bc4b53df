//! Moves an entry to its consumer's lane, and waits for a sidecar's word.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::Fate;
use crate::config::Scope;
use crate::dlq::lane::{self, Outcome};
use crate::dlq::{Entry, Kind, Put, Record, Shelf};
use crate::jetstream::wire::Subscription;
use crate::jetstream::{Error, for_a_while};
use crate::message::Message;

/// An outcome may be lost on the way, so the streams are asked too, ever less often.
const FIRST_LOOK: Duration = Duration::from_secs(1);
const LAST_LOOK: Duration = Duration::from_secs(8);

type Listeners = Arc<Mutex<HashMap<String, oneshot::Sender<Outcome>>>>;

pub struct Queue {
    dlq: Shelf,
    lanes: Shelf,
    listeners: Listeners,
    _outcomes: Subscription,
}

/// A replay that is in the lane.
pub struct Queued<'a> {
    queue: &'a Queue,
    record: Record,
    told: oneshot::Receiver<Outcome>,
}

impl Queue {
    pub fn new(dlq: &Shelf, lanes: &Shelf) -> Self {
        let listeners = Listeners::default();
        let waiting = listeners.clone();
        let subject = lane::outcome_subject(dlq.namespace(), &Scope::default());
        let _outcomes = dlq.js.client.subscribe(&subject, move |frame| {
            if let Ok(outcome) = serde_json::from_slice::<Outcome>(&frame.message.body)
                && let Some(listener) = waiting.lock().remove(&outcome.replay)
            {
                let _ = listener.send(outcome);
            }
        });
        Self { dlq: dlq.clone(), lanes: lanes.clone(), listeners, _outcomes }
    }

    /// `None` if someone else has queued it. The original of an `edited` message stays in the DLQ.
    pub async fn put(&self, entry: &Entry, message: &Message, edited: bool) -> anyhow::Result<Option<Queued<'_>>> {
        let record = Record { kind: if edited { Kind::Edited } else { Kind::Dead }, ..entry.head.record.clone() };
        let (listener, told) = oneshot::channel();
        self.listeners.lock().insert(Outcome::name(&record), listener);
        let queued = Queued { queue: self, record, told };

        // A lane forgets what is processed, so only the id stops a slower operator from queueing it again.
        let once = (!edited).then(|| format!("{}-{}", entry.number, entry.stored.nanos()));
        let mut tries = 0;
        let put = for_a_while(|| {
            tries += 1;
            self.put_once(&queued.record, message, once.as_deref())
        });
        let put = put.await.with_context(|| format!("cannot queue entry {}", entry.number))?;
        anyhow::ensure!(
            !edited || tries > 1 || matches!(put, Put::Stored(_)),
            "a replay of entry {} already waits in the lane; take it back first, with --cancel",
            entry.number
        );
        // Someone else's copy may be on its way back from the lane. That original is left to the sidecar.
        if !edited && matches!(put, Put::Stored(_)) {
            for_a_while(|| self.dlq.remove(entry)).await?;
        }
        // After a try that got no answer, the one that is there is most likely ours.
        Ok((matches!(put, Put::Stored(_)) || tries > 1).then_some(queued))
    }

    async fn put_once(&self, record: &Record, message: &Message, once: Option<&str>) -> anyhow::Result<Put> {
        let put = match self.lanes.put_unless(record, message, once, |other| record.is_same_death(other)).await {
            Err(error) if error.downcast_ref().is_some_and(Error::is_duplicate_in_progress) => Put::Repeated,
            put => put?,
        };
        // A sidecar removes the original before it acknowledges. So if that is still there and the lane
        // has nothing, the id is of a write that was refused, or of a replay that was cancelled.
        if put == Put::Repeated && self.lanes.find(record).await?.is_none() && self.dlq.find(record).await?.is_some() {
            return self.lanes.put(record, message).await;
        }
        Ok(put)
    }
}

impl Queued<'_> {
    /// Waits until it is known, or until `leaving` is set.
    pub async fn outcome(mut self, mut leaving: watch::Receiver<bool>) -> Fate {
        let mut pause = FIRST_LOOK;
        loop {
            let left = tokio::select! {
                biased;
                Ok(outcome) = &mut self.told, if !self.told.is_terminated() => return match outcome.cancelled {
                    Some(_) => Fate::Returned,
                    None => outcome.failure.map_or(Fate::Processed, Fate::Failed),
                },
                _ = leaving.wait_for(|leaving| *leaving) => true,
                () = tokio::time::sleep(pause) => false,
            };
            match self.look().await.unwrap_or(Fate::Queued) {
                Fate::Queued if !left => pause = (pause * 2).min(LAST_LOOK),
                fate => return fate,
            }
        }
    }

    async fn look(&self) -> Result<Fate, Error> {
        let (Queue { dlq, lanes, .. }, record) = (self.queue, &self.record);
        if lanes.find(record).await?.is_some() {
            return Ok(Fate::Queued);
        }
        let again = Record { replays: record.replays.saturating_add(1), ..record.clone() };
        Ok(match (dlq.find(&again).await?, dlq.find(record).await?) {
            (Some(entry), _) => Fate::Failed(entry.head.record.cause()),
            (_, Some(_)) if record.kind == Kind::Edited => Fate::Failed("the corrected body failed".into()),
            (_, Some(_)) => Fate::Returned,
            (None, None) => Fate::Processed,
        })
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.queue.listeners.lock().remove(&Outcome::name(&self.record));
    }
}
