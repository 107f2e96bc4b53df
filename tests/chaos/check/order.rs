//! Check 7: no message was first sent before its key's last one was accepted, or was being written to the DLQ.

use std::collections::{BTreeMap, HashMap};

use crate::app::{self, ACCEPTED};
use crate::message;
use crate::process::lock;
use crate::world::{ORDERS, SIDECARS, World};

pub fn check(world: &World) {
    let (mut seen, mut accepted) = (HashMap::new(), HashMap::new());
    for index in 0..SIDECARS {
        for line in std::fs::read_to_string(app::timeline(&world.home, index)).unwrap().lines() {
            let [number, nanos, what] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
            let (times, nanos) =
                (if what == ACCEPTED { &mut accepted } else { &mut seen }, nanos.parse::<i128>().unwrap());
            times.entry(number.parse::<u64>().unwrap()).and_modify(|first| *first = nanos.min(*first)).or_insert(nanos);
        }
    }
    let deaths = lock(&world.tap).deaths.clone();
    let confirmed = lock(&world.confirmed).clone();
    let by_sequence: BTreeMap<u64, u64> = confirmed
        .into_iter()
        .filter(|(number, _)| !message::is_native(*number))
        .map(|(number, at)| (at, number))
        .collect();
    let mut last_of_key = HashMap::new();
    for (sequence, number) in by_sequence {
        let finished = accepted.get(&number).into_iter().chain(deaths.get(&sequence)).min();
        let before = last_of_key.insert(message::key(world.settings.seed, number), (sequence, finished));
        let (Some((earlier, finished)), Some(sent)) = (before, seen.get(&number)) else { continue };
        world.count("order_pairs", 1);
        if finished.is_none_or(|finished| finished > sent) {
            world.count("out_of_order", 1);
            let sent = jiff::Timestamp::from_nanosecond(*sent).unwrap();
            world.fail(
                "7 order",
                format!("{ORDERS} sequence {sequence} was sent at {sent}, before {earlier} was finished"),
            );
        }
    }
}
