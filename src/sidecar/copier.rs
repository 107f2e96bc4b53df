//! Copies a message to the DLQ or to the replay queue. Only a confirmed copy leads to an ack.

use super::awaiting_io::AwaitingIo;
use super::delivery::Delivery;
use super::events::Event;
use crate::message::Time;
use crate::nats::Retrier;
use crate::policy::{MessageId, Reason};
use crate::store::{DlqWriter, EntryKind, Record, ReplayStream};

pub struct Copier {
    writer: DlqWriter,
    replays: ReplayStream,
    retrier: Retrier,
}

impl Copier {
    pub fn new(writer: DlqWriter, replays: ReplayStream, retrier: Retrier) -> Self {
        Self { writer, replays, retrier }
    }

    pub fn dead_letter(&self, mut delivery: Delivery, reason: Reason, attempts: u32, awaiting: &mut AwaitingIo) {
        let failure = delivery.last_failure.take();
        let record = Record {
            origin: delivery.received.origin.clone(),
            died: Time::now(),
            reason,
            status: failure.as_ref().and_then(|answer| answer.status),
            error: failure.map(|answer| answer.error).unwrap_or_default(),
            attempts,
            replays: delivery.replays(),
            missing: None,
            kind: EntryKind::Dead,
            first_cause: None,
            wait: None,
        };
        if delivery.info.replay {
            return self.finish_replay(delivery, Some(record), awaiting);
        }
        delivery.dead_lettering = Some(attempts);
        let (id, received, writer) = (delivery.info.id, delivery.received.clone(), self.writer.clone());
        awaiting.hold(delivery, async move {
            writer.dead_letter(&record, &received.message, |stored| record.is_same_death(stored)).await;
            Event::Copied(id)
        });
    }

    /// Writes a replay's new `death`, if it has one, and then removes the entry that was replayed. That is normally
    /// gone already. It is still there if the command was killed half way, or if it is the original of a correction.
    pub fn finish_replay(&self, mut delivery: Delivery, death: Option<Record>, awaiting: &mut AwaitingIo) {
        delivery.replay_failure = death.as_ref().map(Record::cause);
        let Some(queued) = delivery.head.as_ref().map(|head| head.record.clone()) else { return };
        let (id, received) = (delivery.info.id, delivery.received.clone());
        let (writer, retrier) = (self.writer.clone(), self.retrier.clone());
        awaiting.hold(delivery, async move {
            let originals = retrier.until_done("look up a replayed entry", || writer.dlq.find_all(&queued)).await;
            if death.is_some() && queued.kind == EntryKind::Edited && !originals.is_empty() {
                return Event::Copied(id);
            }
            if let Some(death) = &death {
                writer.dead_letter(death, &received.message, |stored| death.is_same_death(stored)).await;
            }
            for original in &originals {
                retrier.until_done("remove a replayed entry", || writer.dlq.remove(original)).await;
            }
            Event::Copied(id)
        });
    }

    /// For a message that the server will not deliver again. The next sidecar gets it from the replay queue.
    pub fn requeue_on_shutdown(&self, delivery: Delivery, attempts: u32, awaiting: &mut AwaitingIo) {
        let record = Record {
            origin: delivery.received.origin.clone(),
            died: Time::now(),
            reason: Reason::Undeliverable,
            status: None,
            error: "its sidecar stopped during its last delivery".into(),
            attempts,
            replays: 0,
            missing: None,
            kind: EntryKind::Requeued,
            first_cause: None,
            wait: None,
        };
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
                self.requeue_on_shutdown(delivery, attempts - 1, awaiting);
            }
        }
    }
}
