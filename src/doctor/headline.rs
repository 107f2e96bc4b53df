//! The verdict on a consumer that has no finding above info.

use super::consumer_samples::ConsumerSamples;
use super::measure::{Backlog, KEEPING_UP, Measures, Rates};
use crate::util::text::{count, number, seconds};

/// As a share of the acks.
const MANY_REPEATS: f64 = 0.5;

/// Why the window does not show that all is well, if it does not.
pub fn doubt(samples: &ConsumerSamples, measures: Option<&Measures>) -> Option<String> {
    let Some((measures, (_, last))) = measures.zip(samples.infos.last()) else {
        return Some("it has only just been seen".into());
    };
    let (Backlog { pending, unacknowledged, .. }, window) =
        (measures.backlog, seconds(measures.window.round().max(1.0)));
    let may_time_out =
        samples.sidecars.is_empty() && measures.window < 2.0 * last.config.shortest_ack_wait().as_secs_f64();
    let unasked = measures.acks.as_ref().map_or(0.0, |acks| measures.redelivered - acks.naks as f64);
    if measures.acked == 0.0 && pending + unacknowledged > 0 {
        Some(format!("it has finished nothing in {window}, with {} unacknowledged", number(unacknowledged as f64)))
    } else if let Some(pause) = measures.stopped_for {
        Some(format!("it has finished nothing for {}, although messages wait", seconds(pause.round())))
    } else if measures.holds_long() && may_time_out {
        Some(format!("its workers hold a message for much of these {window}, and ack_wait may yet run out"))
    } else if samples.sidecars.is_empty() && unasked >= (MANY_REPEATS * measures.acked).max(1.0) {
        Some(format!(
            "{} came again in {window}, and no nak asked for that",
            count(unasked as u64, "message", "messages")
        ))
    } else {
        let grows = measures.backlogged && measures.rates.acks < KEEPING_UP * measures.rates.arrivals;
        grows.then(|| format!("its backlog has grown in {window}, which may be only a burst"))
    }
}

/// For a consumer with no finding above info. Ends a sentence that starts with the consumer's name.
pub fn healthy(measures: &Measures) -> String {
    let is_idle = measures.rates.arrivals + measures.rates.acks == 0.0
        && measures.backlog.pending + measures.backlog.unacknowledged == 0;
    let Backlog { retries_waiting, queued, .. } = measures.backlog;
    let places = [(retries_waiting.unwrap_or(0), "the retry queue"), (queued, "its replay queue")];
    let places = places.into_iter().filter(|(messages, _)| *messages > 0);
    let elsewhere = places.map(|(messages, place)| format!("{} in {place}", count(messages, "message", "messages")));
    match (is_idle, elsewhere.collect::<Vec<_>>().join(" and ").as_str()) {
        (true, "") if retries_waiting.is_some() => "is idle, with nothing to do".into(),
        (true, "") => "has nothing pending or unacknowledged".into(),
        (true, elsewhere) => format!("has nothing pending, but {elsewhere}"),
        (false, "") => pace(measures),
        (false, elsewhere) => format!("{}; it has {elsewhere}", pace(measures)),
    }
}

fn pace(measures: &Measures) -> String {
    let (Rates { arrivals, acks, drain_seconds, .. }, pending) = (measures.rates, measures.backlog.pending);
    match drain_seconds {
        Some(drain) if drain > 1.0 && pending > 0 => {
            format!("is healthy, and will clear its backlog of {} in about {}", number(pending as f64), seconds(drain))
        }
        _ if pending as f64 > acks => {
            format!("shows no lasting fault, but has a backlog of {}", number(pending as f64))
        }
        _ => format!("is healthy, and keeps up with {} a second", number(arrivals.max(acks))),
    }
}
