//! Every message that the sidecar holds, and where each waits. It carries verdicts out, and makes none.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::attempts::{AttemptCounts, AttemptHistory};
use super::held::Held;
use super::verdict::{Action, PendingDeadLetter, Verdict};
use super::{DeliveryInfo, MessageId};

/// The queues of messages that are ready to be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// Never sent.
    New,
    Retries,
    /// In flight when the connection broke, so to be sent alone.
    CrashSuspects,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Queued,
    InFlight,
    Waiting { until: Instant, then_nak: bool },
    PendingDeadLetter(PendingDeadLetter),
}

struct Slot<T> {
    message: T,
    held: Held,
    phase: Phase,
}

pub struct Queues<T> {
    slots: FxHashMap<MessageId, Box<Slot<T>>>,
    bytes: usize,
    /// By [`Queue`].
    ready: [VecDeque<MessageId>; 3],
    waiting: BTreeSet<(Instant, MessageId)>,
    pending_dead_letters: VecDeque<MessageId>,
    /// Messages that are leaving.
    actions: VecDeque<Action<T>>,
    /// Of those that left with a nak, and so may come back.
    counts: AttemptCounts,
}

impl<T> Queues<T> {
    pub fn new() -> Self {
        Self {
            slots: FxHashMap::default(),
            bytes: 0,
            ready: Default::default(),
            waiting: BTreeSet::new(),
            pending_dead_letters: VecDeque::new(),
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

    pub fn queued(&self, queue: Queue) -> usize {
        self.ready[queue as usize].len()
    }

    pub fn get(&self, id: MessageId) -> Option<(&T, &Held)> {
        self.slots.get(&id).map(|slot| (&slot.message, &slot.held))
    }

    pub fn message_mut(&mut self, id: MessageId) -> Option<&mut T> {
        self.slots.get_mut(&id).map(|slot| &mut slot.message)
    }

    pub fn messages_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.values_mut().map(|slot| &mut slot.message)
    }

    pub fn all(&self) -> impl Iterator<Item = &Held> {
        self.slots.values().map(|slot| &slot.held)
    }

    /// Those that will be sent from here, now or after a wait.
    pub fn unsent(&self) -> impl Iterator<Item = &Held> {
        let is_unsent = |phase| matches!(phase, Phase::Queued | Phase::Waiting { then_nak: false, .. });
        self.slots.values().filter(move |slot| is_unsent(slot.phase)).map(|slot| &slot.held)
    }

    pub fn next_action(&mut self) -> Option<Action<T>> {
        self.actions.pop_front()
    }

    /// Takes a delivery in. `batch` is the largest that a message may join.
    pub fn add(&mut self, now: Instant, delivery: DeliveryInfo, message: T, batch: usize) {
        if let Some(slot) = self.slots.get_mut(&delivery.id) {
            return slot.held.redelivered(delivery);
        }
        let history = if delivery.deliveries > 1 { self.counts.recall(delivery.id) } else { AttemptHistory::default() };
        let queue = match history {
            AttemptHistory { crash_suspect: true, .. } => Queue::CrashSuspects,
            AttemptHistory { has_failed: true, .. } | AttemptHistory { releases: 1.., .. } => Queue::Retries,
            _ => Queue::New,
        };
        let held = Held::new(now, delivery, history, batch);
        self.bytes += delivery.bytes;
        self.slots.insert(delivery.id, Box::new(Slot { message, held, phase: Phase::Queued }));
        self.ready[queue as usize].push_back(delivery.id);
    }

    /// Puts the first message of a queue in flight, if `take` agrees.
    pub fn send_first(&mut self, queue: Queue, take: impl FnOnce(&Held) -> bool) -> Option<MessageId> {
        let queue = &mut self.ready[queue as usize];
        self.slots.get_mut(queue.front()?).filter(|slot| take(&slot.held))?.phase = Phase::InFlight;
        queue.pop_front()
    }

    /// Carries out the verdict on a message that is in no queue, as one in flight is. It may have left meanwhile.
    pub fn decide(&mut self, id: MessageId, judge: impl FnOnce(&mut Held) -> Verdict) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let verdict = judge(&mut slot.held);
        let queue = if slot.held.history.crash_suspect { Queue::CrashSuspects } else { Queue::Retries };
        slot.phase = match verdict {
            Verdict::Ack => return self.remove_for(id, |message, _| Action::Ack(message)),
            Verdict::Nak(after) => {
                self.counts.remember(id, slot.held.history);
                return self.remove_for(id, |message, _| Action::Nak { message, after });
            }
            Verdict::DeadLetter(reason) => {
                return self.remove_for(id, |message, attempts| Action::DeadLetter { message, reason, attempts });
            }
            Verdict::Resend => {
                self.ready[queue as usize].push_back(id);
                Phase::Queued
            }
            Verdict::ResendFirst => {
                self.ready[queue as usize].push_front(id);
                Phase::Queued
            }
            Verdict::ResendAt(until) | Verdict::NakAt(until) => {
                self.waiting.insert((until, id));
                Phase::Waiting { until, then_nak: verdict == Verdict::NakAt(until) }
            }
            Verdict::PendingDeadLetter(pending) => {
                self.pending_dead_letters.push_back(id);
                Phase::PendingDeadLetter(pending)
            }
        };
    }

    pub fn next_wait_ends(&self) -> Option<Instant> {
        self.waiting.first().map(|(until, _)| *until)
    }

    pub fn end_waits(&mut self, now: Instant) {
        while let Some(&(until, id)) = self.waiting.first().filter(|(until, _)| *until <= now) {
            self.waiting.remove(&(until, id));
            match self.phase(id) {
                Some(Phase::Waiting { then_nak: true, .. }) => self.decide(id, |_| Verdict::Nak(Duration::ZERO)),
                _ => self.decide(id, |_| Verdict::Resend),
            }
        }
    }

    pub fn oldest_pending_dead_letter(&self) -> Option<PendingDeadLetter> {
        match self.phase(*self.pending_dead_letters.front()?)? {
            Phase::PendingDeadLetter(pending) => Some(pending),
            _ => None,
        }
    }

    /// Shows `judge` each pending dead letter, oldest first. One that gets no verdict stays pending.
    pub fn decide_pending(&mut self, judge: impl Fn(&mut Held, PendingDeadLetter) -> Option<Verdict>) {
        for _ in 0..self.pending_dead_letters.len() {
            let Some(id) = self.pending_dead_letters.pop_front() else { break };
            let Some(Slot { held, phase: Phase::PendingDeadLetter(pending), .. }) =
                self.slots.get_mut(&id).map(Box::as_mut)
            else {
                continue;
            };
            match judge(held, *pending) {
                Some(verdict) => self.decide(id, |_| verdict),
                None => self.pending_dead_letters.push_back(id),
            }
        }
    }

    /// Naks these messages, wherever they wait. `note` records why in each one's history.
    pub fn nak_all(&mut self, ids: &[MessageId], note: impl Fn(&mut AttemptHistory)) {
        for id in ids {
            self.decide(*id, |held| {
                note(&mut held.history);
                Verdict::Nak(Duration::ZERO)
            });
        }
        self.forget_removed();
    }

    /// Forgets a message that is no longer wanted, unless the app has it.
    pub fn withdraw(&mut self, id: MessageId) {
        if self.phase(id).is_some_and(|phase| phase != Phase::InFlight) {
            self.remove(id);
            self.forget_removed();
        }
    }

    /// Gives up every message, at shutdown. A wait that has begun goes on at the server.
    pub fn release_all(&mut self, now: Instant) {
        let mut all: Vec<Slot<T>> = self.slots.drain().map(|(_, slot)| *slot).collect();
        all.sort_by_key(|slot| slot.held.delivery.id);
        self.actions.extend(all.into_iter().map(|Slot { message, held, phase }| match phase {
            _ if held.delivery.last_delivery => Action::RequeueOnShutdown { message, attempts: held.attempt() - 1 },
            Phase::Waiting { until, .. } => Action::Nak { message, after: until.saturating_duration_since(now) },
            _ => Action::Nak { message, after: Duration::ZERO },
        }));
        self.bytes = 0;
        self.forget_removed();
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

    /// Takes messages that have left out of the queues.
    fn forget_removed(&mut self) {
        for queue in self.ready.iter_mut().chain([&mut self.pending_dead_letters]) {
            queue.retain(|id| self.slots.contains_key(id));
        }
        self.waiting.retain(|(_, id)| self.slots.contains_key(id));
    }
}
