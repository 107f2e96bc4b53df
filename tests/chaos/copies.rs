//! Which copies in redrive's streams must still be there: those that a server confirmed, and nobody asked to remove.
//!
//! A removal names a number, and replicas that have drifted give one number to different messages. So a removal is
//! taken to mean the message that a server last showed that client under the number.
//!
//! A subject here is an entry's [identity](crate::format::Fields::identity).

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use crate::world::DLQ;

/// A stream, and a sequence in it.
pub type Place = (String, u64);

/// The original of the entry on this subject.
pub fn original(subject: &str) -> Option<Place> {
    let ["redrive", "dlq" | "replay" | "retry", stream, _, sequence, _] = subject.split('.').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    Some((stream.into(), sequence.parse().ok()?))
}

#[derive(Default)]
pub struct Copies {
    /// By subject.
    standing: HashMap<String, Place>,
    /// By link and place: the subject.
    shown: HashMap<(String, Place), String>,
    /// What each place was first said to hold.
    holders: HashMap<Place, String>,
    /// Places that were later said to hold something else, which only replicas that have drifted do.
    pub contradicted: HashSet<Place>,
    /// The originals of which a server has confirmed or shown a copy.
    pub ever_stored: HashSet<Place>,
    /// And when it last did, of a copy in the DLQ.
    pub in_dlq: HashMap<Place, Instant>,
}

impl Copies {
    pub fn confirmed(&mut self, link: &str, place: Place, subject: &str) {
        self.standing.insert(subject.into(), place.clone());
        self.shown(link, place, subject);
    }

    pub fn shown(&mut self, link: &str, place: Place, subject: &str) {
        if self.holders.entry(place.clone()).or_insert_with(|| subject.into()) != subject {
            self.contradicted.insert(place.clone());
        }
        self.ever_stored.extend(original(subject));
        self.in_dlq.extend(original(subject).filter(|_| place.0 == DLQ).zip(Some(Instant::now())));
        self.shown.insert((link.into(), place), subject.into());
    }

    pub fn removal_asked(&mut self, link: &str, place: Place) {
        match self.shown.get(&(link.into(), place.clone())) {
            Some(subject) => drop(self.standing.remove(subject)),
            None => self.standing.retain(|_, other| *other != place),
        }
    }

    /// Its numbers start again, so a removal by an old one is the client's own fault.
    pub fn stream_deleted(&mut self, stream: &str) {
        self.standing.retain(|_, place| place.0 != stream);
        self.shown.retain(|(_, place), _| place.0 != stream);
    }

    /// For when no answer from a deleted stream can still be on its way.
    pub fn forget_numbers(&mut self, stream: &str) {
        self.holders.retain(|place, _| place.0 != stream);
        self.contradicted.retain(|place| place.0 != stream);
    }

    /// Whether an entry stands for this sequence of a stream.
    pub fn has(&self, stream: &str, sequence: u64) -> bool {
        self.standing.keys().filter_map(|subject| original(subject)).any(|place| place == (stream.into(), sequence))
    }
}
