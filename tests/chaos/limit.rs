//! The limit of the sidecars' stream, and which messages it can remove.
//!
//! It is set when the stream is created: a sidecar cannot guard against a limit that is not there yet.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::cluster::UNDER_WAY;
use crate::message::{self, SUBJECT_CYCLE};

/// Shorter than a tenant's outage can be, and than the backlog after several faults in a row.
const MAX_AGE: SignedDuration = SignedDuration::from_secs(6);

#[derive(Clone, Copy, PartialEq)]
pub enum Limit {
    None,
    /// Only the newest of a subject is kept. That spares seven in eight, for which any loss still shows.
    Subject,
    Age,
}

impl Limit {
    pub const ALL: [Self; 3] = [Self::None, Self::Subject, Self::Age];

    pub fn name(self) -> &'static str {
        ["none", "subject", "age"][self as usize]
    }

    pub fn configure(self, stream: &mut Value) {
        match self {
            Self::None => {}
            Self::Subject => stream["max_msgs_per_subject"] = json!(1),
            Self::Age => stream["max_age"] = json!(MAX_AGE.as_nanos() as u64),
        }
    }

    /// The earliest that it can have removed a message, if ever. `sent` has the time of each number, from 1.
    pub fn earliest_removal(self, number: u64, sent: &[Timestamp], confirmed: &HashSet<u64>) -> Option<Timestamp> {
        let sent = |number: u64| sent.get(number as usize - 1).copied();
        let own = sent(number).filter(|_| !message::is_native(number))?;
        match self {
            Self::Age => Some(own + MAX_AGE),
            Self::Subject if message::shares_subject(number) => {
                // An earlier message whose receipt never came may have been stored after this one.
                let earlier = (number % SUBJECT_CYCLE..number).step_by(SUBJECT_CYCLE as usize);
                let mut unconfirmed = earlier.filter(|other| !confirmed.contains(other));
                if unconfirmed.any(|other| sent(other) > Some(own - UNDER_WAY)) {
                    Some(own)
                } else {
                    sent(number + SUBJECT_CYCLE)
                }
            }
            Self::Subject | Self::None => None,
        }
    }
}
