//! Chooses how to read a message whose size is not known.
//!
//! A leaf node that is sent more than its `max_payload` hangs up, on all its clients. The leader's answer
//! is a third larger than the message, and nothing tells a message's size but reading it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::lookup::{Lookup, Stored};
use super::{by_consumer, direct};
use crate::message::{Time, subject};
use crate::nats::info::{Retention, limit};
use crate::nats::leaf_reads::Evidence;
use crate::nats::{Error, JetStream, code, found};

/// A leaf node that has hung up takes a second to connect again, and until then says that nobody answers.
const LOOK_FOR_CUT_EVERY: Duration = Duration::from_millis(300);

/// What `STREAM.INFO` says of the ways to read a stream.
#[derive(Deserialize)]
struct Stream {
    config: Config,
    state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    retention: Retention,
    max_msg_size: i64,
    allow_direct: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    bytes: u64,
    first_seq: u64,
    last_seq: u64,
    subjects: BTreeMap<String, u64>,
}

impl JetStream {
    /// Reads one message, with its header bytes as they are.
    pub async fn get(&self, stream: &str, lookup: Lookup<'_>) -> Result<Option<Stored>, Error> {
        match self.is_across_leaf() {
            true => Box::pin(self.get_across_leaf(stream, lookup)).await,
            false => self.get_from_leader(stream, lookup).await,
        }
    }

    /// As [`Self::get`], for a message that should be within [`Self::largest_small`]. Across a leaf node it is quicker.
    pub async fn get_small(&self, stream: &str, lookup: Lookup<'_>) -> Result<Option<Stored>, Error> {
        let read = self.get_from_leader(stream, lookup);
        match self.is_across_leaf() {
            // Beside other reads, one cut does not tell whose it was.
            true => Box::pin(self.unless_it_cuts(stream, lookup, Evidence::Strong, read)).await,
            false => read.await,
        }
    }

    /// Whether a sequence holds the message that was stored at `time`. In a re-created stream, it may hold another.
    /// Across a leaf node, a message that was deleted from among others still counts.
    pub async fn still_holds(&self, stream: &str, sequence: u64, time: Time) -> Result<bool, Error> {
        if self.is_across_leaf() {
            // All the messages of a re-created stream are newer.
            let state = self.stream(stream).await?.map(|info| info.state).unwrap_or_default();
            return Ok((state.first_seq..=state.last_seq).contains(&sequence) && state.first_ts <= time);
        }
        let stored = found(self.get_from_leader(stream, Lookup::Sequence(sequence)).await, &[code::STREAM_NOT_FOUND])?;
        Ok(stored.flatten().is_some_and(|stored| stored.time == time))
    }

    async fn get_across_leaf(&self, stream: &str, lookup: Lookup<'_>) -> Result<Option<Stored>, Error> {
        let subject = match lookup {
            Lookup::Last(subject) | Lookup::Next(subject, _) => Some(subject).filter(|one| subject::is_literal(one)),
            Lookup::Sequence(_) => None,
        };
        let Stream { config, state } =
            self.call(&format!("STREAM.INFO.{stream}"), &json!({ "subjects_filter": subject.unwrap_or("") })).await?;
        let in_range = match lookup {
            Lookup::Sequence(sequence) => (state.first_seq..=state.last_seq).contains(&sequence),
            Lookup::Next(_, from) => from <= state.last_seq,
            Lookup::Last(_) => true,
        };
        if !in_range || (subject.is_some() && state.subjects.is_empty()) {
            return Ok(None);
        }
        if state.bytes.min(limit(config.max_msg_size).unwrap_or(u64::MAX)) <= self.largest_small() as u64 {
            return self.get_from_leader(stream, lookup).await;
        }
        if config.retention == Retention::Limits {
            let read = by_consumer::get(self, stream, lookup);
            if let Some(stored) = self.unless_refused(format!("consumer {stream}"), read).await? {
                return Ok(Some(stored));
            }
        }
        self.try_once(stream, lookup, config.allow_direct).await
    }

    /// A way of reading that the server refuses finds nothing. One that is denied is left alone for a while.
    async fn unless_refused(
        &self,
        way: String,
        read: impl Future<Output = Result<Option<Stored>, Error>>,
    ) -> Result<Option<Stored>, Error> {
        if self.leaf_reads.is_given_up(&way) {
            return Ok(None);
        }
        match read.await {
            Err(Error::Denied { .. }) => {
                self.leaf_reads.failed(&way, Evidence::Certain);
                Ok(None)
            }
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(None),
            found => found,
        }
    }

    /// The reads that may cut the link. They go one at a time, each after a round trip, so that a cut
    /// is put down to the right message.
    async fn try_once(&self, stream: &str, lookup: Lookup<'_>, allow_direct: bool) -> Result<Option<Stored>, Error> {
        let _turn = self.leaf_reads.turn().await;
        self.stream(stream).await?;
        let read = async {
            // Its answer is larger only by a few headers.
            let direct = async { no_responders_as_none(direct::get(self, stream, lookup).await) };
            if allow_direct && let Some(stored) = self.unless_refused(format!("direct {stream}"), direct).await? {
                return Ok(Some(stored));
            }
            self.get_from_leader(stream, lookup).await
        };
        self.unless_it_cuts(stream, lookup, Evidence::Certain, read).await
    }

    /// Gives a read up once it has shown that its message cuts the link. Silence alone shows little: the hub may be busy.
    async fn unless_it_cuts(
        &self,
        stream: &str,
        lookup: Lookup<'_>,
        of_a_cut: Evidence,
        read: impl Future<Output = Result<Option<Stored>, Error>>,
    ) -> Result<Option<Stored>, Error> {
        let message = format!("{stream} {lookup:?}");
        if !self.leaf_reads.is_given_up(&message) {
            let (evidence, error) = tokio::select! {
                biased;
                read = read => match read {
                    Err(error @ Error::Timeout(_)) => (Evidence::Weak, error),
                    answered => return answered,
                },
                error = self.until_cut(stream) => (of_a_cut, error),
            };
            self.leaf_reads.failed(&message, evidence);
            if !self.leaf_reads.is_given_up(&message) {
                return Err(error);
            }
        }
        Err(Error::TooLargeForLeaf(stream.to_owned()))
    }

    async fn until_cut(&self, stream: &str) -> Error {
        let mut ticks = crate::util::every(LOOK_FOR_CUT_EVERY);
        loop {
            ticks.tick().await;
            if let Ok(Err(error @ Error::NoResponders(_))) = timeout(LOOK_FOR_CUT_EVERY, self.stream(stream)).await {
                return error;
            }
        }
    }
}

/// An import, or an old leaf node, may not carry direct gets.
fn no_responders_as_none(read: Result<Option<Stored>, Error>) -> Result<Option<Stored>, Error> {
    if matches!(read, Err(Error::NoResponders(_))) { Ok(None) } else { read }
}
