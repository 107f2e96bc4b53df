//! Pulls from the consumer and from its replay queue, within the slots and the memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;

use super::binding::Binding;
use super::delivery::Delivery;
use super::events::{Event, Events};
use super::memory::{Memory, MemoryUse};
use super::periodic::Periodic;
use super::task_limit::TaskLimit;
use crate::app;
use crate::config::Config;
use crate::nats::info::{ConsumerConfig, ConsumerInfo, Retention};
use crate::nats::{Ack, BRIEFLY, PullEvent, PullFrame, PulledMessage, Puller, RawLink, Retrier, Stored, retry};
use crate::policy::{Source, Wanted};
use crate::store::ReplayQueue;
use crate::util::LogThrottle;

/// A queued message that cannot be replayed stays where it is, and is looked at again after this long.
const UNUSABLE_DELAY: Duration = Duration::from_secs(3600);
/// Asking for more at once is no faster, and only fills the memory with a burst.
const MAX_REQUESTED: usize = 2048;
/// About what a held message takes beyond its own bytes, which is most of what a small one takes.
const BOOKKEEPING: usize = 1024;
const REOPEN_EVERY: Duration = Duration::from_secs(1);

pub struct Intake {
    link: RawLink,
    events: Events,
    retrier: Retrier,
    limits: Limits,
    memory: MemoryUse,
    consumer: Puller,
    queue: Arc<ReplayQueue>,
    replays: Puller,
    /// The replay queue had more when it last delivered.
    replays_wait: bool,
    reopen_queue: Periodic,
    /// There is no room for another message.
    full: bool,
    refused: LogThrottle,
    /// Messages from the replay queue that the dispatcher has yet to get.
    looking_up: usize,
    look_ups: TaskLimit,
}

struct Limits {
    slots: usize,
    batch: usize,
    sends_json: bool,
}

/// What the rest of the sidecar could take, and what it holds.
pub struct Demand {
    pub wanted: Wanted,
    pub held_bytes: usize,
    /// These messages take up slots too, or a full DLQ would fill the memory.
    pub awaiting_io: usize,
    /// While the barrier is closed, the bytes behind it.
    pub at_barrier: Option<usize>,
}

impl Intake {
    /// `consumers` are the user's, and the replay queue's.
    pub fn new(
        now: Instant,
        (link, memory): (&RawLink, &Memory),
        config: &Config,
        events: &Events,
        retrier: &Retrier,
        queue: &ReplayQueue,
        consumers: [&ConsumerInfo; 2],
    ) -> Self {
        let puller = |info: &ConsumerInfo, source| {
            let events = events.clone();
            let sink = move |frame| events.send(Event::Pulled(source, frame));
            Puller::new(&queue.store.js, link, info, sink)
        };
        let batch = config.app.batch;
        Self {
            link: link.clone(),
            events: events.clone(),
            retrier: retrier.clone(),
            limits: Limits {
                slots: 2 * config.sidecar.concurrency as usize * batch,
                batch,
                sends_json: config.app.sends_json(),
            },
            memory: MemoryUse::new(memory),
            consumer: puller(consumers[0], Source::Consumer),
            queue: Arc::new(queue.clone()),
            replays: puller(consumers[1], Source::ReplayQueue),
            replays_wait: false,
            reopen_queue: Periodic::after_a_period(now),
            full: false,
            refused: LogThrottle::default(),
            looking_up: 0,
            look_ups: TaskLimit::new(),
        }
    }

    pub fn is_pulling(&self) -> bool {
        self.consumer.open_pulls() + self.replays.open_pulls() > 0
    }

    pub fn open_consumer_pulls(&self) -> usize {
        self.consumer.open_pulls()
    }

    pub fn is_full(&self) -> bool {
        self.full
    }

    pub fn round_trip(&self) -> Duration {
        self.consumer.round_trip()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.consumer.deadline().into_iter().chain(self.replays.deadline()).min()
    }

    pub fn follow_limits(&mut self, consumer: &ConsumerConfig) {
        self.consumer.limits = consumer.into();
    }

    /// A pull that the server never ended may mean that its consumer is gone.
    pub fn expire_pulls(&mut self, now: Instant, binding: &mut Binding) {
        if self.consumer.expire(now) {
            binding.describe_soon();
        }
        if self.replays.expire(now) {
            self.reopen_queue(now);
        }
    }

    /// The consumer and the replay queue are each offered the free slots, so that neither starves the other.
    pub fn pull(&mut self, now: Instant, demand: Demand, binding: &Binding) {
        let Limits { slots, batch, sends_json } = self.limits;
        let slots = slots.saturating_sub(demand.awaiting_io);
        let has_backlog = self.consumer.has_backlog() || self.replays.has_backlog();
        let (free, holds_nothing) = (self.memory.free(demand.held_bytes, has_backlog), demand.held_bytes == 0);
        let messages_and_bytes = |free: usize| {
            // The server limits a pull by the messages' own bytes, so their number must limit the bookkeeping.
            let max = slots.min(MAX_REQUESTED.max(2 * batch)).min((free / (4 * BOOKKEEPING)).max(1));
            // A message in a batch or a line is held twice: as it came, and as JSON, a little larger.
            (max, if sends_json { free / 7 * 3 } else { free })
        };

        let mut fits = true;
        if binding.is_bound() {
            let (max, free) =
                messages_and_bytes(demand.at_barrier.map_or(free, |waiting| self.memory.free_at_barrier(waiting)));
            let more = demand.wanted.consumer.min(max).saturating_sub(self.consumer.requested());
            fits = self.consumer.pull(now, more, free.saturating_sub(self.reserved()), holds_nothing);
        }
        let (max, free) = messages_and_bytes(free);
        let wanted = demand.wanted.replay_queue.saturating_sub(self.looking_up).min(max);
        // An idle queue is asked for one message, outside the budget, which a waiting pull would otherwise tie up.
        let (wanted, reserved) =
            if self.replays_wait { (wanted, self.consumer.reserved().min(free / 2)) } else { (wanted.min(1), 0) };
        let room = free.saturating_sub(reserved + self.replays.reserved());
        self.replays.pull(now, wanted.saturating_sub(self.replays.requested()), room, holds_nothing);
        self.memory.set(demand.held_bytes + if sends_json { self.reserved() / 3 * 7 } else { self.reserved() });
        self.full = slots == 0 || (!fits && self.consumer.open_pulls() == 0);
    }

    /// What the open pulls take of the budget.
    fn reserved(&self) -> usize {
        self.consumer.reserved() + if self.replays_wait { self.replays.reserved() } else { 0 }
    }

    /// Takes whatever answered a pull, and returns it if it is a message.
    pub fn accept(
        &mut self,
        now: Instant,
        source: Source,
        frame: PullFrame,
        binding: &mut Binding,
    ) -> Option<Delivery> {
        match source {
            Source::Consumer => match self.consumer.accept(now, frame) {
                PullEvent::Message(pulled) => {
                    binding.count_delivery(&pulled);
                    return Some(Delivery::from_consumer(now, pulled, binding));
                }
                PullEvent::Refused(status) => self.pull_refused(&status, binding),
                PullEvent::Nothing => {}
            },
            _ => match self.replays.accept(now, frame) {
                PullEvent::Message(pulled) => return self.read_replay(now, pulled, binding),
                PullEvent::Refused(_) => self.reopen_queue(now),
                PullEvent::Nothing => {}
            },
        }
        None
    }

    fn pull_refused(&self, status: &str, binding: &mut Binding) {
        if status.contains("Consumer Deleted") {
            return binding.may_have_been_replaced();
        }
        if status.contains("Exceeded") && self.refused.is_due() {
            warn!("the server refused a pull: {status}; trying again within the consumer's limits");
        }
        binding.describe_soon();
    }

    fn read_replay(&mut self, now: Instant, pulled: PulledMessage, binding: &Binding) -> Option<Delivery> {
        self.replays_wait = pulled.pending > 0;
        let stored = Stored { sequence: pulled.sequence, time: pulled.time, message: pulled.message.clone() };
        match self.queue.store.read(&stored) {
            Some(Ok(entry)) => Some(Delivery::from_replay_queue(now, pulled, entry.head, binding)),
            unreadable => {
                let why = unreadable.and_then(Result::err).map(|why| why.to_string()).unwrap_or_default();
                self.leave_alone(pulled.sequence, &pulled.ack, &why);
                None
            }
        }
    }

    /// The task that a message from the replay queue needs first, if any. It reads the parts of a large one,
    /// and finds out whether the original of a retry is still in its stream.
    pub fn look_up(&mut self, delivery: &Delivery, binding: &Binding) -> Option<impl Future<Output = Event> + use<>> {
        let head = delivery.head.as_deref().filter(|head| head.parts.is_some() || head.record.wait.is_some())?.clone();
        let (id, queue, retrier) = (delivery.info.id, self.queue.clone(), self.retrier.clone());
        let stream = binding.stream_config();
        let has_expired = head.record.origin.published.is_some_and(|published| stream.has_expired(published));
        let retention = stream.retention;
        self.looking_up += 1;
        Some(self.look_ups.run(move || async move {
            let (store, origin) = (&queue.store, &head.record.origin);
            let removed = match origin.published.filter(|_| head.record.wait.is_some()) {
                Some(published) if retention == Retention::Limits => {
                    let holds = retry(BRIEFLY, || store.js.still_holds(&origin.stream, origin.sequence, published));
                    matches!(holds.await, Ok(false))
                }
                // The ack after the move has removed it, so only its age can tell.
                Some(_) => has_expired,
                None => false,
            };
            let assemble = || async {
                let mut head = head.clone();
                store.assemble(&mut head, bytes::Bytes::new()).await.map(|message| Box::new((head, message)))
            };
            let whole = match head.parts {
                Some(_) => Some(Box::pin(retrier.until_done("read a queued message's parts", assemble)).await),
                None => None,
            };
            Event::LookedUp { id, whole, removed }
        }))
    }

    pub fn looked_up(&mut self) {
        self.looking_up -= 1;
    }

    /// Makes a delivery ready for the dispatcher. A message that is missing must not reach the app as an empty one.
    pub fn prepare(&self, delivery: Delivery) -> Option<Delivery> {
        if let Some(why) = delivery.head.as_ref().and_then(|head| head.record.missing.as_ref()) {
            delivery.ack.iter().for_each(|ack| self.leave_alone(delivery.info.id.sequence, ack, why));
            return None;
        }
        Some(self.sized(delivery))
    }

    /// Adds its bookkeeping, and what it takes as JSON, to what it costs.
    pub fn sized(&self, mut delivery: Delivery) -> Delivery {
        delivery.info.bytes += BOOKKEEPING;
        if self.limits.sends_json {
            delivery.info.batch_bytes = app::encoded_size(&delivery.received.message);
            delivery.info.bytes += delivery.info.batch_bytes;
        }
        delivery
    }

    fn leave_alone(&self, sequence: u64, ack: &Ack, why: &str) {
        warn!("message {sequence} of {} is left alone: {why}", self.queue.store.stream);
        ack.nak(&self.link, UNUSABLE_DELAY);
    }

    fn reopen_queue(&mut self, now: Instant) {
        if self.reopen_queue.start(now, REOPEN_EVERY) {
            let (queue, retrier) = (self.queue.clone(), self.retrier.clone());
            self.events.spawn(async move {
                retrier.until_done("open the replay queue", || queue.ensure()).await;
                Event::ReplayQueueOpened
            });
        }
    }

    pub fn queue_opened(&mut self, now: Instant) {
        self.reopen_queue.finish(now);
    }
}
