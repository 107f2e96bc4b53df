//! Check 1: what became of every confirmed message.

use std::collections::HashSet;

use super::deaths;
use super::outcomes::{Outcomes, stream_of};
use crate::format::Entry;
use crate::message::{self, Kind};
use crate::native::Verdict;
use crate::process::lock;
use crate::world::{DLQ, NATIVE, ORDERS, REPLAY_STREAM, RETRY_STREAM, World};

pub fn check(world: &World, dlq: &[Entry], queued: &[Entry], waiting: &[Entry]) {
    let (outcomes, confirmed) = (Outcomes::read(world), lock(&world.confirmed).clone());
    for entries in lock(&world.deleted).iter().map(Vec::as_slice).chain([dlq]) {
        deaths::check(world, entries, &outcomes);
    }
    waiting.iter().for_each(|entry| world.fail("1 stuck", format!("{} still waits", entry.place())));
    let entries = || dlq.iter().chain(queued).chain(waiting);
    let kept: HashSet<_> = entries().filter_map(|entry| whole(world, entry)).collect();
    let named: HashSet<_> = entries().map(|entry| (entry.stream.as_str(), entry.sequence)).collect();
    let (accepted, verdicts, forfeited) = (&outcomes.accepted, lock(&world.verdicts), lock(&world.forfeited).clone());
    world.count("messages", confirmed.len() as u64);
    world.count("entries", dlq.len() as u64);
    world.count("entries_in_parts", dlq.iter().filter(|entry| !entry.get("Parts").is_empty()).count() as u64);
    world.count("entries_replayed", dlq.iter().filter(|entry| entry.get("Replays") != "0").count() as u64);
    let (uncopied, trespasses) = {
        let mut tap = lock(&world.tap);
        for (stream, entries) in [(DLQ, dlq), (REPLAY_STREAM, queued), (RETRY_STREAM, waiting)] {
            entries
                .iter()
                .for_each(|entry| tap.copies.shown("checker", (stream.into(), entry.number), &entry.identity()));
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
            missing(world, number, sequence, has_entry, outcomes.removable.contains_key(&number));
        }
    }
    let figure = |name| lock(&world.report).get(name);
    let (deaths, missed) = (figure("watch_exhausted"), figure("watch_exhausted_no_entry"));
    if missed > 5 + deaths / 2 {
        world.fail("1 watch", format!("{missed} of {deaths} exhausted messages have no entry"));
    }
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

/// redrive can lose a message by acknowledging it, or by leaving it to the stream's limits when it could have copied it.
/// Any other the server has dropped, or is still holding.
fn missing(world: &World, number: u64, sequence: u64, has_entry: bool, is_removable: bool) {
    let tap = lock(&world.tap);
    let (kind, deliveries) = (message::kind(world.settings.seed, number), tap.deliveries.count(number));
    let text =
        format!("message {number} ({kind:?}, {ORDERS} sequence {sequence}, {})", tap.deliveries.describe(number));
    let limit = u64::try_from(world.settings.max_deliver).ok();
    let is_acknowledged = tap.acknowledged.contains(&number);
    let is_removed = is_removable && !is_acknowledged && (has_entry || !tap.copies.has(ORDERS, sequence));
    if let Some(why) = tap.deliveries.why_not_kept(number, sequence).filter(|_| is_removed) {
        world.count("removed", 1);
        return world.count(&format!("removed_{why}"), 1);
    }
    let figure = match deliveries {
        _ if !has_entry && tap.copies.has(ORDERS, sequence) => "server_dropped_copy",
        // An ack that the link swallowed leaves it to the advisory, and to a retention that may drop the message.
        _ if has_entry && limit.is_some() && world.settings.retention != "limits" => "max_deliver_no_payload",
        _ if is_acknowledged || has_entry || is_removable => "lost",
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
