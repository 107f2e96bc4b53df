//! Which message is wanted, and what comes back.

use serde_json::{Value, json};

use crate::message::{Message, Time};

/// A message as a stream holds it.
#[derive(Clone, Debug)]
pub struct Stored {
    pub sequence: u64,
    pub time: Time,
    pub message: Message,
}

/// Which stored message to get.
#[derive(Clone, Copy, Debug)]
pub enum Lookup<'a> {
    Sequence(u64),
    /// The newest on these subjects.
    Last(&'a str),
    /// The first on these subjects, from this sequence on.
    Next(&'a str, u64),
}

impl Lookup<'_> {
    pub(super) fn request(self) -> Value {
        match self {
            Self::Sequence(sequence) => json!({ "seq": sequence }),
            Self::Last(subject) => json!({ "last_by_subj": subject }),
            Self::Next(subject, from) => json!({ "next_by_subj": subject, "seq": from }),
        }
    }
}
