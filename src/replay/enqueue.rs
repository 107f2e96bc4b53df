//! Moves an entry to its consumer's replay queue, and waits for a sidecar to report the outcome.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use dashmap::DashMap;
use tokio::sync::{oneshot, watch};

use super::totals::ReplayResult;
use crate::config::Scope;
use crate::message::Message;
use crate::nats::{BRIEFLY, Error, Subscription, retry};
use crate::store::replay_queue::{self, ReplayOutcome};
use crate::store::{Dlq, Entry, EntryKind, Put, Record, ReplayStream};

/// An outcome may be lost on the way, so the streams are polled too, ever less often.
const FIRST_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(8);
/// An outcome is reported just after its replay has left the queue.
const LATE_OUTCOME: Duration = Duration::from_secs(3);

type Listeners = Arc<DashMap<String, oneshot::Sender<ReplayOutcome>>>;

pub struct Enqueuer {
    dlq: Dlq,
    replays: ReplayStream,
    listeners: Listeners,
    _outcomes: Subscription,
}

/// A replay that is in the replay queue.
pub struct Queued<'a> {
    enqueuer: &'a Enqueuer,
    /// In the queue. 0 if it is not known.
    pub sequence: u64,
    record: Record,
    reported: oneshot::Receiver<ReplayOutcome>,
}

impl Enqueuer {
    pub async fn new(dlq: &Dlq, replays: &ReplayStream) -> Result<Self, Error> {
        let (link, listeners) = (dlq.js.raw_link().await?, Listeners::default());
        let waiting = listeners.clone();
        let subject = replay_queue::outcome_subject(dlq.namespace(), &Scope::default());
        let _outcomes = link.subscribe(&subject, move |frame| {
            if let Ok(outcome) = serde_json::from_slice::<ReplayOutcome>(&frame.message.body)
                && let Some((_, listener)) = waiting.remove(&outcome.replay)
            {
                let _ = listener.send(outcome);
            }
        });
        link.flush().await;
        Ok(Self { dlq: dlq.clone(), replays: replays.clone(), listeners, _outcomes })
    }

    /// `None` if someone else has queued it. The original of an `edited` message stays in the DLQ.
    pub async fn put(&self, entry: &Entry, message: &Message, edited: bool) -> anyhow::Result<Option<Queued<'_>>> {
        let record =
            Record { kind: if edited { EntryKind::Edited } else { EntryKind::Dead }, ..entry.head.record.clone() };
        let (listener, reported) = oneshot::channel();
        self.listeners.insert(ReplayOutcome::name(&record), listener);
        let mut queued = Queued { enqueuer: self, sequence: 0, record, reported };
        let moves = !edited && !queued.record.is_from_its_stream();

        // A replay queue forgets what is processed, so only the id stops a slower operator from queueing it again.
        let message_id = moves.then(|| format!("{}-{}", entry.number, entry.stored.nanos()));
        let tries = AtomicU32::new(0);
        let put = retry(BRIEFLY, || {
            tries.fetch_add(1, Relaxed);
            self.put_once(&queued.record, message, message_id.as_deref())
        });
        let put = put.await.with_context(|| format!("cannot queue entry {}", entry.number))?;
        let tries = tries.into_inner();
        queued.sequence = put.number();
        // Someone else's copy may be on its way back from the replay queue. That original is left to the sidecar.
        if moves && matches!(put, Put::Stored(_)) {
            retry(BRIEFLY, || self.dlq.remove(entry)).await?;
        }
        // After a try that got no answer, the one that is there is most likely ours.
        Ok((matches!(put, Put::Stored(_)) || tries > 1).then_some(queued))
    }

    async fn put_once(&self, record: &Record, message: &Message, message_id: Option<&str>) -> anyhow::Result<Put> {
        let put = match self.replays.put_unless(record, message, message_id, |other| record.is_same_death(other)).await
        {
            Err(error) if error.downcast_ref().is_some_and(Error::is_duplicate_in_progress) => Put::Repeated(None),
            put => put?,
        };
        // A sidecar removes the original before it acknowledges. So if that is still there and the replay queue
        // has nothing, the id is of a write that was refused, or of a replay that was cancelled.
        if matches!(put, Put::Repeated(_))
            && self.replays.find(record).await?.is_none()
            && self.dlq.find(record).await?.is_some()
        {
            return self.replays.put(record, message).await;
        }
        Ok(put)
    }
}

impl Queued<'_> {
    pub fn scope(&self) -> Scope {
        self.record.scope()
    }

    /// Waits until the outcome is known, or until `stop_waiting` is set.
    pub async fn outcome(mut self, mut stop_waiting: watch::Receiver<bool>) -> ReplayResult {
        let mut pause = FIRST_POLL_INTERVAL;
        loop {
            let stopped = tokio::select! {
                biased;
                result = self.reported() => return result,
                _ = stop_waiting.wait_for(|stop| *stop) => true,
                () = tokio::time::sleep(pause) => false,
            };
            match self.poll_streams().await.unwrap_or(ReplayResult::Queued) {
                ReplayResult::Queued if !stopped => pause = (pause * 2).min(MAX_POLL_INTERVAL),
                ReplayResult::Vanished => {
                    return tokio::time::timeout(LATE_OUTCOME, self.reported()).await.unwrap_or(ReplayResult::Vanished);
                }
                result => return result,
            }
        }
    }

    async fn reported(&mut self) -> ReplayResult {
        let outcome = if self.reported.is_terminated() { None } else { (&mut self.reported).await.ok() };
        match outcome {
            Some(ReplayOutcome { cancelled: Some(_), .. }) => ReplayResult::Cancelled,
            Some(ReplayOutcome { failure, .. }) => failure.map_or(ReplayResult::Processed, ReplayResult::Failed),
            None => std::future::pending().await,
        }
    }

    /// Only a sidecar can tell that the app accepted it: a purge of the queue leaves the streams the same.
    async fn poll_streams(&self) -> Result<ReplayResult, Error> {
        let (Enqueuer { dlq, replays, .. }, record) = (self.enqueuer, &self.record);
        if replays.find(record).await?.is_some() {
            return Ok(ReplayResult::Queued);
        }
        let again = Record { replays: record.replays.saturating_add(1), ..record.clone() };
        let was_moved = record.kind != EntryKind::Edited && !record.is_from_its_stream();
        Ok(match dlq.find(&again).await?.filter(|entry| entry.head.record.died > record.died) {
            Some(entry) => ReplayResult::Failed(entry.head.record.cause()),
            None if was_moved && dlq.find(record).await?.is_some() => ReplayResult::Cancelled,
            None => ReplayResult::Vanished,
        })
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.enqueuer.listeners.remove(&ReplayOutcome::name(&self.record));
    }
}
