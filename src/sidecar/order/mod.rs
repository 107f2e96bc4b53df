//! Order by key, in front of the dispatcher, which is given one message of a key at a time.
//!
//! The sidecar with the lease is the only one that pulls. Its deliveries pass the [`Barrier`], and wait in the
//! [`Sequencer`] for their turn.

mod holds;
mod lease;
mod parked;
mod rivals;

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tracing::{error, info, warn};

use super::awaiting_io::AwaitingIo;
use super::binding::Binding;
use super::delivery::Delivery;
use super::events::{Event, Events, OrderEvent};
use super::key_report::KeyReport;
use super::mover::Mover;
use super::periodic::Periodic;
use crate::config::{self, Config};
use crate::message::{KeyId, Time};
use crate::nats::info::limit;
use crate::nats::{Retrier, UNTIL_ANSWERED, retry};
use crate::policy::{
    Barrier, Dispatcher, First, MessageId, Opening, Place, RetryQueueState, Sequencer, Source, State, Step, Wanted,
};
use crate::store::{DlqWriter, Front, Hold, Lease, OrderStream, ParkedKeys, ReplayStream};
use crate::util::text;
use holds::{Checker, Holds};
use lease::{LeaseKeeper, Standing};
use parked::ParkedTasks;
use rivals::Rivals;

const DESCRIBE_AT_BARRIER: Duration = Duration::from_millis(100);
/// A write of an earlier sidecar may land late.
const LIST_EVERY: Duration = Duration::from_secs(60);
/// Stuck keys are parked once so many messages wait, or half of the window or the memory is taken.
const CROWDED: usize = 2000;
const MAX_WAITING: usize = 10_000;
/// More copies than this would only wait for each other, in memory.
const MAX_PARKING: usize = 1000;
/// An active sidecar whose app has been in trouble for this long leaves the work to a healthy standby.
const STEP_DOWN_AFTER: Duration = Duration::from_secs(10);
/// It lets that one take the lease first. And unless its app is down, it does not do so again soon: the trouble may be
/// the same everywhere, and each takeover begins the outage grace anew.
const HEAD_START: Duration = Duration::from_secs(3);
const STEP_DOWN_AGAIN_AFTER: Duration = Duration::from_secs(1800);

pub struct Order {
    pub lease: LeaseKeeper,
    is_strict: bool,
    memory: usize,
    stepped_down: Option<Instant>,
    troubled_since: Option<Instant>,
    /// From when it has the lease.
    barrier: Option<Barrier<Box<Delivery>>>,
    has_told_of_barrier: bool,
    pub sequencer: Sequencer<Box<Delivery>>,
    bytes: usize,
    list: Periodic,
    /// What an earlier sidecar left. Nothing is sent before it is known, and the barrier has opened.
    recovery: Recovery,
    parking: FxHashMap<MessageId, Place>,
    tasks: ParkedTasks,
    holds: Holds,
    rivals: Rivals,
}

enum Recovery {
    Listing,
    Listed(Vec<KeyId>),
    Done,
}

/// The streams and tasks that it shares with the rest of the sidecar.
pub struct Parts<'a> {
    pub writer: &'a DlqWriter,
    pub replays: &'a ReplayStream,
    pub retrier: &'a Retrier,
    pub events: &'a Events,
    pub memory: usize,
}

impl Order {
    /// `stepped_down` is when this process last gave the lease up.
    pub async fn start(config: &Config, parts: Parts<'_>, stepped_down: Option<Instant>) -> anyhow::Result<Self> {
        let (Parts { writer, replays, retrier, events, memory }, Config { scope, streams, sidecar, .. }) =
            (parts, config);
        let (js, is_strict) = (&replays.js, sidecar.order == config::Order::Strict);
        let markers = OrderStream::new(js, streams, scope);
        retry(UNTIL_ANSWERED, || markers.ensure()).await?;
        retry(UNTIL_ANSWERED, || markers.lease()).await?;
        let dlq = retry(UNTIL_ANSWERED, || js.stream(&writer.dlq.stream)).await?;
        if let Some(age) = dlq.map(|dlq| dlq.config.max_age).filter(|age| is_strict && !age.is_zero()) {
            warn!("the DLQ drops an entry after {}, and its key then goes on without it", text::duration(age));
        }
        let own = Lease {
            holder: crate::util::unique_token(),
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            key_from: sidecar.key_from.as_ref().map(ToString::to_string).unwrap_or_default(),
            order: sidecar.order.name().into(),
        };
        let (now, dlq, replays) = (Instant::now(), writer.dlq.clone(), replays.clone());
        let parked = ParkedKeys::beside(&dlq, scope);
        let checker = Checker { markers: markers.clone(), dlq, replays, scope: scope.clone(), events: events.clone() };
        Ok(Self {
            lease: LeaseKeeper::start(markers, own),
            tasks: ParkedTasks::new(parked, writer.clone(), retrier.clone(), events),
            is_strict,
            memory,
            stepped_down,
            troubled_since: None,
            barrier: None,
            has_told_of_barrier: false,
            sequencer: Sequencer::new(now),
            bytes: 0,
            list: Periodic::at_once(now),
            recovery: Recovery::Listing,
            parking: FxHashMap::default(),
            holds: Holds::new(now, checker),
            rivals: Rivals::default(),
        })
    }

    /// Under strict order, where a dead letter is marked as holding its key.
    pub fn markers(&self) -> Option<OrderStream> {
        self.is_strict.then(|| self.holds.checker().markers.clone())
    }

    pub fn is_active(&self) -> bool {
        self.barrier.is_some()
    }

    /// It has had the lease, and cannot be sure that it still has.
    pub fn has_lapsed(&self, now: Instant) -> bool {
        match self.lease.standing() {
            Standing::Standby(_) => false,
            Standing::Active { until } => now >= until,
            Standing::Lost => true,
        }
    }

    pub fn should_step_down(&mut self, now: Instant, dispatcher: &Dispatcher<Delivery>) -> bool {
        let state = dispatcher.state();
        self.troubled_since = (self.is_active() && state != State::Healthy).then(|| self.troubled_since.unwrap_or(now));
        self.troubled_since.is_some_and(|since| now >= since + STEP_DOWN_AFTER)
            && dispatcher.has_healthy_peer()
            && (state == State::Down || self.stepped_down.is_none_or(|at| now >= at + STEP_DOWN_AGAIN_AFTER))
    }

    /// Why the order may not hold.
    pub fn warning(&self) -> Option<String> {
        match self.lease.standing() {
            Standing::Standby(warning) => warning,
            _ => self.rivals.warning(),
        }
    }

    /// The messages that wait here, and their size.
    pub fn len(&self) -> usize {
        self.sequencer.len() + self.barrier.as_ref().map_or(0, Barrier::len)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get_mut(&mut self, delivery: &Delivery) -> Option<&mut Delivery> {
        let behind_barrier = self.barrier.as_mut()?.get_mut(delivery.info.id);
        behind_barrier.or_else(|| self.sequencer.get_mut(delivery.place()?)).map(Box::as_mut)
    }

    pub fn messages_mut(&mut self) -> impl Iterator<Item = &mut Delivery> {
        self.barrier.iter_mut().flat_map(Barrier::messages_mut).chain(self.sequencer.messages_mut()).map(Box::as_mut)
    }

    pub fn describe_every(&self) -> Option<Duration> {
        self.is_at_barrier().then_some(DESCRIBE_AT_BARRIER).or(self.rivals.describe_every())
    }

    pub fn is_at_barrier(&self) -> bool {
        self.barrier.as_ref().is_some_and(Barrier::is_closed)
    }

    /// What waits behind a closed barrier, where nothing has become JSON yet.
    pub fn bytes_at_barrier(&self) -> Option<usize> {
        let barrier = self.barrier.as_ref().filter(|barrier| barrier.is_closed())?;
        Some(barrier.messages().map(|held| held.info.bytes - held.info.batch_bytes).sum())
    }

    /// What to pull, given what the dispatcher has work for.
    pub fn wanted(&self, now: Instant, wanted: Wanted) -> Wanted {
        match self.barrier.as_ref().map(|barrier| barrier.wanted(now)) {
            None => Wanted::default(),
            Some(Some(consumer)) => Wanted { consumer, ..wanted },
            Some(None) => {
                let room = MAX_WAITING.saturating_sub(self.len()).min(MAX_PARKING.saturating_sub(self.parking.len()));
                Wanted { consumer: wanted.consumer.min(room), ..wanted }
            }
        }
    }

    /// Is shown every delivery of the consumer, as it comes.
    pub fn count(&mut self, now: Instant, delivery: &Delivery, binding: &Binding) {
        let ack_wait = binding.info().config.shortest_ack_wait();
        if let Some(barrier) = &mut self.barrier {
            barrier.count(now, delivery.number, !delivery.is_redelivery, ack_wait);
        }
    }

    /// Takes a message that is not here yet. Gives it back if it may go on to [`Self::admit`].
    pub fn pass(&mut self, delivery: Delivery) -> Option<Delivery> {
        let Some(barrier) = self.barrier.as_mut().filter(|barrier| barrier.is_closed()) else { return Some(delivery) };
        self.bytes += delivery.info.bytes;
        barrier.pass(delivery.info.id, Box::new(delivery)).map(|delivery| *delivery)
    }

    pub fn admit(&mut self, now: Instant, delivery: Delivery, dispatcher: &mut Dispatcher<Delivery>) {
        let Some(place) = delivery.place() else { return dispatcher.arrived(now, delivery.info, delivery) };
        self.bytes += delivery.info.bytes;
        self.sequencer.arrived(now, place, Box::new(delivery));
        self.sequencer.leader(place.key).into_iter().for_each(|id| dispatcher.note_followers(id));
    }

    /// `elsewhere` is how many of the deliveries that the consumer has counted the rest of the sidecar holds.
    /// Returns the messages that may now go on to [`Self::admit`].
    pub fn described(
        &mut self,
        now: Instant,
        asked: Instant,
        elsewhere: usize,
        has_peers: bool,
        binding: &Binding,
    ) -> Vec<Delivery> {
        if self.is_active() {
            self.rivals.described(now, has_peers);
        }
        if !self.is_at_barrier() || matches!(self.recovery, Recovery::Listing) {
            return Vec::new();
        }
        let (info, here) = (binding.info(), self.messages_mut().filter(|held| held.is_counted_in(binding)).count());
        let (missing, ack_wait) =
            ((info.num_ack_pending as usize).saturating_sub(here + elsewhere), info.config.shortest_ack_wait());
        // Nothing can come from a paused consumer, so that time does not count.
        let Some(barrier) = self.barrier.as_mut().filter(|_| missing == 0 || !info.paused) else { return Vec::new() };
        let Some(Opening { messages, missing }) =
            barrier.described(asked, info.delivered.consumer_seq, missing, ack_wait)
        else {
            if let Some((missing @ 1.., since)) = barrier.missing()
                && now >= since + Duration::from_secs(1)
                && !std::mem::replace(&mut self.has_told_of_barrier, true)
            {
                let ack_wait = text::duration(ack_wait);
                info!(
                    missing,
                    "to keep the order, new messages wait for unacknowledged ones, which come within {ack_wait} (ack_wait)"
                );
            }
            return Vec::new();
        };
        if missing > 0 {
            error!(
                missing,
                "unacknowledged messages did not come within ack_wait, so later ones of their keys may pass them. Another \
                 worker has them, they wait out a nak from before REDRIVE_ORDER was set, or REDRIVE_MEMORY is too small for them"
            );
        } else if self.has_told_of_barrier {
            info!("every unacknowledged message is here; going on in order");
        }
        self.has_told_of_barrier = false;
        if let Recovery::Listed(keys) = std::mem::replace(&mut self.recovery, Recovery::Done) {
            keys.into_iter().for_each(|key| self.sequencer.found_parked(now, key));
        }
        self.unbox(messages)
    }

    pub fn reconnected(&mut self) {
        self.rivals.forget_doubts();
    }

    pub fn handle(
        &mut self,
        now: Instant,
        event: OrderEvent,
        report: &mut KeyReport,
        read: impl FnOnce(Front) -> Delivery,
    ) {
        match event {
            OrderEvent::Listed { keys, holds } => {
                self.list.finish(now);
                self.holds.sweep_soon();
                holds.into_iter().for_each(|hold| self.hold(now, hold));
                match self.recovery {
                    Recovery::Done => keys.into_iter().for_each(|key| self.sequencer.found_parked(now, key)),
                    _ => self.recovery = Recovery::Listed(keys),
                }
            }
            OrderEvent::Read(key, front) => {
                let first = front.map(|front| {
                    let (record, queue_begins) = (&front.entry.head.record, front.queue_begins);
                    let (due, sequence) = (
                        now + record.wait.map_or(record.died, |wait| wait.due).since(Time::now()),
                        record.origin.sequence,
                    );
                    if let Some(key) = record.key.clone().filter(|_| due > now) {
                        report.name(key, record.reason_and_status());
                    }
                    let message = Box::new(read(*front));
                    First { place: Place { key, sequence, id: message.info.id }, due, message, queue_begins }
                });
                self.sequencer.read(now, key, first);
            }
            OrderEvent::DlqDescribed(removals) => self.holds.dlq_described(now, removals),
            OrderEvent::HoldsSwept(removals) => self.holds.swept(now, removals),
            OrderEvent::StillHeld(key, cause) => report.name(key, cause),
            OrderEvent::Released(hold) => {
                if self.holds.remove(hold) {
                    self.sequencer.release(now, hold.key);
                }
            }
        }
    }

    /// Tells whether that was the copy of a message that waits here.
    pub fn moved(&mut self, now: Instant, id: MessageId, confirmed: bool) -> bool {
        self.parking.remove(&id).map(|place| self.sequencer.parked(now, place, confirmed)).is_some()
    }

    /// Deletes a parked message that needs nothing more.
    pub fn delete(&self, delivery: Delivery, awaiting: &mut AwaitingIo) {
        if let Some(entry) = delivery.entry() {
            let task = self.tasks.delete(entry, Event::AckConfirmed(delivery.info.id));
            awaiting.hold(delivery, task);
        }
    }

    /// The sidecar is done with a message: it is accepted or stored, and is no longer where it came from.
    pub fn settled(&mut self, now: Instant, delivery: &Delivery) {
        let Some(key) = delivery.info.key else { return };
        let hold = Hold { key, sequence: delivery.received.origin.sequence };
        match (delivery.place(), delivery.moved_until) {
            (None, _) => self.holds.check_soon(hold),
            (Some(place), Some(due)) => self.sequencer.head_parked(now, place, now + due.since(Time::now())),
            (Some(place), None) => {
                if delivery.holds_key {
                    self.hold(now, hold);
                }
                self.sequencer.finished(now, place);
            }
        }
    }

    /// Takes the lease's news, and starts what is due. `room` is how many more messages the dispatcher has work for.
    /// Returns when to look again.
    pub fn tick(
        &mut self,
        now: Instant,
        room: Wanted,
        dispatcher: &Dispatcher<Delivery>,
        mover: &Mover,
        binding: &mut Binding,
    ) -> Option<Instant> {
        let is_up = dispatcher.state() != State::Down && binding.is_bound();
        let Standing::Active { until } = self.lease.standing() else {
            let head_start_ends = self.stepped_down.map(|at| at + HEAD_START).filter(|end| now < *end);
            self.lease.set_candidate(is_up && head_start_ends.is_none());
            return head_start_ends;
        };
        if self.barrier.is_none() {
            info!("this sidecar has the lease, and keeps the order");
            self.barrier = Some(Barrier::new(now));
            binding.describe_soon();
        }
        if self.list.start(now, LIST_EVERY) {
            let lists_holds = self.is_strict && matches!(self.recovery, Recovery::Listing);
            self.tasks.list(lists_holds.then(|| self.holds.checker()));
        }
        let info = binding.info();
        let crowded = limit(info.config.max_ack_pending).map_or(CROWDED, |max| CROWDED.min(max as usize / 2));
        let is_crowded = self.len() + dispatcher.held() > crowded || self.bytes + dispatcher.bytes() > self.memory / 2;
        let needs_room = is_crowded && room.consumer > 0 && dispatcher.state() == State::Healthy;
        self.sequencer.tick(now, mover.state(now) == RetryQueueState::Usable, needs_room);
        let fits = dispatcher.bytes() < self.memory / 2 && !info.paused;
        while fits
            && self.sequencer.reads() < room.replay_queue
            && let Some(key) = self.sequencer.next_read()
        {
            self.tasks.read(key);
        }
        [Some(until), self.sequencer.deadline(), self.holds.tick(now), self.list.due(LIST_EVERY)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Carries out the sequencer's steps, until one is a message that needs only its ack.
    pub fn next_ack(
        &mut self,
        now: Instant,
        dispatcher: &mut Dispatcher<Delivery>,
        mover: &Mover,
        binding: &Binding,
    ) -> Option<Delivery> {
        loop {
            match self.sequencer.next_step()? {
                Step::Send(delivery) => {
                    let info = delivery.info;
                    self.bytes -= if info.id.source == Source::Consumer { info.bytes } else { 0 };
                    let has_followers = delivery.has_parked_followers
                        || info.key.is_some_and(|key| self.sequencer.has_waiting_here(key));
                    dispatcher.arrived(now, info, *delivery);
                    if has_followers {
                        dispatcher.note_followers(info.id);
                    }
                }
                Step::Park(place) => {
                    if let Some(delivery) = self.sequencer.get_mut(place) {
                        self.parking.insert(place.id, place);
                        mover.park(delivery, binding);
                    }
                }
                Step::Ack(delivery) => return self.unbox([delivery]).pop(),
            }
        }
    }

    /// Gives up what waits here, at a shutdown.
    pub fn close(&mut self) -> Vec<Delivery> {
        let mut messages = self.sequencer.close();
        messages.extend(self.barrier.iter_mut().flat_map(Barrier::take_all));
        self.unbox(messages)
    }

    fn hold(&mut self, now: Instant, hold: Hold) {
        if self.holds.insert(hold) {
            self.sequencer.hold(now, hold.key);
        }
    }

    fn unbox(&mut self, messages: impl IntoIterator<Item = Box<Delivery>>) -> Vec<Delivery> {
        messages.into_iter().inspect(|delivery| self.bytes -= delivery.info.bytes).map(|delivery| *delivery).collect()
    }
}
