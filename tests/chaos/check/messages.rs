//! Checks 1 to 3: what became of every confirmed message.

use std::collections::{HashMap, HashSet};

use crate::app::{BAD, CORRUPT, OUTAGE};
use crate::format::Entry;
use crate::message::{self, Kind};
use crate::native::Verdict;
use crate::process::lock;
use crate::world::{DLQ, NATIVE, ORDERS, REPLAY_STREAM, SIDECARS, World};

/// The failures that docs/outages.md needs to see before it knows an outage from bad messages.
const ENOUGH_TRAFFIC: u64 = 10;

pub fn check(world: &World, dlq: &[Entry], queued: &[Entry]) {
    let confirmed = lock(&world.confirmed).clone();
    let numbers = confirmed.iter().map(|&(number, sequence)| ((stream_of(number), sequence), number)).collect();
    for entries in lock(&world.deleted).iter().map(Vec::as_slice).chain([dlq]) {
        one_entry_per_death(world, entries);
        entries.iter().for_each(|entry| check_cause(world, entry, &numbers));
    }
    let kept: HashSet<_> = dlq.iter().chain(queued).filter_map(|entry| whole(world, entry)).collect();
    let named: HashSet<_> = dlq.iter().chain(queued).map(|entry| (entry.stream.as_str(), entry.sequence)).collect();
    let (accepted, verdicts, forfeited) = (accepted(world), lock(&world.verdicts), lock(&world.forfeited).clone());
    world.count("messages", confirmed.len() as u64);
    world.count("entries", dlq.len() as u64);
    world.count("entries_in_parts", dlq.iter().filter(|entry| !entry.get("Parts").is_empty()).count() as u64);
    world.count("entries_replayed", dlq.iter().filter(|entry| entry.get("Replays") != "0").count() as u64);
    let (uncopied, trespasses) = {
        let mut tap = lock(&world.tap);
        for (stream, entries) in [(DLQ, dlq), (REPLAY_STREAM, queued)] {
            entries.iter().for_each(|entry| tap.copies.shown("checker", (stream.into(), entry.number), &entry.subject));
        }
        world.count("numbers_given_twice", tap.copies.contradicted.len() as u64);
        (tap.acknowledged_uncopied.clone(), tap.trespasses.clone())
    };
    trespasses.into_iter().for_each(|text| world.fail("1 trespass", text));
    // A fixable message is accepted only as a replay, so it too must have been copied first.
    let is_fixable = |number: &u64| message::kind(world.settings.seed, *number) == Kind::Fixable;
    for number in uncopied.iter().filter(|number| !accepted.contains(number) || is_fixable(number)) {
        world.fail("1 early ack", format!("message {number} was acknowledged before it was processed or copied"));
    }
    if !accepted.iter().any(is_fixable) {
        world.fail("1 stuck", "no replay was processed".into());
    }
    for (number, sequence) in confirmed {
        let (stream, verdict) = (stream_of(number), verdicts.get(&number));
        if accepted.contains(&number) || verdict == Some(&Verdict::Accepted) {
            continue;
        }
        let (is_kept, has_entry) = (kept.contains(&number), named.contains(&(stream, sequence)));
        if !is_kept && forfeited.contains(&(stream.to_owned(), sequence)) {
            world.count("deleted_with_the_dlq", 1);
        } else if stream == NATIVE {
            watched(world, verdict, is_kept, has_entry);
        } else if !is_kept {
            missing(world, number, sequence, has_entry);
        }
    }
    let figure = |name| lock(&world.report).get(name);
    let (deaths, missed) = (figure("watch_exhausted"), figure("watch_exhausted_no_entry"));
    if missed > 5 + deaths / 2 {
        world.fail("1 watch", format!("{missed} of {deaths} exhausted messages have no entry"));
    }
}

fn stream_of(number: u64) -> &'static str {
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

/// The number of the message that the entry holds, byte for byte.
fn whole(world: &World, entry: &Entry) -> Option<u64> {
    let number = entry.message.as_ref().and_then(|copy| {
        let number = message::number_of(&copy.body)?;
        let original = message::make(world.settings.seed, number);
        (copy.subject == original.subject && copy.headers == original.headers && copy.body == original.body)
            .then_some(number)
    });
    if number.is_none() && entry.get("Payload-Missing").is_empty() {
        let fault = if entry.message.is_some() { "differs from what was published" } else { "lacks a part" };
        world.fail("1 whole", format!("{} {fault}", entry.place()));
    }
    number
}

/// What `watch` misses is only measured, short of missing most: it promises nothing.
fn watched(world: &World, verdict: Option<&Verdict>, is_kept: bool, has_entry: bool) {
    let death = match verdict {
        Some(Verdict::Terminated) => "terminated",
        None if !has_entry => return world.count("native_never_delivered", 1),
        _ => "exhausted",
    };
    world.count(&format!("watch_{death}"), 1);
    if !is_kept {
        world.count(&format!("watch_{death}_{}", if has_entry { "no_payload" } else { "no_entry" }), 1);
    }
}

/// redrive can lose a message only by acknowledging it. Any other the server has dropped, or is still holding.
fn missing(world: &World, number: u64, sequence: u64, has_entry: bool) {
    let tap = lock(&world.tap);
    let (kind, deliveries) = (message::kind(world.settings.seed, number), tap.delivered.get(&number).copied());
    let text =
        format!("message {number} ({kind:?}, {ORDERS} sequence {sequence}, {} deliveries)", deliveries.unwrap_or(0));
    let limit = u64::try_from(world.settings.max_deliver).ok();
    let is_acknowledged = tap.acknowledged.contains(&number);
    let figure = match deliveries {
        _ if !has_entry && tap.copies.has(ORDERS, sequence) => "server_dropped_copy",
        // An ack that the link swallowed leaves it to the advisory, and to a retention that may drop the message.
        _ if has_entry && limit.is_some() && world.settings.retention != "limits" => "max_deliver_no_payload",
        _ if is_acknowledged || has_entry => "lost",
        // Deliveries into a link that was already cut are not seen, so this count may fall short of the limit.
        Some(_) if limit.is_some() => "max_deliver_no_entry",
        Some(_) => "server_never_redelivered",
        None => "server_never_delivered",
    };
    match figure {
        "lost" => world.fail("1 lost", format!("{text} was neither processed nor kept")),
        _ if figure.starts_with("server") => world.fail("1 lost by the server", format!("{figure}: {text}")),
        _ => world.log(&format!("{figure}: {text}")),
    }
    world.count(figure, 1);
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
            world.fail("2 twice", format!("{} and {} are one death", other.place(), entry.place()));
        }
        others.push(entry);
    }
}

fn check_cause(world: &World, entry: &Entry, numbers: &HashMap<(&str, u64), u64>) {
    let copied = entry.message.as_ref().and_then(|copy| message::number_of(&copy.body));
    let Some(number) = copied.or(numbers.get(&(entry.stream.as_str(), entry.sequence)).copied()) else { return };
    let kind = message::kind(world.settings.seed, number);
    let is_replayed_fixable = kind == Kind::Fixable && entry.get("Replays") != "0";
    if !matches!(kind, Kind::Good | Kind::Flaky) && !is_replayed_fixable {
        return;
    }
    let [reason, error, attempts, died] = ["Reason", "Error", "Attempts", "Died"].map(|name| entry.get(name));
    let text = format!("{}, {kind:?}, died at {died} after {attempts} attempts: {reason} {error:?}", entry.place());
    let traffic = error.strip_prefix(OUTAGE).and_then(|count| count.parse::<u64>().ok());
    if entry.stream == NATIVE && reason == "terminated" {
        world.fail("3 undeserved", text);
    } else if entry.stream == NATIVE {
        world.count("native_good_exhausted", 1);
    } else if is_replayed_fixable && error != BAD {
        // A replay gets one attempt.
        world.count("replays_returned_by_a_fault", 1);
    } else if world.settings.max_deliver > 0 && !is_replayed_fixable {
        world.count("max_deliver_good_dead", 1);
    } else if traffic.is_some_and(|requests| requests < ENOUGH_TRAFFIC) {
        world.log(&format!("in an outage with little traffic: {text}"));
        world.count("dead_in_quiet_outage", 1);
    } else {
        world.fail("3 undeserved", text);
    }
}
