//! Pulling, and taking delivered messages in hand.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;

use super::{Event, Sidecar, Work, bind};
use crate::app;
use crate::message::{Message, Origin};
use crate::nats::{PullEvent, PullFrame, PulledMessage, Stored};
use crate::policy::{Arrival, Key};
use crate::store::replay_queue;
use crate::store::{EntryKind, Head};

/// A message in the lane that cannot be replayed stays there, and is looked at again after this long.
const SET_ASIDE: Duration = Duration::from_secs(3600);

/// Asking for more at once is no faster, and only fills the memory with a burst.
const MAX_REQUESTED: usize = 2048;

impl Sidecar {
    pub(super) fn is_pulling(&self) -> bool {
        self.live.open_pulls() + self.replays.open_pulls() > 0
    }

    pub(super) fn expire_pulls(&mut self, now: Instant) {
        if self.live.expire(now) {
            self.monitor.describe_soon();
        }
        if self.replays.expire(now) {
            self.check_lane(now);
        }
    }

    /// The consumer and the lane are each offered the free slots, so that neither starves the other.
    pub(super) fn pull(&mut self, now: Instant) {
        if self.stopping.is_some() {
            return;
        }
        // Messages that wait for the DLQ take up slots too, or a full DLQ would fill the memory.
        let slots = self.slots().saturating_sub(self.settling.len());
        let wanted =
            self.dispatcher.wanted(now, self.live.round_trip()).min(slots).min(MAX_REQUESTED.max(2 * self.batch));
        let held = self.dispatcher.bytes() + self.settling_bytes;
        let free = self.room(held);

        let mut fits = true;
        if self.monitor.is_bound() {
            let room =
                free.saturating_sub(self.live.reserved() + if self.lane_is_busy { self.replays.reserved() } else { 0 });
            fits = self.live.pull(now, wanted.saturating_sub(self.live.requested()), room, held == 0);
        }
        // An idle lane is asked for one message, outside the budget, which a waiting pull would otherwise tie up.
        let (wanted, reserved) =
            if self.lane_is_busy { (wanted, self.live.reserved().min(free / 2)) } else { (wanted.min(1), 0) };
        let room = free.saturating_sub(reserved + self.replays.reserved());
        self.replays.pull(now, wanted.saturating_sub(self.replays.requested()), room, held == 0);
        self.monitor.starved = slots == 0 || (!fits && self.live.open_pulls() == 0);
    }

    fn slots(&self) -> usize {
        2 * self.settings.concurrency as usize * self.batch
    }

    /// How many more bytes may be pulled. A message in a batch is held twice: as it came, and as JSON, a little larger.
    fn room(&self, held: usize) -> usize {
        let free = self.settings.memory.saturating_sub(held);
        if self.batch > 1 { free / 7 * 3 } else { free }
    }

    pub(super) fn pulled(&mut self, now: Instant, lane: bool, pulled: PullFrame) {
        let puller = if lane { &mut self.replays } else { &mut self.live };
        match (puller.accept(now, pulled), lane) {
            (PullEvent::Message(delivery), false) => self.take_live(now, delivery),
            (PullEvent::Message(delivery), true) => self.take_replay(now, delivery),
            (PullEvent::Refused(status), false) => self.pull_refused(&status),
            (PullEvent::Refused(_), true) => self.check_lane(now),
            (PullEvent::Nothing, _) => {}
        }
    }

    fn take_live(&mut self, now: Instant, delivery: PulledMessage) {
        if !self.monitor.follows_on(&delivery) {
            self.doubt_binding();
        }
        let config = &self.consumer.config;
        let arrival = Arrival {
            key: Key { lane: false, sequence: delivery.sequence, time: delivery.time.nanos() },
            deliveries: delivery.deliveries,
            last_delivery: config.delivery_limit().is_some_and(|limit| delivery.deliveries >= limit),
            max_attempts: bind::max_attempts(&self.settings, config),
            replay: false,
            wait_here: !config.backoff.is_empty(),
            bytes: delivery.message.size(),
            batch_bytes: 0,
        };
        if arrival.last_delivery {
            self.final_deliveries.hold(delivery.sequence);
        }
        let origin = Origin {
            stream: self.stream.clone(),
            consumer: self.name.clone(),
            sequence: delivery.sequence,
            published: Some(delivery.time),
        };
        let work = self.work(now, (origin, delivery.message), arrival, delivery.ack);
        self.admit(now, work);
    }

    fn take_replay(&mut self, now: Instant, delivery: PulledMessage) {
        self.lane_is_busy = delivery.pending > 0;
        let PulledMessage { message, ack, deliveries, sequence, time, .. } = delivery;
        let stored = Stored { sequence, time, message };
        let head = match self.lane.store.read(&stored) {
            Some(Ok(entry)) => entry.head,
            unreadable => {
                let why = unreadable.and_then(Result::err).map(|why| why.to_string()).unwrap_or_default();
                warn!("message {sequence} of {} is left alone: {why}", self.lane.store.stream);
                return ack.nak(&self.js.client, SET_ASIDE);
            }
        };
        let replay = head.record.kind != EntryKind::Requeued;
        let arrival = Arrival {
            key: Key { lane: true, sequence, time: time.nanos() },
            deliveries: if replay { deliveries } else { deliveries.saturating_add(head.record.attempts) },
            last_delivery: false,
            max_attempts: if replay { Some(1) } else { bind::max_attempts(&self.settings, &self.consumer.config) },
            replay,
            wait_here: false,
            bytes: head.size.min(u32::MAX as usize) + head.subject.len() + head.headers.as_bytes().len(),
            batch_bytes: 0,
        };
        let message =
            Message { subject: head.subject.clone(), headers: head.headers.clone(), body: stored.message.body };
        let mut work = self.work(now, (head.record.origin.clone(), message), arrival, ack);
        let in_hand = self.settling.contains_key(&arrival.key) || self.dispatcher.get(arrival.key).is_some();
        if head.parts.is_none() || in_hand {
            work.head = Some(Box::new(head));
            return self.admit_replay(now, work);
        }
        let (replays, writer) = (self.lane.store.clone(), self.writer.clone());
        self.hold_for(work, async move {
            let assemble = || async {
                let mut head = head.clone();
                replays.assemble(&mut head, bytes::Bytes::new()).await.map(|message| (head, message))
            };
            Event::Assembled(
                arrival.key,
                Box::new(crate::nats::Retrier::default().until_done("read a replay's parts", assemble).await),
            )
        });
    }

    pub(super) fn assembled(&mut self, now: Instant, key: Key, (head, message): (Head, Message)) {
        if let Some(mut work) = self.unsettle(key) {
            work.letter = Arc::new((head.record.origin.clone(), message));
            work.head = Some(Box::new(head));
            self.admit_replay(now, work);
        }
    }

    /// A message that is missing must not reach the app as an empty one.
    fn admit_replay(&mut self, now: Instant, work: Work) {
        match work.head.as_ref().and_then(|head| head.record.missing.as_ref()) {
            Some(why) => {
                warn!("message {} of {} is left alone: {why}", work.arrival.key.sequence, self.lane.store.stream);
                work.ack.nak(&self.js.client, SET_ASIDE);
            }
            None => self.admit(now, work),
        }
    }

    fn work(&self, now: Instant, letter: (Origin, Message), arrival: Arrival, ack: crate::nats::Ack) -> Work {
        Work {
            letter: Arc::new(letter),
            arrival,
            ack,
            epoch: self.epoch,
            received: now,
            renewed: now,
            failure: None,
            dying: None,
            failed_again: None,
            head: None,
        }
    }

    fn admit(&mut self, now: Instant, mut work: Work) {
        if self.batch > 1 {
            work.arrival.batch_bytes = app::encoded_size(&work.letter.1);
            work.arrival.bytes += work.arrival.batch_bytes;
        }
        let key = work.arrival.key;
        let settling = self.settling.get_mut(&key);
        let is_settling = settling.is_some();
        // Delivered again while still in hand: from now on it is this delivery that gets the answer.
        if let Some(earlier) = settling.or(self.dispatcher.get_mut(key)) {
            (earlier.ack, earlier.epoch, earlier.renewed) = (work.ack.clone(), work.epoch, now);
            earlier.arrival.last_delivery = work.arrival.last_delivery;
        }
        if !is_settling {
            self.dispatcher.arrived(now, work.arrival, work);
        }
    }

    /// One timer keeps everything in hand from being redelivered.
    pub(super) fn renew(&mut self, now: Instant) {
        if self.next_renewal.is_some_and(|due| now < due) {
            return;
        }
        let period = self.consumer.config.shortest_ack_wait().min(replay_queue::ACK_WAIT) / 5;
        let lane_age = replay_queue::ACK_WAIT / 5;
        let live_age = self.consumer.config.shortest_ack_wait() / 5;
        for work in self.dispatcher.messages_mut().chain(self.settling.values_mut()) {
            if now - work.renewed >= if work.arrival.key.lane { lane_age } else { live_age } {
                work.ack.progress(&self.js.client);
                work.renewed = now;
            }
        }
        self.next_renewal = (self.dispatcher.held() + self.settling.len() > 0).then_some(now + period);
    }
}
