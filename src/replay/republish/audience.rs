//! The consumers that would get republished messages.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::message::subject;
use crate::nats::{Error, JetStream};
use crate::replay::options::Destination;
use crate::store::Entry;

/// Past this many different subjects, every consumer of their streams is named.
const MAX_SUBJECTS: usize = 10_000;

#[derive(Default)]
pub struct Audience {
    /// The subject that all go to, if not their own.
    to: Option<Bytes>,
    subjects: BTreeSet<Bytes>,
    whole_streams: BTreeSet<String>,
}

impl Audience {
    /// `None` for the replay queue, which only the consumer that failed reads.
    pub fn of(destination: &Destination) -> Option<Self> {
        match destination {
            Destination::ReplayQueue => None,
            Destination::OriginalSubject => Some(Self::default()),
            Destination::Subject(subject) => Some(Self { to: Some(subject.clone().into()), ..Self::default() }),
        }
    }

    pub fn add(&mut self, entry: &Entry) {
        let (subject, stream) = (self.to.as_ref().unwrap_or(&entry.head.subject), &entry.head.record.origin.stream);
        if self.subjects.len() < MAX_SUBJECTS {
            self.subjects.insert(subject.clone());
        } else if !self.subjects.contains(subject) {
            self.whole_streams.insert(stream.to_string());
        }
    }

    /// Each consumer as `stream/name`.
    pub async fn consumers(&self, js: &JetStream) -> Result<Vec<String>, Error> {
        let (mut names, listing) = (Vec::new(), js.list_streams().await?);
        for stream in listing.found.iter().map(|info| &info.config) {
            let subjects: Vec<&Bytes> = self.subjects.iter().filter(|subject| stream.takes(subject)).collect();
            let all = self.whole_streams.contains(&stream.name);
            if subjects.is_empty() && !all {
                continue;
            }
            if listing.missing.contains(&stream.name) {
                listing.check_whole("streams")?;
            }
            for consumer in js.consumers(&stream.name).await? {
                let sees = |filter: &&str| subjects.iter().any(|subject| subject::covers(filter, subject));
                if all || consumer.config.filters().iter().any(sees) {
                    names.push(format!("{}/{}", stream.name, consumer.name));
                }
            }
        }
        Ok(names)
    }
}
