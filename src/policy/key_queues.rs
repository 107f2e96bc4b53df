//! The ready messages that have a key, and whose turn it is.
//!
//! Keys take turns. Each may have an equal share of the requests in flight. It may have more while no other waits, but
//! only as its own answers earn that, so a key that hangs is left with its share. Even a key that is alone must earn the last quarter.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::key_health::KeyHealth;
use super::{KeyRules, MessageId};
use crate::message::KeyId;

/// A key keeps its share for between one and two of these after its last message.
const RECENT: Duration = Duration::from_secs(5);
/// This part of the limit is kept from keys that have their share. The same part of the concurrency is for probes.
const RESERVED_PART: usize = 4;
/// A rate makes up for a timer that was this late.
const LATE: Duration = Duration::from_millis(50);
/// Beyond this many, a key with nothing to send is forgotten although its rate would still hold it.
const MAX_KEYS: usize = 50_000;

/// The requests that may be in flight, and that are. Probes of keys are not among them.
#[derive(Clone, Copy)]
pub struct Slots {
    pub limit: usize,
    pub taken: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub key: KeyId,
    pub is_probe: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    Healthy,
    /// Their probe is due.
    Failing,
    /// The same, but it may keep its slot for a whole timeout.
    Hanging,
}

pub struct KeyQueue {
    /// Never sent, oldest first.
    pub new: VecDeque<MessageId>,
    pub retries: VecDeque<MessageId>,
    pub in_flight: usize,
    /// What that was after its last request went. Answers may come all at once.
    pub level: usize,
    /// The requests that it may have beyond its share.
    earned: usize,
    is_probed: bool,
    is_in_line: bool,
    retries_are_next: bool,
    /// By its rate.
    next_send: Instant,
    /// When it last got an answer, or began to wait for one; and how long its successes take.
    pub last_heard: Instant,
    pub latency: Duration,
    newest_success: Option<Instant>,
    /// When the last of its messages that were moved for want of room is due.
    pub booked_until: Instant,
}

impl KeyQueue {
    fn new(now: Instant) -> Self {
        Self {
            new: VecDeque::new(),
            retries: VecDeque::new(),
            in_flight: 0,
            level: 0,
            earned: 0,
            is_probed: false,
            is_in_line: false,
            retries_are_next: false,
            next_send: now,
            last_heard: now,
            latency: Duration::ZERO,
            newest_success: None,
            booked_until: now,
        }
    }

    pub fn len(&self) -> usize {
        self.new.len() + self.retries.len()
    }
}

pub struct KeyQueues {
    rules: KeyRules,
    concurrency: usize,
    queues: FxHashMap<KeyId, KeyQueue>,
    /// Keys with something to send, the next first, by [`Line`].
    lines: [VecDeque<KeyId>; 3],
    timers: BTreeSet<(Instant, KeyId)>,
    new: usize,
    retries: usize,
    probes_in_flight: usize,
    /// The last search found no key that could send.
    all_wait: bool,
    /// When that last happened.
    last_idle: Option<Instant>,
    /// Two generations, each of no more keys than there are slots to share.
    recent: [FxHashSet<KeyId>; 2],
    next_generation: Instant,
}

impl KeyQueues {
    pub fn new(now: Instant, rules: KeyRules, concurrency: usize) -> Self {
        Self {
            rules,
            concurrency,
            queues: FxHashMap::default(),
            lines: Default::default(),
            timers: BTreeSet::new(),
            new: 0,
            retries: 0,
            probes_in_flight: 0,
            all_wait: false,
            last_idle: None,
            recent: Default::default(),
            next_generation: now,
        }
    }

    pub fn rules(&self) -> KeyRules {
        self.rules
    }

    pub fn len(&self) -> usize {
        self.new + self.retries
    }

    /// The new messages and the retries, unless their keys all have to wait.
    pub fn ready(&self) -> (usize, usize) {
        if self.all_wait { (0, 0) } else { (self.new, self.retries) }
    }

    pub fn all_wait(&self) -> bool {
        self.all_wait
    }

    /// Whether a slot has been left free since `time`, although messages were here.
    pub fn left_a_slot_since(&self, time: Instant) -> bool {
        self.all_wait || self.last_idle >= Some(time)
    }

    /// Those that have messages here or in flight, and those that their rate still holds.
    pub fn keys(&self) -> usize {
        self.queues.len()
    }

    pub fn probes_in_flight(&self) -> usize {
        self.probes_in_flight
    }

    pub fn has_work(&self, key: KeyId) -> bool {
        self.queues.get(&key).is_some_and(|queue| queue.in_flight > 0 || !queue.new.is_empty())
    }

    /// Retries count too.
    pub fn has_any(&self, key: KeyId) -> bool {
        self.queues.get(&key).is_some_and(|queue| queue.in_flight + queue.len() > 0)
    }

    pub fn succeeded_since(&self, key: KeyId, time: Instant) -> bool {
        self.queues.get(&key).is_some_and(|queue| queue.newest_success >= Some(time))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// The messages of the keys in line, in the order of those.
    pub fn in_line(&self) -> impl Iterator<Item = &MessageId> {
        self.lines[Line::Healthy as usize]
            .iter()
            .filter_map(|key| self.queues.get(key))
            .flat_map(|queue| queue.retries.iter().chain(&queue.new))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (KeyId, &mut KeyQueue)> {
        self.queues.iter_mut().map(|(key, queue)| (*key, queue))
    }

    pub fn push_new(&mut self, now: Instant, key: KeyId, id: MessageId) {
        if self.recent[0].len() < self.concurrency {
            self.recent[0].insert(key);
        }
        self.new += 1;
        self.queue_in_line(now, key).new.push_back(id);
    }

    pub fn push_retry(&mut self, now: Instant, key: KeyId, id: MessageId, first: bool) {
        self.retries += 1;
        let retries = &mut self.queue_in_line(now, key).retries;
        if first { retries.push_front(id) } else { retries.push_back(id) }
    }

    pub fn retain(&mut self, now: Instant, keep: impl Fn(&MessageId) -> bool) {
        (self.new, self.retries) = (0, 0);
        self.queues.retain(|_, queue| {
            queue.new.retain(&keep);
            queue.retries.retain(&keep);
            (self.new, self.retries) = (self.new + queue.new.len(), self.retries + queue.retries.len());
            queue.len() + queue.in_flight > 0 || queue.is_in_line || now < queue.next_send
        });
    }

    pub fn tick(&mut self, now: Instant) {
        if now >= self.next_generation {
            self.recent = [FxHashSet::default(), std::mem::take(&mut self.recent[0])];
            self.next_generation = now + RECENT;
        }
        while let Some((_, key)) = self.timers.first().copied().filter(|(at, _)| *at <= now) {
            self.timers.pop_first();
            self.review(now, key);
        }
    }

    /// For a probe of the whole app: lets a key with a new message go first. `pick` is told how many there are.
    pub fn bring_forward(&mut self, pick: impl FnOnce(usize) -> usize) {
        let line = &mut self.lines[Line::Healthy as usize];
        let has_new = |index: &usize| self.queues.get(&line[*index]).is_some_and(|queue| !queue.new.is_empty());
        let indexes: Vec<usize> = (0..line.len()).filter(has_new).collect();
        if let Some(key) = (!indexes.is_empty()).then(|| line.remove(indexes[pick(indexes.len())])).flatten() {
            line.push_front(key);
        }
    }

    /// Whose turn it is. It stays so until [`Self::sent`].
    pub fn next_turn(&mut self, now: Instant, slots: Slots, health: &KeyHealth) -> Option<Turn> {
        let turn = self.next_probe(now, health).or_else(|| self.next_in_line(now, slots, health));
        // The search may have sent a key to a line of probes.
        let turn = turn.or_else(|| self.next_probe(now, health));
        self.all_wait = turn.is_none();
        self.last_idle = self.all_wait.then_some(now).or(self.last_idle);
        turn
    }

    fn next_in_line(&mut self, now: Instant, slots: Slots, health: &KeyHealth) -> Option<Turn> {
        let sharing =
            self.recent.iter().map(FxHashSet::len).fold(self.lines[Line::Healthy as usize].len(), usize::max).max(1);
        let share = (slots.limit / sharing).max(1);
        let has_spare = slots.taken + (slots.limit / RESERVED_PART).max(1) < slots.limit;
        let (mut index, mut beyond_its_share) = (0, None);
        let unearned = self.concurrency - self.concurrency / RESERVED_PART;
        while let Some(&key) = self.lines[Line::Healthy as usize].get(index) {
            if self.steps_out(now, key, health, Line::Healthy) {
                self.lines[Line::Healthy as usize].remove(index);
                continue;
            }
            let queue = &self.queues[&key];
            if queue.in_flight < share && (queue.in_flight < unearned || queue.newest_success.is_some()) {
                return Some(Turn { key, is_probe: false });
            }
            if has_spare && queue.in_flight < queue.earned {
                beyond_its_share.get_or_insert(Turn { key, is_probe: false });
            }
            index += 1;
        }
        beyond_its_share
    }

    fn next_probe(&mut self, now: Instant, health: &KeyHealth) -> Option<Turn> {
        let slots = (self.concurrency / RESERVED_PART).max(1);
        let hanging = self.next_probe_of(now, health, Line::Hanging, slots);
        hanging.or_else(|| self.next_probe_of(now, health, Line::Failing, slots + 1))
    }

    fn next_probe_of(&mut self, now: Instant, health: &KeyHealth, line: Line, slots: usize) -> Option<Turn> {
        while let Some(&key) = self.lines[line as usize].front() {
            if self.steps_out(now, key, health, line) {
                self.lines[line as usize].pop_front();
            } else if now < health.probe_after() {
                self.timers.insert((health.probe_after(), key));
                break;
            } else {
                return (self.probes_in_flight < slots).then_some(Turn { key, is_probe: true });
            }
        }
        None
    }

    /// Whether a key must leave its line: for another, or until an answer or a timer brings it back.
    fn steps_out(&mut self, now: Instant, key: KeyId, health: &KeyHealth, line: Line) -> bool {
        let Some(queue) = self.queues.get_mut(&key) else { return true };
        let probe = health.next_probe(now, key);
        let its_line = match probe {
            None => Line::Healthy,
            Some(_) if health.hangs(key) => Line::Hanging,
            Some(_) => Line::Failing,
        };
        let is_full =
            queue.in_flight >= self.rules.concurrency.unwrap_or(usize::MAX) || (probe.is_some() && queue.is_probed);
        let not_before =
            [probe, health.paused_until(now, key)].into_iter().flatten().fold(queue.next_send, Instant::max);
        if queue.len() == 0 || is_full {
            queue.is_in_line = false;
            self.forget_if_idle(now, key);
        } else if now < not_before {
            queue.is_in_line = false;
            self.timers.insert((not_before, key));
        } else if its_line != line {
            self.lines[its_line as usize].push_back(key);
        } else {
            return false;
        }
        true
    }

    /// Takes the key's next message, if its rate allows and `take` agrees. A probe is its newest.
    pub fn take(&mut self, now: Instant, turn: Turn, take: impl FnOnce(MessageId, bool) -> bool) -> Option<MessageId> {
        let queue = self.queues.get_mut(&turn.key).filter(|queue| queue.next_send <= now)?;
        let is_new = !queue.new.is_empty() && (turn.is_probe || queue.retries.is_empty() || !queue.retries_are_next);
        let (ids, count) =
            if is_new { (&mut queue.new, &mut self.new) } else { (&mut queue.retries, &mut self.retries) };
        let index = if is_new && turn.is_probe { ids.len() - 1 } else { 0 };
        ids.get(index).filter(|id| take(**id, is_new))?;
        *count -= 1;
        if let Some(gap) = self.rules.rate {
            queue.next_send = queue.next_send.max(now.checked_sub(LATE.min(10 * gap)).unwrap_or(now)) + gap;
        }
        ids.remove(index)
    }

    /// A request has gone with messages of this key, which goes to the end of the line.
    pub fn sent(&mut self, now: Instant, Turn { key, is_probe }: Turn) {
        let lines = if is_probe { &mut self.lines[Line::Failing as usize..] } else { &mut self.lines[..] };
        lines.iter_mut().find_map(|line| line.remove(line.iter().position(|other| *other == key)?));
        self.probes_in_flight += usize::from(is_probe);
        let Some(queue) = self.queues.get_mut(&key) else { return };
        if queue.in_flight == 0 {
            queue.last_heard = now;
        }
        (queue.in_flight, queue.level, queue.is_in_line) = (queue.in_flight + 1, queue.in_flight + 1, false);
        (queue.is_probed, queue.retries_are_next) = (queue.is_probed || is_probe, !queue.retries_are_next);
        self.review(now, key);
    }

    pub fn answered(&mut self, now: Instant, Turn { key, is_probe }: Turn, sent: Instant, accepted: bool) {
        self.probes_in_flight -= usize::from(is_probe);
        let Some(queue) = self.queues.get_mut(&key) else { return };
        queue.earned = if accepted { queue.in_flight + 1 } else { 0 };
        (queue.in_flight, queue.is_probed) = (queue.in_flight - 1, queue.is_probed && !is_probe);
        if accepted {
            // It falls at once and rises slowly, since messages are moved away for as long as it suggests.
            let took = now - sent;
            queue.latency = if queue.latency.is_zero() { took } else { (2 * took).min((7 * queue.latency + took) / 8) };
        }
        (queue.last_heard, queue.newest_success) = (now, queue.newest_success.max(accepted.then_some(sent)));
        self.review(now, key);
    }

    fn review(&mut self, now: Instant, key: KeyId) {
        match self.queues.get(&key).map(KeyQueue::len) {
            Some(0) => self.forget_if_idle(now, key),
            Some(_) => drop(self.queue_in_line(now, key)),
            None => {}
        }
    }

    fn queue_in_line(&mut self, now: Instant, key: KeyId) -> &mut KeyQueue {
        let queue = self.queues.entry(key).or_insert_with(|| KeyQueue::new(now));
        if !std::mem::replace(&mut queue.is_in_line, true) {
            self.lines[Line::Healthy as usize].push_back(key);
        }
        self.all_wait = false;
        queue
    }

    fn forget_if_idle(&mut self, now: Instant, key: KeyId) {
        let Some(queue) = self.queues.get(&key).filter(|it| it.len() + it.in_flight == 0 && !it.is_in_line) else {
            return;
        };
        if now < queue.next_send && self.queues.len() <= MAX_KEYS {
            self.timers.insert((queue.next_send, key));
        } else {
            self.queues.remove(&key);
        }
    }
}
