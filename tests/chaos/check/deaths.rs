//! Checks 2 and 3: each death has one entry, and only a message that deserves it is dead.

use std::collections::HashMap;

use jiff::Timestamp;

use super::outcomes::Outcomes;
use crate::format::Entry;
use crate::message::{self, Kind};
use crate::process::lock;
use crate::world::{NATIVE, World};

/// Of what the DLQ held at one time.
pub fn check(world: &World, entries: &[Entry], outcomes: &Outcomes) {
    one_entry_per_death(world, entries);
    for entry in entries {
        check_cause(world, entry, outcomes);
        if entry.get("Replays") != "0" && entry.get("First-Reason").is_empty() {
            world.fail("1 whole", format!("{} was replayed, and lacks its first cause", entry.place()));
        }
    }
}

fn one_entry_per_death(world: &World, entries: &[Entry]) {
    let mut deaths = HashMap::new();
    for entry in entries {
        let death = ["Stream", "Consumer", "Sequence", "Replays"].map(|name| entry.get(name));
        let others: &mut Vec<&Entry> = deaths.entry(death).or_default();
        // An entry without its payload has no publish time to set it apart.
        let times = |other: &Entry| [other.get("Published"), entry.get("Published")];
        if let Some(other) =
            others.iter().find(|other| matches!(times(other), [a, b] if a == b || a.is_empty() || b.is_empty()))
        {
            world.count("doubled", 1);
            world.fail("2 twice", format!("{} and {} are one death", other.place(), entry.place()));
        }
        others.push(entry);
    }
}

fn check_cause(world: &World, entry: &Entry, outcomes: &Outcomes) {
    let copied = entry.message.as_ref().and_then(|copy| message::number_of(&copy.body));
    let named = outcomes.numbers.get(&(entry.stream.as_str(), entry.sequence)).copied();
    let Some(number) = copied.or(named) else { return };
    let (kind, is_replayed) = (message::kind(world.settings.seed, number), entry.get("Replays") != "0");
    if !(matches!(kind, Kind::Good | Kind::Flaky) || (kind == Kind::Fixable && is_replayed)) {
        return;
    }
    let [reason, error, attempts, died] = ["Reason", "Error", "Attempts", "Died"].map(|name| entry.get(name));
    let text = format!("{}, {kind:?}, died at {died} after {attempts} attempts: {reason} {error:?}", entry.place());
    if entry.stream == NATIVE && reason != "terminated" {
        world.count("native_good_exhausted", 1);
    } else if !is_replayed && is_due_to_limits(world, entry, number, outcomes) {
        world.log(&format!("removed by the limits: {text}"));
        let figure = match copied {
            _ if outcomes.accepted.contains(&number) => "removed_dead_accepted",
            Some(_) => "removed_dead_whole",
            // Check 1 judges it, and counts it with those that no sidecar could keep.
            None => "removed_dead_no_payload",
        };
        world.count(figure, 1);
    } else {
        world.count("healthy_dead", 1);
        let removable = outcomes.removable.get(&number).map_or("never".into(), Timestamp::to_string);
        world.fail("3 undeserved", format!("{text}; stored at {}, removable from {removable}", entry.stored));
    }
}

/// The stream had removed it by then. But an advisory is no death while the sidecar that finished it can say so.
fn is_due_to_limits(world: &World, entry: &Entry, number: u64, outcomes: &Outcomes) -> bool {
    let Some((died, removed)) = entry.fields.time("Died").zip(outcomes.removable.get(&number)) else { return false };
    let tap = lock(&world.tap);
    let is_finished = outcomes.accepted.contains(&number) && tap.acknowledged.contains(&number);
    // It is asked when the advisory has its turn, which can be long after the removal.
    let could_say_so = is_finished && tap.deliveries.is_undisturbed(number, entry.stored);
    died >= *removed && !(entry.message.is_none() && could_say_so)
}
