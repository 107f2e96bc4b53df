//! A message too big to store with its record is cut into parts.
//!
//! The parts are written first and the head last, so an entry is there whole
//! or not at all. Each write has a token of its own, so writers that race never
//! mix their parts, and parts that no head names are orphans.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;

use crate::message::{Headers, Message, Time};

/// A writer gives up on its parts after this long, and starts again.
pub const WRITE_TIME: Duration = Duration::from_secs(600);
/// So parts this old, that no head names, will never be named. The margin is for clocks that differ.
const ORPHAN_AGE: Duration = Duration::from_secs(3600);
const LARGEST_PART: usize = 512 * 1024;
/// Far above any message, and low enough that the sizes that a head claims can be added up.
pub const LARGEST_MESSAGE: usize = 256 << 20;
const LONGEST_TOKEN: usize = 64;

/// Joined, the parts are the subject, the header block and the body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parts {
    pub token: String,
    pub count: usize,
    /// The lengths of the subject and of the header block.
    pub subject: usize,
    pub headers: usize,
}

impl Parts {
    pub fn plan(message: &Message, max_payload: usize) -> Self {
        Self {
            token: format!("{}-{}", Time::now().nanos() / 1_000_000_000, crate::util::unique_token()),
            // Half, so that a leaf node or a mirror has room to add headers.
            count: message.size().div_ceil((max_payload / 2).clamp(1, LARGEST_PART)),
            subject: message.subject.len(),
            headers: message.headers.as_bytes().len(),
        }
    }

    pub fn cut(&self, message: &Message) -> impl Iterator<Item = Vec<u8>> {
        let pieces = [&message.subject[..], message.headers.as_bytes(), &message.body[..]];
        let length = message.size().div_ceil(self.count.max(1));
        (0..self.count).map(move |index| {
            let (mut skip, mut part) = (index * length, Vec::with_capacity(length));
            for piece in pieces {
                let rest = piece.get(skip..).unwrap_or_default();
                part.extend_from_slice(&rest[..rest.len().min(length - part.len())]);
                skip = skip.saturating_sub(piece.len());
            }
            part
        })
    }

    /// `None` unless the bytes are as long as the head says.
    pub fn join(&self, mut whole: Bytes, size: usize) -> Option<Message> {
        (self.subject.checked_add(self.headers)?.checked_add(size)? == whole.len()).then(|| Message {
            subject: whole.split_to(self.subject),
            headers: Headers::from_block(whole.split_to(self.headers)),
            body: whole,
        })
    }
}

/// Whether the write with this token is long over.
pub fn is_abandoned(token: &str, now: Time) -> bool {
    let started = token.split('-').next().and_then(|seconds| seconds.parse::<i64>().ok());
    started.is_some_and(|seconds| now.since(Time::from_nanos(seconds.saturating_mul(1_000_000_000))) > ORPHAN_AGE)
}

impl fmt::Display for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.token, self.count, self.subject, self.headers)
    }
}

impl FromStr for Parts {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let [token, count, subject, headers] = text.split(' ').collect::<Vec<_>>()[..] else { return Err(()) };
        // The token goes into a subject, where a wildcard would reach other entries' parts.
        if !(1..=LONGEST_TOKEN).contains(&token.len())
            || !token.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        {
            return Err(());
        }
        let number = |text: &str| text.parse().ok().filter(|number| *number <= LARGEST_MESSAGE).ok_or(());
        Ok(Self {
            token: token.to_owned(),
            count: number(count)?,
            subject: number(subject)?,
            headers: number(headers)?,
        })
    }
}
