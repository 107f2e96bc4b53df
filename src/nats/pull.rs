//! Pull requests, with an exact count of what may still arrive.
//!
//! A delivered message does not say which pull it answers, so each open pull
//! has a subscription of its own, from a small pool.
//!
//! A pull is never cancelled: the server may count a delivery that is under
//! way when the subscription goes, and that could be a message's last. Pulls
//! expire after a second instead, so stopping means not asking again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::info::{ConsumerConfig, limit};
use super::wire::{Client, Frame, Subscription};
use super::{JetStream, PulledMessage};
use crate::message::Headers;

const EXPIRES: Duration = Duration::from_secs(1);
/// A pull on a consumer that is missing or has no leader may get no answer at all.
const OVERDUE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(250);
const MAX_OPEN: usize = 32;
/// What the server charges a message against `max_bytes`, beyond its payload: subject and ack subject.
const ENVELOPE: usize = 8 * 1024;

/// What a consumer allows in one request.
#[derive(Clone, Debug)]
pub struct PullLimits {
    open: usize,
    batch: usize,
    bytes: usize,
    expires: Duration,
}

impl From<&ConsumerConfig> for PullLimits {
    fn from(config: &ConsumerConfig) -> Self {
        let size = |value| limit(value).and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
        let expires = if config.max_expires.is_zero() { EXPIRES } else { config.max_expires.min(EXPIRES) };
        Self {
            open: size(config.max_waiting).min(MAX_OPEN),
            batch: size(config.max_batch),
            bytes: size(config.max_bytes),
            expires,
        }
    }
}

/// Something that arrived for a puller. Its owner queues it, and passes it to [`Puller::accept`].
pub struct PullFrame {
    slot: usize,
    frame: Frame,
}

pub enum PullEvent {
    Message(PulledMessage),
    /// A pull ended, or news of one that had.
    Nothing,
    /// The server refused a pull, in these words. The consumer may be gone or changed.
    Refused(String),
}

struct Slot {
    inbox: String,
    _subscription: Subscription,
    /// Tells this pull's statuses from late ones of the slot's earlier pulls.
    turn: u64,
    messages: usize,
    bytes: usize,
    received: bool,
    /// When it was sent, if the consumer then had a backlog, so that the answer should come at once.
    timed: Option<Instant>,
    overdue: Instant,
}

pub struct Puller {
    client: Client,
    subject: String,
    pub limits: PullLimits,
    sink: Arc<dyn Fn(PullFrame) + Send + Sync>,
    slots: Vec<Slot>,
    resume: Option<Instant>,
    /// The next message did not fit a pull, so it needs at least this much.
    needs: usize,
    backlog: u64,
    round_trip: Option<Duration>,
}

impl Puller {
    pub fn new(
        js: &JetStream,
        stream: &str,
        consumer: &str,
        limits: PullLimits,
        sink: impl Fn(PullFrame) + Send + Sync + 'static,
    ) -> Self {
        Self {
            client: js.client.clone(),
            subject: js.api_subject(&format!("CONSUMER.MSG.NEXT.{stream}.{consumer}")),
            limits,
            sink: Arc::new(sink),
            slots: Vec::new(),
            resume: None,
            needs: 0,
            backlog: 0,
            round_trip: None,
        }
    }

    fn open(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(|slot| slot.messages > 0)
    }

    pub fn open_pulls(&self) -> usize {
        self.open().count()
    }

    /// How long a pull takes to bring its first message.
    pub fn round_trip(&self) -> Duration {
        self.round_trip.unwrap_or_default()
    }

    /// How many messages may still arrive.
    pub fn requested(&self) -> usize {
        self.open().map(|slot| slot.messages).sum()
    }

    /// How many bytes may still arrive.
    pub fn reserved(&self) -> usize {
        self.open().map(|slot| slot.bytes).sum()
    }

    /// When [`Self::expire`] or [`Self::pull`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.open().map(|slot| slot.overdue).chain(self.resume).min()
    }

    /// Asks for up to `messages`, within `room` bytes, and tells whether the room sufficed.
    /// When the caller `holds_nothing`, a message larger than all its room is let through alone.
    pub fn pull(&mut self, now: Instant, messages: usize, room: usize, holds_nothing: bool) -> bool {
        if messages == 0 || self.open_pulls() >= self.limits.open || self.resume.is_some_and(|resume| now < resume) {
            return true;
        }
        let largest = self.client.max_payload() + ENVELOPE;
        let messages = messages.min(self.limits.batch);
        // Half of the room is left for the next pull, but a pull that the next message may not
        // fit is avoided where possible: 2.9 counts a redelivery that did not fit.
        let worst_case = messages.saturating_mul(largest);
        let bytes = worst_case.min((room / 2).max(largest)).max(self.needs).min(room).min(self.limits.bytes);
        let idle = holds_nothing && self.open().next().is_none();
        let (messages, max_bytes) = match bytes {
            _ if bytes == worst_case && self.needs <= bytes => (messages, 0),
            _ if bytes >= self.needs.max(ENVELOPE.min(self.limits.bytes)) => (messages, bytes),
            _ if idle || (self.needs > self.limits.bytes && room >= largest) => (1, 0),
            _ => return false,
        };
        self.send(now, messages, max_bytes, bytes);
        true
    }

    fn send(&mut self, now: Instant, messages: usize, max_bytes: usize, bytes: usize) {
        let expires = self.limits.expires;
        let index = self.free_slot(now);
        let slot = &mut self.slots[index];
        slot.turn += 1;
        let request = format!(r#"{{"batch":{messages},"max_bytes":{max_bytes},"expires":{}}}"#, expires.as_nanos());
        let reply = format!("{}.{}", slot.inbox, slot.turn);
        match self.client.publish(self.subject.as_bytes(), reply.as_bytes(), &Headers::default(), request.as_bytes()) {
            Ok(()) => {
                (slot.messages, slot.bytes, slot.received) = (messages, bytes, false);
                slot.overdue = now + expires + OVERDUE;
                slot.timed = (self.backlog > 0).then_some(now);
            }
            Err(_) => self.resume = Some(now + PAUSE_AFTER_REFUSAL),
        }
    }

    fn free_slot(&mut self, now: Instant) -> usize {
        if let Some(index) = self.slots.iter().position(|slot| slot.messages == 0) {
            return index;
        }
        let (slot, inbox, sink) = (self.slots.len(), self.client.new_inbox(), self.sink.clone());
        let _subscription = self.client.subscribe(&format!("{inbox}.*"), move |frame| sink(PullFrame { slot, frame }));
        self.slots.push(Slot {
            inbox,
            _subscription,
            turn: 0,
            messages: 0,
            bytes: 0,
            received: false,
            timed: None,
            overdue: now,
        });
        slot
    }

    pub fn accept(&mut self, now: Instant, PullFrame { slot, frame }: PullFrame) -> PullEvent {
        let Some(slot) = self.slots.get_mut(slot) else { return PullEvent::Nothing };
        let status = match PulledMessage::from_frame(frame) {
            Ok(delivery) => {
                slot.messages = slot.messages.saturating_sub(1);
                slot.bytes = slot.bytes.saturating_sub(delivery.message.size());
                slot.received = true;
                slot.overdue = slot.overdue.max(now + OVERDUE);
                (self.needs, self.backlog) = (0, delivery.pending);
                if let Some(took) = slot.timed.take().map(|sent| now - sent) {
                    // A long time counts for little, because a pull may also have waited for other reasons.
                    let known = self.round_trip.unwrap_or(took).min(8 * took);
                    self.round_trip = Some((15 * known + took.min(4 * known)) / 16);
                }
                return PullEvent::Message(delivery);
            }
            Err(status) => status,
        };
        let Some((code, text)) = status.headers.status() else { return PullEvent::Nothing };
        let current = status.subject.ends_with(format!(".{}", slot.turn).as_bytes()) && slot.messages > 0;
        if !current || code == 100 {
            return PullEvent::Nothing;
        }
        slot.messages = 0;
        match (code, text) {
            (409, "Message Size Exceeds MaxBytes") if !slot.received => self.needs = slot.bytes.max(1) * 2,
            (404 | 408, _) | (409, "Message Size Exceeds MaxBytes" | "Batch Completed") => {}
            _ => {
                self.resume = Some(now + PAUSE_AFTER_REFUSAL);
                return PullEvent::Refused(format!("{code} {text}").trim_end().to_owned());
            }
        }
        PullEvent::Nothing
    }

    /// Gives up on pulls that the server never ended, and tells whether there were any.
    pub fn expire(&mut self, now: Instant) -> bool {
        self.resume = self.resume.filter(|resume| now < *resume);
        let overdue = self.slots.iter_mut().filter(|slot| slot.messages > 0 && slot.overdue <= now);
        overdue.map(|slot| slot.messages = 0).count() > 0
    }
}
