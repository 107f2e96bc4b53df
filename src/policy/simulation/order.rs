//! The barrier and the sequencer, through takeovers, lost deliveries and acks, and copies that fail or land unheard.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::server::id;
use crate::message::KeyId;
use crate::policy::{Barrier, First, MessageId, Place, Sequencer, Source, Step};

const MESSAGES: u64 = 400;
const KEYS: u64 = 7;
const WINDOW: usize = 40;
const ACK_WAIT: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(10);

/// What outlasts a sidecar. A message is its sequence.
#[derive(Default)]
struct Streams {
    delivered: u64,
    deliveries: u64,
    /// With when each comes again.
    unacknowledged: BTreeMap<u64, Instant>,
    /// By entry number: the message, and a head's due time.
    parked: BTreeMap<u64, (u64, Option<Instant>)>,
    entries: u64,
    finished: BTreeSet<u64>,
    violations: usize,
}

enum Task {
    Request(Place),
    Copy(Place),
    Read(KeyId),
    /// The answer to a read takes a while too.
    Found(KeyId, Option<First<Place>>),
}

struct Sidecar {
    barrier: Barrier<Place>,
    sequencer: Sequencer<Place>,
    has_listed: bool,
    held: BTreeSet<u64>,
    tasks: VecDeque<Task>,
}

fn key_of(sequence: u64) -> KeyId {
    KeyId(fastrand::Rng::with_seed(sequence).u64(..KEYS))
}

impl Streams {
    fn pull(&mut self, now: Instant) -> Option<(u64, bool)> {
        let again = self.unacknowledged.iter().find(|(_, due)| **due <= now).map(|(sequence, _)| *sequence);
        let has_new = self.delivered < MESSAGES && self.unacknowledged.len() < WINDOW;
        let sequence = again.or(has_new.then_some(self.delivered + 1))?;
        (self.delivered, self.deliveries) = (self.delivered.max(sequence), self.deliveries + 1);
        self.unacknowledged.insert(sequence, now + ACK_WAIT);
        Some((sequence, again.is_none()))
    }

    fn park(&mut self, sequence: u64, due: Option<Instant>) {
        self.entries += 1;
        self.parked.insert(self.entries, (sequence, due));
    }

    fn first(&self, now: Instant, key: KeyId) -> Option<First<Place>> {
        let all = self.parked.iter().filter(|(_, (sequence, _))| key_of(*sequence) == key);
        let queued = all.clone().find(|(_, (_, due))| due.is_none());
        let (entry, &(sequence, due)) =
            all.filter(|(_, (_, due))| due.is_some()).chain(queued).min_by_key(|(_, it)| it.0)?;
        let place = Place { key, sequence, id: MessageId { source: Source::Parked, ..id(*entry) } };
        Some(First { place, due: due.unwrap_or(now), message: place, queue_begins: queued.map(|(_, it)| it.0) })
    }

    fn check_first_send(&mut self, place: Place) {
        let is_unfinished = |earlier: &u64| key_of(*earlier) == place.key && !self.finished.contains(earlier);
        self.violations += usize::from((1..place.sequence).any(|earlier| is_unfinished(&earlier)));
    }
}

impl Sidecar {
    fn new(now: Instant) -> Self {
        let (held, tasks) = Default::default();
        Self { barrier: Barrier::new(now), sequencer: Sequencer::new(now), has_listed: false, held, tasks }
    }

    fn take_in(&mut self, now: Instant, streams: &mut Streams, random: &mut fastrand::Rng, counts_deliveries: bool) {
        for _ in 0..self.barrier.wanted(now).unwrap_or(3) {
            let Some((sequence, is_new)) = streams.pull(now).filter(|_| random.u8(..60) > 0) else { continue };
            if counts_deliveries {
                self.barrier.count(now, streams.deliveries, is_new, ACK_WAIT);
            }
            let place = Place { key: key_of(sequence), sequence, id: id(sequence) };
            if let Some(place) = self.held.insert(sequence).then(|| self.barrier.pass(place.id, place)).flatten() {
                self.sequencer.arrived(now, place, place);
            }
        }
        let missing = streams.unacknowledged.len().saturating_sub(self.held.len());
        if let Some(opening) = self.barrier.described(now, streams.deliveries, missing, ACK_WAIT) {
            assert_eq!(opening.missing, 0);
            if !std::mem::replace(&mut self.has_listed, true) {
                streams.parked.values().for_each(|(sequence, _)| self.sequencer.found_parked(now, key_of(*sequence)));
            }
            opening.messages.into_iter().for_each(|place| self.sequencer.arrived(now, place, place));
        }
        streams.unacknowledged.extend(self.held.iter().map(|sequence| (*sequence, now + ACK_WAIT)));
    }

    fn work(&mut self, now: Instant, streams: &mut Streams, random: &mut fastrand::Rng) {
        self.sequencer.tick(now, true, self.held.len() > WINDOW / 2);
        self.tasks.extend(std::iter::from_fn(|| self.sequencer.next_read()).map(Task::Read));
        while let Some(step) = self.sequencer.next_step() {
            match step {
                Step::Send(place) => {
                    streams.check_first_send(place);
                    self.tasks.push_back(Task::Request(place));
                }
                Step::Park(place) => self.tasks.push_back(Task::Copy(place)),
                Step::Ack(place) => self.acknowledge(place, streams, random),
            }
        }
        for task in std::mem::take(&mut self.tasks) {
            match task {
                // One key is slow enough to be parked while its message is under way.
                Task::Request(place) if place.key == KeyId(0) && random.u8(..40) > 0 => self.tasks.push_back(task),
                _ if random.bool() => self.tasks.push_back(task),
                Task::Request(place) if random.u8(..10) == 0 => {
                    let due = now + TICK * random.u32(..200);
                    streams.park(place.sequence, Some(due));
                    self.acknowledge(place, streams, random);
                    self.sequencer.head_parked(now, place, due);
                }
                Task::Request(place) => {
                    streams.finished.insert(place.sequence);
                    self.acknowledge(place, streams, random);
                    self.sequencer.finished(now, place);
                }
                Task::Copy(place) => {
                    let is_confirmed = random.u8(..10) > 0;
                    if is_confirmed || random.bool() {
                        streams.park(place.sequence, None);
                    }
                    self.sequencer.parked(now, place, is_confirmed);
                }
                Task::Read(key) => self.tasks.push_back(Task::Found(key, streams.first(now, key))),
                Task::Found(key, first) => self.sequencer.read(now, key, first),
            }
        }
    }

    fn acknowledge(&mut self, place: Place, streams: &mut Streams, random: &mut fastrand::Rng) {
        if place.id.source == Source::Parked {
            streams.parked.remove(&place.id.sequence);
        } else if self.held.remove(&place.sequence) && random.u8(..40) > 0 {
            streams.unacknowledged.remove(&place.sequence);
        }
    }
}

fn run(seed: u64, counts_deliveries: bool) -> Streams {
    let (mut now, mut random, mut streams) = (Instant::now(), fastrand::Rng::with_seed(seed), Streams::default());
    let mut sidecar = Sidecar::new(now);
    for _ in 0..100_000 {
        now += TICK;
        if random.u16(..400) == 0 {
            sidecar = Sidecar::new(now);
        }
        sidecar.take_in(now, &mut streams, &mut random, counts_deliveries);
        sidecar.work(now, &mut streams, &mut random);
        if streams.delivered == MESSAGES && streams.unacknowledged.is_empty() && streams.parked.is_empty() {
            break;
        }
    }
    streams
}

#[test]
fn no_message_is_first_sent_before_its_predecessor_is_finished() {
    for seed in 0..100 {
        let streams = run(seed, true);
        assert_eq!(
            (streams.violations, streams.finished.len() as u64, streams.parked.len()),
            (0, MESSAGES, 0),
            "seed {seed}"
        );
        assert!(streams.entries > 0);
    }
}

#[test]
fn the_check_fails_if_lost_deliveries_go_unnoticed() {
    assert!((0..5).map(|seed| run(seed, false).violations).sum::<usize>() > 0);
}
