//! The consumers that would get republished messages.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::routes::copies;
use crate::message::{json, subject};
use crate::nats::{Error, JetStream};
use crate::replay::options::Destination;
use crate::store::Entry;

/// Past this many different subjects, every consumer of their streams is named.
const MAX_SUBJECTS: usize = 10_000;

#[derive(Default)]
pub struct Audience {
    /// The subject that all go to, if not their own.
    to: Option<String>,
    subjects: BTreeSet<String>,
    whole_streams: BTreeSet<String>,
}

#[derive(Clone, Serialize)]
pub struct Reach {
    /// Each as `stream/name`.
    #[serde(rename = "audience")]
    pub consumers: Vec<String>,
    /// Streams that keep each subject's latest value, to which a publish is a write.
    pub buckets: BTreeSet<String>,
    /// One subject that the stream which takes it transforms, and the result.
    pub renamed: Option<(String, String)>,
}

impl Audience {
    /// `None` for the replay queue, which only the consumer that failed reads.
    pub fn of(destination: &Destination) -> Option<Self> {
        match destination {
            Destination::ReplayQueue => None,
            Destination::OriginalSubject => Some(Self::default()),
            Destination::Subject(subject) => Some(Self { to: Some(subject.clone()), ..Self::default() }),
        }
    }

    pub fn add(&mut self, entry: &Entry) {
        let subject = self.to.clone().unwrap_or_else(|| json::text(&entry.head.subject));
        if self.subjects.len() < MAX_SUBJECTS {
            self.subjects.insert(subject);
        } else if !self.subjects.contains(&subject) {
            self.whole_streams.insert(entry.head.record.origin.stream.to_string());
        }
    }

    pub async fn reach(&self, js: &JetStream) -> Result<Reach, Error> {
        let listing = js.list_streams().await?;
        let streams: Vec<_> = listing.found.iter().map(|info| info.config.clone()).collect();
        let whole = streams.iter().filter(|stream| self.whole_streams.contains(&stream.name));
        let (mut subjects, mut buckets, mut renamed) = (BTreeMap::<&str, Vec<String>>::new(), BTreeSet::new(), None);
        subjects.extend(whole.clone().map(|stream| (&*stream.name, vec![">".to_owned()])));
        for subject in self.subjects.iter().chain(whole.flat_map(|stream| &stream.subjects)) {
            let copies = copies(&streams, subject);
            let first = copies.first().filter(|copy| copy.subject != *subject);
            renamed = renamed.or(first.map(|copy| (subject.clone(), copy.subject.clone())));
            for copy in copies {
                buckets.extend(copy.stream.keeps_latest_values().then(|| copy.stream.name.clone()));
                subjects.entry(&copy.stream.name).or_default().push(copy.subject);
            }
        }
        let mut consumers = Vec::new();
        for (stream, subjects) in subjects {
            if listing.missing.contains(stream) {
                listing.check_whole("streams")?;
            }
            let sees = |filter: &&str| subjects.iter().any(|subject| subject::overlaps(filter, subject));
            let seeing = js.consumers(stream).await?.into_iter().filter(|it| it.config.filters().iter().any(sees));
            consumers.extend(seeing.map(|consumer| format!("{stream}/{}", consumer.name)));
        }
        Ok(Reach { consumers, buckets, renamed })
    }
}
