//! What is known of each message apart from redrive's streams: whether it was accepted, and whether it was removed.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use crate::app::CORRUPT;
use crate::message;
use crate::process::lock;
use crate::world::{NATIVE, ORDERS, SIDECARS, World};

pub struct Outcomes {
    /// Of what was confirmed, by stream and sequence.
    pub numbers: HashMap<(&'static str, u64), u64>,
    /// By a sidecar's app.
    pub accepted: HashSet<u64>,
    /// The earliest that the stream's limits can have removed each message that they can reach.
    pub removable: HashMap<u64, Timestamp>,
}

impl Outcomes {
    pub fn read(world: &World) -> Self {
        let (confirmed, sent) = (lock(&world.confirmed), lock(&world.sent));
        let numbers = confirmed.iter().map(|&(number, sequence)| ((stream_of(number), sequence), number)).collect();
        let confirmed = confirmed.iter().map(|(number, _)| *number).collect();
        let removal = |number| Some((number, world.settings.limit.earliest_removal(number, &sent, &confirmed)?));
        Self { numbers, accepted: accepted(world), removable: (1..=sent.len() as u64).filter_map(removal).collect() }
    }
}

pub fn stream_of(number: u64) -> &'static str {
    if message::is_native(number) { NATIVE } else { ORDERS }
}

fn accepted(world: &World) -> HashSet<u64> {
    let mut accepted = HashSet::new();
    for app in 0..SIDECARS {
        for line in std::fs::read_to_string(world.record_of(app)).unwrap().lines() {
            if line.contains(CORRUPT) {
                world.fail("1 whole", format!("app{app} got a body that nobody published: {line}"));
            } else if line.parse().is_ok_and(|number| !accepted.insert(number)) {
                world.count("repeats", 1);
            }
        }
    }
    accepted
}
