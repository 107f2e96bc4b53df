//! Copies a message to the DLQ or to the replay queue. Only a confirmed copy leads to an ack.

use std::sync::Arc;

use super::awaiting_io::AwaitingIo;
use super::delivery::Delivery;
use super::events::Event;
use super::task_limit::TaskLimit;
use crate::nats::{Error, Retrier};
use crate::policy::{MessageId, Reason};
use crate::store::{Cause, Dlq, DlqWriter, Entry, EntryKind, Hold, OrderStream, Record, ReplayStream};

pub struct Copier {
    writer: Arc<DlqWriter>,
    replays: ReplayStream,
    retrier: Retrier,
    dead_letters: TaskLimit,
    /// Under strict order, where a dead letter is marked as holding its key.
    markers: Option<Arc<OrderStream>>,
}

impl Copier {
    pub fn new(writer: DlqWriter, replays: ReplayStream, retrier: Retrier, markers: Option<OrderStream>) -> Self {
        Self {
            writer: Arc::new(writer),
            replays,
            retrier,
            dead_letters: TaskLimit::new(),
            markers: markers.map(Arc::new),
        }
    }

    pub fn dead_letter(&self, delivery: Delivery, reason: Reason, attempts: u32, awaiting: &mut AwaitingIo) {
        let cause = Cause { reason, ..delivery.last_cause() };
        self.write_dead_letter(delivery, cause, attempts, awaiting);
    }

    /// For a message that its stream has dropped. An app's last answer is kept as it was.
    pub fn dead_letter_removed(&self, delivery: Delivery, attempts: u32, awaiting: &mut AwaitingIo) {
        let mut cause = Cause { reason: Reason::Terminated, ..delivery.last_cause() };
        if cause.status.is_none() {
            cause.error = format!("its stream removed it after this: {}", cause.error);
        }
        self.write_dead_letter(delivery, cause, attempts, awaiting);
    }

    fn write_dead_letter(&self, mut delivery: Delivery, cause: Cause, attempts: u32, awaiting: &mut AwaitingIo) {
        let marker = self.markers.clone().zip(delivery.place());
        delivery.holds_key = marker.is_some();
        let replayed = delivery.replayed();
        let record = Record {
            holds_key: replayed.map_or(delivery.holds_key, |record| record.holds_key),
            replays: delivery.replays(),
            first_cause: replayed
                .filter(|record| !record.is_from_its_stream())
                .map(|record| record.first_cause.clone().unwrap_or_else(|| record.last_cause())),
            reprocess: delivery.is_reprocessed(),
            ..delivery.record(cause, attempts)
        };
        if delivery.info.replay {
            return self.finish_replay(delivery, Some(record), awaiting);
        }
        delivery.dead_lettering = Some(attempts);
        let (id, received, writer) = (delivery.info.id, delivery.received.clone(), self.writer.clone());
        let (retrier, has_failed_here) = (self.retrier.clone(), delivery.last_failure.is_some());
        let write = move || async move {
            if let Some((markers, place)) = marker {
                let hold = Hold { key: place.key, sequence: place.sequence };
                Box::pin(retrier.until_done("mark a key as held", || markers.add(hold))).await;
            }
            writer.dead_letter_or_update(&record, &received.message, |_| has_failed_here).await;
            Event::Copied(id)
        };
        awaiting.hold(delivery, self.dead_letters.run(write));
    }

    /// Writes a replay's new `death`, if it has one, and then removes the entry that was replayed. That is normally
    /// gone already. It is still there if the command was killed half way, or if it is the original of a correction
    /// or of a message that was reprocessed.
    pub fn finish_replay(&self, mut delivery: Delivery, death: Option<Record>, awaiting: &mut AwaitingIo) {
        delivery.replay_failure = death.as_ref().map(Record::cause);
        let Some(queued) = delivery.head.as_ref().map(|head| head.record.clone()) else { return };
        let (id, received) = (delivery.info.id, delivery.received.clone());
        let (writer, retrier) = (self.writer.clone(), self.retrier.clone());
        awaiting.hold(delivery, async move {
            let originals = retrier.until_done("look up a replayed entry", || originals(&writer.dlq, &queued)).await;
            if death.is_some() && queued.kind == EntryKind::Edited && !originals.is_empty() {
                return Event::Copied(id);
            }
            let failed_replays = death.as_ref().map(|death| death.replays);
            if let Some(mut death) = death {
                death.holds_key |= originals.iter().any(|original| original.head.record.holds_key);
                death.first_cause = death.first_cause.or(originals.first().map(|it| it.head.record.last_cause()));
                writer.dead_letter_or_update(&death, &received.message, |_| queued.is_from_its_stream()).await;
            }
            for original in originals.iter().filter(|it| Some(it.head.record.replays) != failed_replays) {
                retrier.until_done("remove a replayed entry", || writer.dlq.remove(original)).await;
            }
            Event::Copied(id)
        });
    }

    /// For a message that the server will not deliver again. The next sidecar gets it from the replay queue.
    pub fn requeue_on_shutdown(&self, delivery: Delivery, attempts: u32, awaiting: &mut AwaitingIo) {
        let error = "its sidecar stopped during its last delivery".into();
        let cause = Cause { reason: Reason::Undeliverable, status: None, error };
        let record = Record { kind: EntryKind::Requeued, ..delivery.record(cause, attempts) };
        let (id, received) = (delivery.info.id, delivery.received.clone());
        let (replays, retrier) = (self.replays.clone(), self.retrier.clone());
        awaiting.hold(delivery, async move {
            retrier.until_done("move a message to the replay queue", || replays.put(&record, &received.message)).await;
            Event::Copied(id)
        });
    }

    /// The DLQ will not take these before the exit, and the server will not deliver them again.
    pub fn requeue_unwritten_dead_letters(&self, awaiting: &mut AwaitingIo) {
        let stuck = awaiting.iter_mut().filter(|delivery| delivery.info.last_delivery);
        let stuck: Vec<(MessageId, u32)> =
            stuck.filter_map(|delivery| Some((delivery.info.id, delivery.dead_lettering.take()?))).collect();
        for (id, attempts) in stuck {
            if let Some(delivery) = awaiting.take(id) {
                self.requeue_on_shutdown(delivery, attempts.saturating_sub(1), awaiting);
            }
        }
    }
}

/// The dead letters that a replay settles. To reprocess a message settles all that it has, however often they were replayed.
async fn originals(dlq: &Dlq, queued: &Record) -> Result<Vec<Entry>, Error> {
    if !queued.is_from_its_stream() {
        return dlq.find_all(queued).await;
    }
    let mut all = dlq.of_sequence(&queued.scope(), queued.origin.sequence).await?;
    all.retain(|entry| queued.is_same_death(&entry.head.record));
    Ok(all)
}
