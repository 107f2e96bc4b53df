//! A message that the sidecar holds, from its pull until its ack or its nak.

use std::sync::Arc;
use std::time::Instant;

use super::binding::{Binding, Epoch};
use crate::app::Answer;
use crate::message::{Message, Received, Time};
use crate::nats::{Ack, PulledMessage};
use crate::policy::{DeliveryInfo, MessageId, Moved, Reason, Source};
use crate::store::{Cause, EntryKind, Head};

/// The error of a message that has had no failure here.
const NOT_SENT: &str = "it was waiting to be sent";

pub struct Delivery {
    pub received: Arc<Received>,
    pub info: DeliveryInfo,
    pub ack: Ack,
    /// The binding's, when `ack` came.
    pub epoch: Epoch,
    pub pulled_at: Instant,
    /// When the server last heard of it.
    pub renewed_at: Instant,
    pub last_failure: Option<Box<Answer>>,
    /// While its dead letter is being written: the attempts that it had.
    pub dead_lettering: Option<u32>,
    /// Its copy is in the retry queue.
    pub has_moved: bool,
    /// All that it still needs is the confirmation of its ack.
    pub is_acked: bool,
    /// Why its replay failed.
    pub replay_failure: Option<String>,
    /// How it is stored, if it came from the replay queue.
    pub head: Option<Box<Head>>,
}

impl Delivery {
    pub fn from_consumer(now: Instant, pulled: PulledMessage, binding: &Binding) -> Self {
        let config = &binding.info().config;
        let id = MessageId { source: Source::Consumer, sequence: pulled.sequence, time: pulled.time.nanos() };
        let info = DeliveryInfo {
            id,
            origin: id,
            moved: None,
            safe_until: binding.safe_until(now, pulled.time),
            deliveries: pulled.deliveries,
            was_lost: false,
            last_delivery: config.delivery_limit().is_some_and(|limit| pulled.deliveries >= limit),
            max_attempts: binding.max_attempts(),
            replay: false,
            wait_here: !config.backoff.is_empty(),
            bytes: pulled.message.size(),
            batch_bytes: 0,
        };
        let received = Received { origin: binding.origin_of(&pulled), message: pulled.message };
        Self::new(now, received, info, pulled.ack, binding.epoch())
    }

    /// A replay gets one attempt. A retry, or a message that was requeued at a shutdown, goes on with those that it had left.
    pub fn from_replay_queue(now: Instant, pulled: PulledMessage, head: Head, binding: &Binding) -> Self {
        let replay = head.record.kind != EntryKind::Requeued;
        let id = MessageId { source: Source::ReplayQueue, sequence: pulled.sequence, time: pulled.time.nanos() };
        let (record, time) = (&head.record, head.record.origin.published.unwrap_or_default().nanos());
        let moved = record.wait.filter(|_| !replay).map(|wait| Moved {
            at: now.checked_sub(Time::now().since(record.died)).unwrap_or(now),
            attempts: record.attempts,
            refusals: wait.refusals,
        });
        let info = DeliveryInfo {
            id,
            origin: if replay {
                id
            } else {
                MessageId { source: Source::Consumer, sequence: record.origin.sequence, time }
            },
            moved,
            safe_until: None,
            deliveries: pulled.deliveries.saturating_add(if replay { 0 } else { head.record.attempts }),
            was_lost: false,
            last_delivery: false,
            max_attempts: if replay { Some(1) } else { binding.max_attempts() },
            replay,
            wait_here: false,
            bytes: head.size.min(u32::MAX as usize) + head.subject.len() + head.headers.as_bytes().len(),
            batch_bytes: 0,
        };
        let message =
            Message { subject: head.subject.clone(), headers: head.headers.clone(), body: pulled.message.body };
        let received = Received { origin: head.record.origin.clone(), message };
        Self { head: Some(Box::new(head)), ..Self::new(now, received, info, pulled.ack, binding.epoch()) }
    }

    fn new(now: Instant, received: Received, info: DeliveryInfo, ack: Ack, epoch: Epoch) -> Self {
        Self {
            received: Arc::new(received),
            info,
            ack,
            epoch,
            pulled_at: now,
            renewed_at: now,
            last_failure: None,
            dead_lettering: None,
            has_moved: false,
            is_acked: false,
            replay_failure: None,
            head: None,
        }
    }

    /// With the message that its parts gave.
    pub fn assembled(self, head: Head, message: Message) -> Self {
        let received = Arc::new(Received { origin: head.record.origin.clone(), message });
        Self { received, head: Some(Box::new(head)), ..self }
    }

    /// The server sent it again while it was still here. From now on it is that delivery that gets the answer.
    pub fn redelivered(&mut self, now: Instant, again: &Self) {
        (self.ack, self.epoch, self.renewed_at) = (again.ack.clone(), again.epoch, now);
        (self.info.deliveries, self.info.last_delivery) = (again.info.deliveries, again.info.last_delivery);
    }

    /// Whether the server has delivered it before, from where it now came.
    pub fn is_redelivery(&self) -> bool {
        self.info.deliveries > self.head.as_ref().map_or(0, |head| head.record.attempts).saturating_add(1)
    }

    /// Its latest failure, here or before it moved.
    pub fn last_cause(&self) -> Cause {
        match (&self.last_failure, &self.head) {
            (Some(answer), _) => Cause { reason: answer.reason(), status: answer.status, error: answer.error.clone() },
            (None, Some(head)) => head.record.last_cause(),
            (None, None) => Cause { reason: Reason::Undeliverable, status: None, error: NOT_SENT.into() },
        }
    }

    /// How many times it has been replayed, this time included.
    pub fn replays(&self) -> u32 {
        self.head.as_ref().map_or(0, |head| head.record.replays.saturating_add(self.info.replay.into()))
    }
}
