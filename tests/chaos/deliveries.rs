//! Which sidecar last had each message, and what befell that sidecar. That tells whether it could have kept the body.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use jiff::{SignedDuration, Timestamp};

/// The longest from a server's sending to a sidecar's reading: a delayed link, and a frozen sidecar.
const ON_ITS_WAY: SignedDuration = SignedDuration::from_secs(5);
/// How long after a fault of the retry stream a sidecar may still take it for unusable.
const RECOVERY: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Interruption {
    /// Killed, or told to stop.
    Ended,
    Frozen,
    Thawed,
    Disconnected,
}

struct Delivery {
    link: String,
    at: Timestamp,
    /// The highest that the server has given.
    count: u64,
    naked: Option<Timestamp>,
}

#[derive(Default)]
pub struct Deliveries {
    /// By the message's number.
    last: HashMap<u64, Delivery>,
    interruptions: Vec<(String, Interruption, Timestamp)>,
    /// The sequences that a sidecar has tried to write to the retry stream.
    pub moves_tried: HashSet<u64>,
    /// Those of them that a server confirmed.
    pub moves_confirmed: HashSet<u64>,
    pub retry_stream_faults: Vec<Range<Timestamp>>,
}

impl Deliveries {
    pub fn delivered(&mut self, link: &str, number: u64, count: u64) {
        let count = count.max(self.count(number).unwrap_or(0));
        self.last.insert(number, Delivery { link: link.into(), at: Timestamp::now(), count, naked: None });
    }

    pub fn naked(&mut self, link: &str, number: u64) {
        if let Some(last) = self.last.get_mut(&number).filter(|last| last.link == link) {
            last.naked = Some(Timestamp::now());
        }
    }

    pub fn interrupted(&mut self, link: &str, how: Interruption) {
        self.interruptions.push((link.into(), how, Timestamp::now()));
    }

    /// Nothing if no server sent it to a sidecar.
    pub fn count(&self, number: u64) -> Option<u64> {
        Some(self.last.get(&number)?.count)
    }

    /// For a report.
    pub fn describe(&self, number: u64) -> String {
        self.last.get(&number).map_or("never delivered".into(), |Delivery { link, at, count, .. }| {
            format!("delivery {count} to {link} at {at:.3}")
        })
    }

    fn after<'a>(&'a self, last: &'a Delivery) -> impl Iterator<Item = (Interruption, Timestamp)> + 'a {
        let own = self.interruptions.iter().filter(|(link, _, at)| *link == last.link && *at >= last.at);
        own.map(|(_, how, at)| (*how, *at))
    }

    /// Why no sidecar could keep a message that the stream's limits removed. Nothing if one could.
    pub fn why_not_kept(&self, number: u64, sequence: u64) -> Option<&'static str> {
        if self.moves_confirmed.contains(&sequence) {
            return None;
        }
        let Some(last) = self.last.get(&number) else { return Some("undelivered") };
        if let Some(naked) = last.naked {
            let in_fault = self.retry_stream_faults.iter().any(|it| (it.start..it.end + RECOVERY).contains(&naked));
            return (in_fault || self.moves_tried.contains(&sequence)).then_some("without_retry_queue");
        }
        self.after(last).find_map(|(how, at)| match how {
            Interruption::Ended => Some("with_its_sidecar"),
            Interruption::Disconnected if at < last.at + ON_ITS_WAY => Some("on_its_way"),
            _ => None,
        })
    }

    /// Whether it was delivered once, to a sidecar that could be asked about it until `end`.
    pub fn is_undisturbed(&self, number: u64, end: Timestamp) -> bool {
        let Some(last) = self.last.get(&number) else { return false };
        let before = |wanted| {
            let earlier = self.interruptions.iter().filter(|(link, _, at)| *link == last.link && *at < last.at);
            earlier.filter(|(_, how, _)| *how == wanted).count()
        };
        let was_frozen = before(Interruption::Frozen) > before(Interruption::Thawed);
        last.count == 1 && !was_frozen && self.after(last).all(|(_, at)| at > end)
    }
}
