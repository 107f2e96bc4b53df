//! Order within each key: which message is its key's next, and which are parked in the retry queue.
//!
//! A key's unfinished messages are here, or parked, or both. Its next is whichever has the lowest sequence, so a
//! sidecar that takes over needs only the streams. Messages are parked one at a time, oldest first, so those of a key
//! are stored in order.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::MessageId;
use crate::message::KeyId;

/// A key holds others up if it has finished nothing for this long, or would need so long for what it has here.
const STUCK: Duration = Duration::from_millis(500);
const LONG_QUEUE: Duration = Duration::from_secs(10);
const LOOK_FOR_STUCK_EVERY: Duration = Duration::from_millis(100);
const MAX_READS: usize = 64;

/// A message's place in its key's order, and what it is called where it now is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub key: KeyId,
    /// In its own stream.
    pub sequence: u64,
    pub id: MessageId,
}

/// What a key has parked.
pub struct First<T> {
    pub place: Place,
    pub due: Instant,
    pub message: T,
    /// The sequence of the first that waits behind a head.
    pub queue_begins: Option<u64>,
}

pub enum Step<T> {
    /// It is its key's next. Tell of its end with [`Sequencer::finished`] or [`Sequencer::head_parked`].
    Send(T),
    /// Copy it behind its key's parked messages, and tell [`Sequencer::parked`].
    Park(Place),
    /// It is parked already, so it needs only its ack.
    Ack(T),
}

/// What a key that is not moving waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    /// To take this message.
    App(MessageId),
    Retry,
    DeadLetter,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Head {
    Idle,
    Sent(MessageId),
    ToBeRead,
    /// `stale` if more has been parked since the read began.
    BeingRead {
        stale: bool,
    },
    /// Nothing is parked yet, but a copy is under way.
    AwaitsCopy,
    DueAt(Instant),
}

struct Line<T> {
    /// By sequence.
    here: VecDeque<(Place, T)>,
    head: Head,
    has_parked: bool,
    /// Only a higher sequence may be parked. Unknown until what an earlier sidecar parked has been read.
    floor: Option<u64>,
    parking: Option<MessageId>,
    /// Its dead letters that hold it.
    holds: u32,
    /// An operator wants its parked head sent, whenever that is due.
    is_hurried: bool,
    /// When it last finished a message or began, and how long that message took.
    progress: (Instant, Duration),
}

pub struct Sequencer<T> {
    lines: FxHashMap<KeyId, Box<Line<T>>>,
    /// The keys that have messages here.
    backed_up: FxHashSet<KeyId>,
    len: usize,
    steps: VecDeque<Step<T>>,
    to_read: VecDeque<KeyId>,
    reads: usize,
    due: BTreeSet<(Instant, KeyId)>,
    can_park: bool,
    /// Other keys' messages could be pulled and sent, if there were room.
    needs_room: bool,
    look_at: Instant,
    is_closed: bool,
}

impl<T> Sequencer<T> {
    pub fn new(now: Instant) -> Self {
        Self {
            lines: FxHashMap::default(),
            backed_up: FxHashSet::default(),
            len: 0,
            steps: VecDeque::new(),
            to_read: VecDeque::new(),
            reads: 0,
            due: BTreeSet::new(),
            can_park: false,
            needs_room: false,
            look_at: now,
            is_closed: false,
        }
    }

    /// The messages that wait here.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn reads(&self) -> usize {
        self.reads
    }

    pub fn get_mut(&mut self, place: Place) -> Option<&mut T> {
        let here = &mut self.lines.get_mut(&place.key)?.here;
        let from = here.partition_point(|(other, _)| other.sequence < place.sequence);
        let mut same = here.range_mut(from..).take_while(|(other, _)| other.sequence == place.sequence);
        same.find(|(other, _)| *other == place).map(|(_, message)| message)
    }

    pub fn messages_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let lines = (self.len > 0).then(|| self.lines.values_mut()).into_iter().flatten();
        lines.flat_map(|line| line.here.iter_mut().map(|(_, message)| message))
    }

    /// The message that the key has under way, if others may be queued behind it.
    pub fn leader(&self, key: KeyId) -> Option<MessageId> {
        match self.lines.get(&key).filter(|line| line.has_parked || !line.here.is_empty())?.head {
            Head::Sent(id) => Some(id),
            _ => None,
        }
    }

    pub fn has_waiting_here(&self, key: KeyId) -> bool {
        self.backed_up.contains(&key)
    }

    /// Each key that has finished nothing since `before`, and since when.
    pub fn stuck(&self, before: Instant) -> impl Iterator<Item = (KeyId, Waiting, Instant)> {
        self.lines.iter().filter_map(move |(key, line)| {
            let why = match line.head {
                _ if line.holds > 0 => Waiting::DeadLetter,
                Head::DueAt(_) => Waiting::Retry,
                Head::Sent(id) if line.progress.0 < before => Waiting::App(id),
                _ => return None,
            };
            Some((*key, why, line.progress.0))
        })
    }

    pub fn next_step(&mut self) -> Option<Step<T>> {
        self.steps.pop_front()
    }

    /// The next key whose first parked message is to be read, and given to [`Self::read`].
    pub fn next_read(&mut self) -> Option<KeyId> {
        while self.reads < MAX_READS && !self.is_closed {
            let key = self.to_read.pop_front()?;
            if let Some(line) = self.lines.get_mut(&key).filter(|line| line.head == Head::ToBeRead) {
                (line.head, self.reads) = (Head::BeingRead { stale: false }, self.reads + 1);
                return Some(key);
            }
        }
        None
    }

    pub fn deadline(&self) -> Option<Instant> {
        let look = (self.len > 0).then_some(self.look_at);
        self.due.first().map(|(at, _)| *at).into_iter().chain(look).min()
    }

    pub fn tick(&mut self, now: Instant, can_park: bool, needs_room: bool) {
        (self.can_park, self.needs_room) = (can_park, needs_room);
        while let Some((at, key)) = self.due.first().copied().filter(|(at, _)| *at <= now) {
            self.due.pop_first();
            self.change(now, key, |line| line.head = if line.head == Head::DueAt(at) { Head::Idle } else { line.head });
        }
        if now >= self.look_at {
            self.look_at = now + LOOK_FOR_STUCK_EVERY;
            Vec::from_iter(self.backed_up.iter().copied()).into_iter().for_each(|key| self.change(now, key, |_| {}));
        }
    }

    /// Every earlier message of the key must have arrived, or be finished or parked.
    pub fn arrived(&mut self, now: Instant, place: Place, message: T) {
        self.len += 1;
        if self.lines.get(&place.key).is_some_and(|line| line.head == Head::ToBeRead && line.floor.is_none()) {
            self.to_read.push_front(place.key);
        }
        self.change(now, place.key, |line| {
            let index = line.here.partition_point(|(other, _)| other.sequence <= place.sequence);
            line.here.insert(index, (place, message));
        });
    }

    /// The app has accepted it, or it is a dead letter; and if it was parked, it no longer is.
    pub fn finished(&mut self, now: Instant, place: Place) {
        self.change(now, place.key, |line| {
            if line.head == Head::Sent(place.id) {
                (line.head, line.progress) = (Head::Idle, (now, now - line.progress.0));
            }
        });
    }

    /// A message that was sent has been parked as its key's head, to be retried.
    pub fn head_parked(&mut self, now: Instant, place: Place, due: Instant) {
        self.due.insert((due, place.key));
        self.change(now, place.key, |line| {
            line.has_parked = true;
            line.head = if line.head == Head::Sent(place.id) { Head::DueAt(due) } else { line.head };
        });
    }

    /// The end of a [`Step::Park`]. A copy that is not `confirmed` may be stored even so.
    pub fn parked(&mut self, now: Instant, place: Place, confirmed: bool) {
        let mut copied = None;
        self.can_park &= confirmed;
        self.change(now, place.key, |line| {
            let index = line.here.iter().position(|(other, _)| *other == place).filter(|_| confirmed);
            (line.parking, copied) = (None, index.and_then(|index| line.here.remove(index)));
            line.head = match line.head {
                Head::AwaitsCopy => Head::Idle,
                Head::BeingRead { .. } => Head::BeingRead { stale: true },
                head => head,
            };
        });
        if let Some((_, message)) = copied {
            self.len -= 1;
            self.steps.push_back(Step::Ack(message));
        }
    }

    /// The end of a read.
    pub fn read(&mut self, now: Instant, key: KeyId, first: Option<First<T>>) {
        self.reads -= 1;
        let Some(line) = self.lines.get_mut(&key) else { return };
        let is_stale = std::mem::replace(&mut line.head, Head::Idle) == Head::BeingRead { stale: true };
        line.floor = line.floor.max(Some(first.as_ref().and_then(|first| first.queue_begins).unwrap_or(0)));
        let oldest_here = line.here.front().map(|(place, _)| *place);
        match first {
            _ if self.is_closed => {}
            None if line.parking.is_some() => line.head = Head::AwaitsCopy,
            None => line.has_parked = is_stale,
            Some(_) if line.holds > 0 => {}
            // An earlier sidecar had it under way while it parked those behind it.
            Some(first) if oldest_here.is_some_and(|here| here.sequence < first.place.sequence) => {
                match oldest_here.map(|here| here.id) == line.parking {
                    true => line.head = Head::AwaitsCopy,
                    false => self.send_from_here(key),
                }
            }
            Some(first) if first.due > now && !std::mem::take(&mut line.is_hurried) => {
                line.head = Head::DueAt(first.due);
                self.due.insert((first.due, key));
            }
            Some(first) => {
                (line.head, line.is_hurried) = (Head::Sent(first.place.id), false);
                self.steps.push_back(Step::Send(first.message));
            }
        }
        self.change(now, key, |_| {});
    }

    /// The retry queue has messages of this key, which this sidecar may not have parked.
    pub fn found_parked(&mut self, now: Instant, key: KeyId) {
        self.change(now, key, |line| {
            if !std::mem::replace(&mut line.has_parked, true) {
                line.floor = None;
            }
        });
    }

    /// An operator has taken a parked message of the key away or, with `hurry`, wants its head sent now.
    /// Tells whether the key can go on.
    pub fn wake(&mut self, now: Instant, key: KeyId, hurry: bool) -> bool {
        let is_held = self.lines.get(&key).is_some_and(|line| line.holds > 0);
        self.change(now, key, |line| {
            line.is_hurried |= hurry && !is_held && !matches!(line.head, Head::Sent(_));
            line.head = if matches!(line.head, Head::DueAt(_)) { Head::Idle } else { line.head };
        });
        !is_held
    }

    pub fn hold(&mut self, now: Instant, key: KeyId) {
        self.change(now, key, |line| line.holds += 1);
    }

    pub fn release(&mut self, now: Instant, key: KeyId) {
        self.change(now, key, |line| (line.holds, line.progress.0) = (line.holds.saturating_sub(1), now));
    }

    /// Takes no more steps, and gives up every message whose copy is not under way.
    pub fn close(&mut self) -> Vec<T> {
        self.is_closed = true;
        let mut messages = Vec::new();
        for key in &self.backed_up {
            let Some(line) = self.lines.get_mut(key) else { continue };
            for (place, message) in std::mem::take(&mut line.here) {
                match line.parking == Some(place.id) {
                    true => line.here.push_back((place, message)),
                    false => messages.push(message),
                }
            }
        }
        self.len -= messages.len();
        messages
    }

    /// Makes a change, and takes the steps that follow from it.
    fn change(&mut self, now: Instant, key: KeyId, change: impl FnOnce(&mut Line<T>)) {
        let line = self.lines.entry(key).or_insert_with(|| Box::new(Line::new(now)));
        change(line);
        if self.is_closed {
            return;
        }
        if line.head == Head::Idle && line.has_parked && (line.holds == 0 || line.floor.is_none()) {
            line.head = Head::ToBeRead;
            self.to_read.push_back(key);
        } else if line.head == Head::Idle && line.holds == 0 {
            self.send_from_here(key);
        }
        let Some(line) = self.lines.get_mut(&key) else { return };
        if let Some(place) = self.can_park.then(|| line.next_to_park(now, self.needs_room)).flatten() {
            (line.parking, line.has_parked) = (Some(place.id), true);
            self.steps.push_back(Step::Park(place));
        }
        if !line.here.is_empty() {
            self.backed_up.insert(key);
            return;
        }
        self.backed_up.remove(&key);
        line.here.shrink_to_fit();
        if line.head == Head::Idle && !line.has_parked && line.holds == 0 {
            self.lines.remove(&key);
        }
    }

    fn send_from_here(&mut self, key: KeyId) {
        let Some(line) = self.lines.get_mut(&key) else { return };
        if let Some((place, message)) = line.here.pop_front() {
            (line.head, self.len) = (Head::Sent(place.id), self.len - 1);
            self.steps.push_back(Step::Send(message));
        }
    }
}

impl<T> Line<T> {
    fn new(now: Instant) -> Self {
        Self {
            here: VecDeque::new(),
            head: Head::Idle,
            has_parked: false,
            floor: Some(0),
            parking: None,
            holds: 0,
            is_hurried: false,
            progress: (now, Duration::ZERO),
        }
    }

    fn next_to_park(&self, now: Instant, needs_room: bool) -> Option<Place> {
        let waits_long = self.holds > 0 || matches!(self.head, Head::DueAt(due) if due > now + STUCK);
        let (since, pace) = self.progress;
        let holds_others_up = now >= since + STUCK || pace.mul_f64(self.here.len() as f64) > LONG_QUEUE;
        let floor = self.floor.filter(|_| self.parking.is_none() && (waits_long || (needs_room && holds_others_up)))?;
        self.here.iter().map(|(place, _)| *place).find(|place| place.sequence > floor)
    }
}
