//! Tells the server what became of a delivery: ack, or still in progress.
//! Once a replay's ack is confirmed, it also deletes the parts and tells the operator's command.
//!
//! `+TERM` is never used. Under interest or work-queue retention it deletes the
//! message, and it would send an advisory for a death that is already stored.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::awaiting_io::AwaitingIo;
use super::binding::{Binding, Epoch};
use super::delivery::Delivery;
use super::events::Event;
use super::sequence_set::SequenceSet;
use super::task_limit::TaskLimit;
use crate::advisories::FinalDeliveries;
use crate::message::Time;
use crate::nats::{Ack, Error, RawLink, Retrier};
use crate::policy::{MessageId, Source};
use crate::store::replay_queue::{self, ReplayOutcome, ReplayQueue};

/// Progress acks in each `ack_wait`.
const PROGRESS_ACKS: u32 = 5;
const LAST_ACK_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Acknowledger {
    link: RawLink,
    queue: Arc<ReplayQueue>,
    retrier: Retrier,
    final_deliveries: FinalDeliveries,
    /// The newest ack that was sent unconfirmed.
    last_ack: Option<(Ack, Epoch)>,
    next_progress: Option<Instant>,
    /// If the stream's limits removed one of them just before its ack, the server reports it as terminated.
    finished: SequenceSet,
    confirmations: TaskLimit,
}

impl Acknowledger {
    pub fn new(link: &RawLink, queue: ReplayQueue, retrier: Retrier, final_deliveries: FinalDeliveries) -> Self {
        Self {
            link: link.clone(),
            queue: Arc::new(queue),
            retrier,
            final_deliveries,
            last_ack: None,
            next_progress: None,
            finished: SequenceSet::default(),
            confirmations: TaskLimit::new(),
        }
    }

    /// From here until its ack, an advisory that calls a final delivery exhausted is not believed.
    pub fn note_final_delivery(&self, delivery: &Delivery) {
        if delivery.info.last_delivery {
            self.final_deliveries.hold(delivery.info.id.sequence);
        }
    }

    /// Whether a message of the consumer has been accepted, or stored, lately.
    pub fn has_finished(&self, sequence: u64, binding: &Binding) -> bool {
        self.finished.contains(sequence, binding.info().created)
    }

    /// A lost ack only brings the message again, so most are sent and forgotten. One is confirmed
    /// where its loss would make a dead letter, a second retry or a second replay, or where it might be stale.
    pub fn ack(&mut self, mut delivery: Delivery, binding: &Binding, awaiting: &mut AwaitingIo) {
        let Some(ack) = delivery.ack.clone() else { return };
        (delivery.dead_lettering, delivery.is_acked) = (None, true);
        let (id, stale) = (delivery.info.id, delivery.epoch != binding.epoch());
        if id.source == Source::Consumer {
            self.finished.insert(id.sequence, binding.info().created);
        }
        if !(stale || id.source == Source::ReplayQueue || delivery.info.last_delivery || delivery.moved_until.is_some())
        {
            ack.ack(&self.link);
            self.last_ack = Some((ack, delivery.epoch));
            return;
        }
        let (checked, head) = (self.checked_ack(id, ack, binding), delivery.head.clone());
        let retrier = self.retrier.clone();
        let confirm = move || async move {
            if stale || checked.ack.confirm(&checked.link).await.is_err() {
                retrier.until_done("confirm an ack", || checked.confirm()).await;
            }
            if let Some(head) = head {
                checked.queue.store.remove_parts(&head).await;
            }
            Event::AckConfirmed(id)
        };
        awaiting.hold(delivery, self.confirmations.run(confirm));
    }

    pub fn confirmed(&self, now: Instant, delivery: Delivery, binding: &Binding) {
        if let Some(replay) = delivery.replayed().map(ReplayOutcome::name) {
            self.queue.publish_outcome(
                &self.link,
                &ReplayOutcome { replay, failure: delivery.replay_failure, cancelled: None },
            );
        }
        if delivery.info.last_delivery {
            let (id, ack_wait) = (delivery.info.id, binding.info().config.shortest_ack_wait());
            let late = delivery.epoch != binding.epoch() || now - delivery.pulled_at > ack_wait / 2;
            self.final_deliveries.settle(id.sequence, Time::from_nanos(id.time), late);
        }
    }

    /// One timer keeps all that is `held` from being redelivered. Returns when it is next due.
    pub fn progress<'a>(
        &mut self,
        now: Instant,
        held: impl Iterator<Item = &'a mut Delivery>,
        binding: &Binding,
    ) -> Option<Instant> {
        if self.next_progress.is_some_and(|due| now < due) {
            return self.next_progress;
        }
        let of_consumer = binding.info().config.shortest_ack_wait() / PROGRESS_ACKS;
        let of_queue = replay_queue::ACK_WAIT / PROGRESS_ACKS;
        self.next_progress = None;
        for delivery in held {
            let period = if delivery.info.id.source == Source::Consumer { of_consumer } else { of_queue };
            if let Some(ack) = delivery.ack.as_ref().filter(|_| now - delivery.renewed_at >= period) {
                // An ack that met an election is lost, and to wait for its timeout could cost deliveries.
                match delivery.is_acked && delivery.epoch == binding.epoch() {
                    true => ack.ack(&self.link),
                    false => ack.progress(&self.link),
                }
                delivery.renewed_at = now;
            }
            self.next_progress = Some(now + of_consumer.min(of_queue));
        }
        self.next_progress
    }

    /// A consumer takes its acks in order, so confirming the newest confirms them all.
    pub async fn confirm_all(&self, binding: &Binding) -> bool {
        let confirm = async {
            match &self.last_ack {
                Some((ack, epoch)) if *epoch == binding.epoch() => ack.confirm(&self.link).await,
                // A round trip at least shows that the naks have arrived.
                _ => {
                    let (js, info) = (&self.queue.store.js, binding.info());
                    js.consumer_after_deliveries(&info.stream_name, &info.name).await.map(drop)
                }
            }
        };
        matches!(tokio::time::timeout(LAST_ACK_TIMEOUT, confirm).await, Ok(Ok(())))
    }

    fn checked_ack(&self, id: MessageId, ack: Ack, binding: &Binding) -> CheckedAck {
        let (stream, consumer) = match id.source {
            Source::Consumer => (binding.info().stream_name.clone(), binding.info().name.clone()),
            _ => (self.queue.store.stream.clone(), self.queue.consumer_name()),
        };
        CheckedAck { queue: self.queue.clone(), link: self.link.clone(), ack, stream, consumer, id }
    }
}

/// For a delivery whose stream may have been replaced since.
struct CheckedAck {
    queue: Arc<ReplayQueue>,
    link: RawLink,
    ack: Ack,
    stream: String,
    consumer: String,
    id: MessageId,
}

impl CheckedAck {
    async fn confirm(&self) -> Result<(), Error> {
        if !self.queue.store.js.still_holds(&self.stream, self.id.sequence, Time::from_nanos(self.id.time)).await? {
            return Ok(());
        }
        match self.ack.confirm(&self.link).await {
            Err(error) if self.queue.store.js.consumer(&self.stream, &self.consumer).await?.is_some() => Err(error),
            _ => Ok(()),
        }
    }
}
