//! Every message that the sidecar holds, and where each waits. It carries verdicts out, and judges no answer.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::attempts::{AttemptCounts, AttemptHistory};
use super::held::Held;
use super::key_queues::{KeyQueues, Turn};
use super::placement::{Holding, Place, Placement};
use super::verdict::{Action, Failure, Move, Retry, Verdict};
use super::{DeliveryInfo, MessageId, Rules};
use crate::message::KeyId;

/// The queues of messages that are ready to be sent. One with a key is in [`KeyQueues`] instead, unless it is a suspect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// Never sent.
    New,
    Retries,
    /// In flight when the app crashed, so to be sent alone.
    CrashSuspects,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Queued,
    InFlight,
    /// If the retry is `spent`, a nak follows.
    Waiting(Retry),
    Undecided(Failure),
    /// Its copy is on its way to the retry queue.
    Moving(Retry),
}

impl Phase {
    /// Its present attempt is yet to be made from here, now or after a wait.
    fn is_unsent(self) -> bool {
        matches!(self, Self::Queued | Self::Waiting(Retry { spent: false, .. }))
    }
}

struct Slot<T> {
    message: T,
    held: Held,
    phase: Phase,
}

pub struct Queues<T> {
    pub placement: Placement,
    pub keys: KeyQueues,
    slots: FxHashMap<MessageId, Box<Slot<T>>>,
    bytes: usize,
    moving: usize,
    /// By [`Queue`].
    ready: [VecDeque<MessageId>; 3],
    waiting: BTreeSet<(Instant, MessageId)>,
    undecided: VecDeque<(MessageId, Failure)>,
    actions: VecDeque<Action<T>>,
    /// Of those that left to wait elsewhere, and so may come back.
    counts: AttemptCounts,
}

impl<T> Queues<T> {
    pub fn new(now: Instant, rules: &Rules) -> Self {
        Self {
            placement: Placement::new(rules),
            keys: KeyQueues::new(now, rules.keys, rules.concurrency),
            slots: FxHashMap::default(),
            bytes: 0,
            moving: 0,
            ready: Default::default(),
            waiting: BTreeSet::new(),
            undecided: VecDeque::new(),
            actions: VecDeque::new(),
            counts: AttemptCounts::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn moving(&self) -> usize {
        self.moving
    }

    pub fn holding(&self) -> Holding {
        Holding { messages: self.len() - self.moving, bytes: self.bytes }
    }

    pub fn queued(&self, queue: Queue) -> usize {
        self.ready[queue as usize].len()
    }

    /// Whether a message waits for nothing but its turn, or its key's.
    pub fn has_ready(&self) -> bool {
        self.keys.len() > 0 || self.ready.iter().any(|queue| !queue.is_empty())
    }

    /// The new messages and the retries that could be sent, with a key or without.
    pub fn ready(&self) -> (usize, usize) {
        let (new, retries) = self.keys.ready();
        (new + self.queued(Queue::New), retries + self.queued(Queue::Retries))
    }

    pub fn get(&self, id: MessageId) -> Option<(&T, &Held)> {
        self.slots.get(&id).map(|slot| (&slot.message, &slot.held))
    }

    pub fn get_mut(&mut self, id: MessageId) -> Option<(&mut T, &mut Held)> {
        self.slots.get_mut(&id).map(|slot| (&mut slot.message, &mut slot.held))
    }

    pub fn messages_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.values_mut().map(|slot| &mut slot.message)
    }

    pub fn all(&self) -> impl Iterator<Item = &Held> {
        self.slots.values().map(|slot| &slot.held)
    }

    /// Those that will be sent from here, now or after a wait.
    pub fn unsent(&self) -> impl Iterator<Item = &Held> {
        self.slots.values().filter(|slot| slot.phase.is_unsent()).map(|slot| &slot.held)
    }

    /// Those that are ready: the retries, and then the new ones, oldest first.
    pub fn in_line(&self) -> impl Iterator<Item = &Held> {
        let ids = [Queue::Retries, Queue::New].into_iter().flat_map(|queue| &self.ready[queue as usize]);
        ids.chain(self.keys.in_line()).filter_map(|id| Some(&self.slots.get(id)?.held))
    }

    /// Oldest first.
    pub fn undecided(&self) -> impl Iterator<Item = Failure> {
        self.undecided.iter().map(|(_, failure)| *failure)
    }

    pub fn next_action(&mut self) -> Option<Action<T>> {
        self.actions.pop_front()
    }

    pub fn next_wait_ends(&self) -> Option<Instant> {
        self.waiting.first().map(|(until, _)| *until)
    }

    /// Takes a delivery in. `batch` is the largest that a message may join.
    pub fn add(&mut self, now: Instant, delivery: DeliveryInfo, message: T, batch: usize, in_outage: bool) {
        if let Some(slot) = self.slots.get_mut(&delivery.id) {
            return slot.held.redelivered(delivery);
        }
        let held = Held::new(now, delivery, self.counts.recall(&delivery), batch, in_outage);
        let is_new = held.is_untried() && held.history.releases == 0 && !held.history.crash_suspect;
        let queue = if is_new { Queue::New } else { queue_of_retry(&held) };
        self.bytes += delivery.bytes;
        self.slots.insert(delivery.id, Box::new(Slot { message, held, phase: Phase::Queued }));
        self.enqueue(now, delivery.id, delivery.key, queue, false);
    }

    fn enqueue(&mut self, now: Instant, id: MessageId, key: Option<KeyId>, queue: Queue, first: bool) {
        match (key, queue) {
            (Some(key), Queue::New) => self.keys.push_new(now, key, id),
            (Some(key), Queue::Retries) => self.keys.push_retry(now, key, id, first),
            _ if first => self.ready[queue as usize].push_front(id),
            _ => self.ready[queue as usize].push_back(id),
        }
    }

    /// Lets the message at this place in a queue go first.
    pub fn bring_forward(&mut self, queue: Queue, index: usize) {
        let queue = &mut self.ready[queue as usize];
        if let Some(id) = queue.remove(index) {
            queue.push_front(id);
        }
    }

    /// Puts the first message of a queue in flight, if `take` agrees.
    pub fn send_first(&mut self, queue: Queue, take: impl FnOnce(&Held) -> bool) -> Option<MessageId> {
        let queue = &mut self.ready[queue as usize];
        self.slots.get_mut(queue.front()?).filter(|slot| take(&slot.held))?.phase = Phase::InFlight;
        queue.pop_front()
    }

    /// Puts a key's next message in flight, if `take` agrees. That is also told whether the message is new.
    pub fn send_of_key(
        &mut self,
        now: Instant,
        turn: Turn,
        take: impl FnOnce(&Held, bool) -> bool,
    ) -> Option<MessageId> {
        let id =
            self.keys.take(now, turn, |id, is_new| self.slots.get(&id).is_some_and(|slot| take(&slot.held, is_new)))?;
        self.slots.get_mut(&id)?.phase = Phase::InFlight;
        Some(id)
    }

    /// Carries out the verdict on a message that is in no queue, as one in flight is. It may have left meanwhile.
    pub fn decide(&mut self, now: Instant, id: MessageId, judge: impl FnOnce(&mut Held) -> Verdict) {
        let holding = self.holding();
        let Some(slot) = self.slots.get_mut(&id).filter(|slot| !matches!(slot.phase, Phase::Moving(_))) else { return };
        match judge(&mut slot.held) {
            Verdict::Ack => self.remove_for(id, |message, _| Action::Ack(message)),
            Verdict::DeadLetter(reason) => {
                self.remove_for(id, |message, attempts| Action::DeadLetter { message, reason, attempts })
            }
            _ if slot.held.removed => {
                let unmade = u32::from(slot.phase.is_unsent());
                self.remove_for(id, |message, attempt| Action::Removed { message, attempts: attempt - unmade });
            }
            verdict @ (Verdict::Resend | Verdict::ResendFirst) => {
                slot.phase = Phase::Queued;
                let (key, queue) = (slot.held.delivery.key, queue_of_retry(&slot.held));
                self.enqueue(now, id, key, queue, verdict == Verdict::ResendFirst);
            }
            Verdict::ResendAt(due) => self.wait(now, id, Retry { due, spent: false }, Place::Sidecar),
            Verdict::Retry(retry) => {
                let place = self.placement.place(now, &slot.held, retry, holding);
                self.wait(now, id, retry, place);
            }
            Verdict::Undecided(failure) => {
                slot.phase = Phase::Undecided(failure);
                self.undecided.push_back((id, failure));
            }
        }
    }

    /// Shows `judge` each undecided failure that `applies` picks. One that gets no verdict stays undecided.
    pub fn decide_failures(
        &mut self,
        now: Instant,
        applies: impl Fn(Failure) -> bool,
        judge: impl Fn(Failure, &mut Held) -> Option<Verdict>,
    ) {
        if !self.undecided().any(&applies) {
            return;
        }
        for (id, failure) in std::mem::take(&mut self.undecided) {
            let held = self.get_mut(id).filter(|_| applies(failure));
            match held.and_then(|(_, held)| judge(failure, held)) {
                Some(verdict) => self.decide(now, id, |_| verdict),
                None => self.undecided.push_back((id, failure)),
            }
        }
    }

    pub fn end_waits(&mut self, now: Instant) {
        while let Some(&(until, id)) = self.waiting.first().filter(|(until, _)| *until <= now) {
            self.waiting.remove(&(until, id));
            match self.phase(id) {
                Some(Phase::Waiting(retry)) if retry.spent => self.wait(now, id, retry, Place::Consumer),
                _ => self.decide(now, id, |_| Verdict::Resend),
            }
        }
    }

    /// Ends a move. If the copy was not `confirmed`, the message waits as it would with no retry queue.
    pub fn moved(&mut self, now: Instant, id: MessageId, confirmed: bool) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let Phase::Moving(retry) = slot.phase else { return };
        (slot.phase, self.moving) = (Phase::InFlight, self.moving - 1);
        if confirmed {
            self.counts.remember(slot.held.delivery.origin, AttemptHistory { correction: 0, ..slot.held.history });
            self.remove_for(id, |message, _| Action::Moved(message));
        } else if slot.held.removed {
            self.decide(now, id, |_| Verdict::Resend);
        } else {
            let place = self.placement.without_retry_queue(&slot.held, retry);
            self.wait(now, id, retry, place);
        }
    }

    /// Ends every move as failed. A copy that lands even so is known when its message is moved again.
    pub fn abandon_moves(&mut self, now: Instant) {
        let ids: Vec<MessageId> = self.slots.keys().copied().collect();
        ids.into_iter().for_each(|id| self.moved(now, id, false));
    }

    /// Sends these messages away, wherever they are: to the retry queue if `by_move`, or else with a nak.
    /// A wait that has begun goes on there.
    pub fn release(&mut self, now: Instant, ids: &[MessageId], by_move: bool) {
        for id in ids {
            let Some(slot) = self.slots.get_mut(id) else { continue };
            let retry = match slot.phase {
                Phase::Moving(_) => continue,
                Phase::Waiting(retry) => retry,
                Phase::Undecided(Failure { next: Some(due), .. }) => Retry { due, spent: true },
                _ => Retry { due: now, spent: false },
            };
            let (held, is_due) = (&mut slot.held, retry.due <= now);
            if held.removed {
                self.decide(now, *id, |_| Verdict::Resend);
            } else if by_move && self.placement.can_move(held) && !(held.delivery.last_delivery && is_due) {
                self.wait(now, *id, retry, Place::RetryQueue);
            } else if held.delivery.last_delivery {
                let unspent = u32::from(!retry.spent);
                self.remove_for(*id, |message, n| Action::RequeueOnShutdown { message, attempts: n - unspent });
            } else {
                self.placement.note_missed(by_move && !retry.spent, held);
                held.history.correction -= i64::from(!retry.spent);
                held.history.releases += 1;
                self.wait(now, *id, retry, Place::Consumer);
            }
        }
        self.forget_departed(now);
    }

    /// The keys' queues, and what tells whether one of their messages can move to the retry queue.
    pub fn keys_and_movable(&mut self) -> (&mut KeyQueues, impl Fn(&MessageId) -> bool) {
        let Self { keys, slots, placement, .. } = self;
        (keys, |id: &MessageId| slots.get(id).is_some_and(|slot| placement.can_move(&slot.held)))
    }

    /// Moves messages that are ready to the retry queue, at no cost, each until its due time.
    pub fn set_aside(&mut self, now: Instant, moves: Vec<(MessageId, Instant)>) {
        for (id, due) in moves {
            if self.get(id).is_some_and(|(_, held)| self.placement.can_move(held)) {
                self.wait(now, id, Retry { due, spent: false }, Place::RetryQueue);
            }
        }
        self.forget_departed(now);
    }

    /// These will be sent one at a time, and a crash that is held against one of them is refunded.
    pub fn suspect_of_crash(&mut self, now: Instant, ids: &[MessageId]) {
        for id in ids {
            let Some(slot) = self.slots.get_mut(id) else { continue };
            let was_suspect = std::mem::replace(&mut slot.held.history.crash_suspect, true);
            if !was_suspect && matches!(slot.phase, Phase::Queued | Phase::Waiting(_) | Phase::Undecided(_)) {
                self.ready[Queue::Retries as usize].retain(|queued| queued != id);
                self.keys.retain(now, |queued| queued != id);
                self.decide(now, *id, |_| Verdict::Resend);
            }
        }
        self.forget_departed(now);
    }

    /// Its stream has dropped a message. It is sent if its first turn is yet to come, and never again.
    pub fn mark_removed(&mut self, now: Instant, id: MessageId) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        slot.held.removed = true;
        let is_next = slot.phase == Phase::Queued && slot.held.is_untried() && !slot.held.set_aside;
        if !is_next && slot.phase != Phase::InFlight {
            self.decide(now, id, |_| Verdict::Resend);
            self.forget_departed(now);
        }
    }

    pub fn is_in_flight(&self, id: MessageId) -> bool {
        self.phase(id) == Some(Phase::InFlight)
    }

    /// When its wait ends, if it waits.
    pub fn due(&self, id: MessageId) -> Option<Instant> {
        match self.phase(id)? {
            Phase::Waiting(retry) | Phase::Moving(retry) => Some(retry.due),
            _ => None,
        }
    }

    /// Forgets a message that is no longer wanted, unless the app has it.
    pub fn withdraw(&mut self, now: Instant, id: MessageId) {
        if self.phase(id).is_some_and(|phase| !matches!(phase, Phase::InFlight | Phase::Moving(_))) {
            self.remove(id);
            self.forget_departed(now);
        }
    }

    fn wait(&mut self, now: Instant, id: MessageId, retry: Retry, place: Place) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let (held, after) = (&mut slot.held, retry.due.saturating_duration_since(now));
        match place {
            Place::Sidecar | Place::SidecarThenNak => {
                let then_nak = place == Place::SidecarThenNak;
                held.history.correction += i64::from(retry.spent && !then_nak);
                slot.phase = Phase::Waiting(Retry { spent: then_nak, ..retry });
                self.waiting.insert((retry.due, id));
            }
            Place::Consumer => {
                self.counts.remember(held.delivery.origin, held.history);
                let after = if self.placement.never_delays_naks { Duration::ZERO } else { after };
                let attempts = held.history.counted(&held.delivery);
                self.remove_for(id, |message, _| Action::Nak { message, after, attempts });
            }
            Place::RetryQueue => {
                let attempts = held.attempt() - u32::from(!retry.spent);
                self.actions.push_back(Action::Move(Move { id, attempts, after, refusals: held.history.refusals }));
                (slot.phase, self.moving) = (Phase::Moving(retry), self.moving + 1);
            }
        }
    }

    fn phase(&self, id: MessageId) -> Option<Phase> {
        self.slots.get(&id).map(|slot| slot.phase)
    }

    fn remove(&mut self, id: MessageId) -> Option<Slot<T>> {
        let slot = self.slots.remove(&id)?;
        self.bytes -= slot.held.delivery.bytes;
        Some(*slot)
    }

    /// `action` is given the message and the number of its attempt.
    fn remove_for(&mut self, id: MessageId, action: impl FnOnce(T, u32) -> Action<T>) {
        if let Some(Slot { message, held, .. }) = self.remove(id) {
            self.actions.push_back(action(message, held.attempt()));
        }
    }

    /// Takes messages out of the queues in which they no longer are.
    fn forget_departed(&mut self, now: Instant) {
        let phase = |id: &MessageId| self.slots.get(id).map(|slot| slot.phase);
        self.ready.iter_mut().for_each(|queue| queue.retain(|id| phase(id) == Some(Phase::Queued)));
        self.keys.retain(now, |id| phase(id) == Some(Phase::Queued));
        self.waiting.retain(|(_, id)| matches!(phase(id), Some(Phase::Waiting(_))));
        self.undecided.retain(|(id, _)| matches!(phase(id), Some(Phase::Undecided(_))));
    }
}

fn queue_of_retry(held: &Held) -> Queue {
    if held.history.crash_suspect { Queue::CrashSuspects } else { Queue::Retries }
}
