//! A message that the sidecar holds, from its pull until its ack or its nak.

use std::sync::Arc;
use std::time::Instant;

use super::binding::{Binding, Epoch};
use super::spans::Span;
use crate::app::Answer;
use crate::message::{Key, Message, Received, Time};
use crate::nats::{Ack, PulledMessage};
use crate::policy::{DeliveryInfo, MessageId, Moved, Place, Reason, Source};
use crate::store::{Cause, Entry, EntryKind, Front, Head, Record};

/// The error of a message that has had no failure here.
const NOT_SENT: &str = "it was waiting to be sent";

pub struct Delivery {
    pub received: Arc<Received>,
    pub info: DeliveryInfo,
    /// One that was parked has none: its entry is deleted instead.
    pub ack: Option<Ack>,
    /// Among all of the consumer's deliveries.
    pub number: u64,
    /// The server has delivered it before, from where it now came.
    pub is_redelivery: bool,
    /// The binding's, when `ack` came.
    pub epoch: Epoch,
    pub pulled_at: Instant,
    /// When the server last heard of it.
    pub renewed_at: Instant,
    pub last_failure: Option<Box<Answer>>,
    /// Of its last attempt, if spans are exported.
    pub span: Option<Box<Span>>,
    /// While its dead letter is being written: the attempts that it had.
    pub dead_lettering: Option<u32>,
    /// Its copy is in the retry queue, and is due then.
    pub moved_until: Option<Time>,
    /// Its dead letter holds its key.
    pub holds_key: bool,
    pub has_parked_followers: bool,
    /// Its stream has dropped it.
    pub is_removed: bool,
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
            key: None,
            moved: None,
            safe_until: binding.safe_until(now, pulled.time),
            // A takeover is no attempt, so in order only the sidecar counts those, and writes them into a parked head.
            deliveries: if binding.keeps_order() { 1 } else { pulled.deliveries },
            was_lost: false,
            last_delivery: config.delivery_limit().is_some_and(|limit| pulled.deliveries >= limit),
            max_attempts: binding.max_attempts(),
            replay: false,
            wait_here: !config.backoff.is_empty(),
            bytes: pulled.message.size(),
            batch_bytes: 0,
        };
        let received = Received { origin: binding.origin_of(&pulled), message: pulled.message, key: None };
        let delivery = Self::new(now, received, info, Some(pulled.ack), binding);
        Self { number: pulled.consumer_sequence, is_redelivery: pulled.deliveries > 1, ..delivery }
    }

    /// A replay gets one attempt. A retry, or a message that was requeued at a shutdown, goes on with those that it had left.
    pub fn from_replay_queue(now: Instant, pulled: PulledMessage, head: Head, binding: &Binding) -> Self {
        let id = MessageId { source: Source::ReplayQueue, sequence: pulled.sequence, time: pulled.time.nanos() };
        let message =
            Message { subject: head.subject.clone(), headers: head.headers.clone(), body: pulled.message.body };
        let delivery = Self::from_entry(now, id, pulled.deliveries, head, message, binding);
        Self { ack: Some(pulled.ack), is_redelivery: pulled.deliveries > 1, ..delivery }
    }

    pub fn from_parked(now: Instant, Front { entry, message, has_more, .. }: Front, binding: &Binding) -> Self {
        let id = MessageId { source: Source::Parked, sequence: entry.number, time: entry.stored.nanos() };
        Self { has_parked_followers: has_more, ..Self::from_entry(now, id, 1, entry.head, message, binding) }
    }

    fn from_entry(
        now: Instant,
        id: MessageId,
        deliveries: u32,
        head: Head,
        message: Message,
        binding: &Binding,
    ) -> Self {
        let replay = head.record.kind != EntryKind::Requeued;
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
            key: None,
            moved,
            safe_until: None,
            deliveries: deliveries.saturating_add(if replay { 0 } else { head.record.attempts }),
            was_lost: false,
            last_delivery: false,
            max_attempts: if replay { Some(1) } else { binding.max_attempts() },
            replay,
            wait_here: false,
            bytes: head.size.min(u32::MAX as usize) + head.subject.len() + head.headers.as_bytes().len(),
            batch_bytes: 0,
        };
        let received = Received { origin: head.record.origin.clone(), message, key: head.record.key.clone() };
        Self { head: Some(Box::new(head)), ..Self::new(now, received, info, None, binding) }
    }

    /// One that was stored with a key keeps it, whatever the settings are now.
    fn new(now: Instant, mut received: Received, info: DeliveryInfo, ack: Option<Ack>, binding: &Binding) -> Self {
        let from = binding.key_from();
        received.key = received.key.or_else(|| from?.key_of(&received.message));
        Self {
            info: DeliveryInfo { key: from.and(received.key.as_ref()).map(Key::id), ..info },
            received: Arc::new(received),
            ack,
            number: 0,
            is_redelivery: false,
            epoch: binding.epoch(),
            pulled_at: now,
            renewed_at: now,
            last_failure: None,
            span: None,
            dead_lettering: None,
            moved_until: None,
            holds_key: false,
            has_parked_followers: false,
            is_removed: false,
            is_acked: false,
            replay_failure: None,
            head: None,
        }
    }

    /// With the message that its parts gave.
    pub fn assembled(self, head: Head, message: Message) -> Self {
        let received =
            Arc::new(Received { origin: head.record.origin.clone(), message, key: self.received.key.clone() });
        Self { received, head: Some(Box::new(head)), ..self }
    }

    /// The server sent it again while it was still here. From now on it is that delivery that gets the answer.
    pub fn redelivered(&mut self, now: Instant, again: &Self) {
        (self.ack, self.epoch, self.renewed_at) = (again.ack.clone(), again.epoch, now);
        (self.info.deliveries, self.info.last_delivery) = (again.info.deliveries, again.info.last_delivery);
        (self.number, self.is_redelivery) = (again.number, true);
    }

    /// Its place in its key's order, where order is kept. What comes from the replay queue has none.
    pub fn place(&self) -> Option<Place> {
        let key = self.info.key.filter(|_| self.info.id.source != Source::ReplayQueue)?;
        Some(Place { key, sequence: self.received.origin.sequence, id: self.info.id })
    }

    /// Whether it is among the unacknowledged messages that the consumer counted when it was last described.
    pub fn is_counted_in(&self, binding: &Binding) -> bool {
        let is_gone = self.is_acked
            || self.is_removed
            || binding.stream_config().has_expired(Time::from_nanos(self.info.id.time));
        self.info.id.source == Source::Consumer && !is_gone && self.number <= binding.info().delivered.consumer_seq
    }

    /// As it is stored, if it is.
    pub fn entry(&self) -> Option<Entry> {
        let (id, head) = (self.info.id, self.head.as_deref()?.clone());
        Some(Entry { number: id.sequence, stored: Time::from_nanos(id.time), read: self.pulled_at, head })
    }

    /// For a copy of it.
    pub fn record(&self, cause: Cause, attempts: u32) -> Record {
        Record { key: self.received.key.clone(), ..Record::new(self.received.origin.clone(), cause, attempts) }
    }

    /// Its latest failure, here or before it moved.
    pub fn last_cause(&self) -> Cause {
        match (&self.last_failure, &self.head) {
            (Some(answer), _) => Cause { reason: answer.reason(), status: answer.status, error: answer.error.clone() },
            (None, Some(head)) => head.record.last_cause(),
            (None, None) => Cause { reason: Reason::Undeliverable, status: None, error: NOT_SENT.into() },
        }
    }

    pub fn end_span_as_dead_letter(&mut self) {
        if let Some(span) = self.span.take() {
            span.end_as_dead_letter();
        }
    }

    pub fn has_failed(&self) -> bool {
        self.last_failure.is_some() || self.head.is_some()
    }

    /// As [`Self::last_cause`], if it has failed.
    pub fn failure(&self) -> Option<Cause> {
        self.has_failed().then(|| self.last_cause())
    }

    /// Its record in the replay queue, if it is a replay.
    pub fn replayed(&self) -> Option<&Record> {
        self.head.as_ref().filter(|_| self.info.replay).map(|head| &head.record)
    }

    pub fn is_reprocessed(&self) -> bool {
        self.head.as_ref().is_some_and(|head| head.record.reprocess)
    }

    /// How many times it has been replayed, this time included.
    pub fn replays(&self) -> u32 {
        self.head.as_ref().map_or(0, |head| head.record.replays.saturating_add(self.info.replay.into()))
    }
}
