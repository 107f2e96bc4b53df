//! The consumers that would get republished messages.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::message::subject;
use crate::nats::{Error, JetStream};

/// Past this many different subjects, every consumer of their streams is named.
const MAX_SUBJECTS: usize = 10_000;

#[derive(Default)]
pub struct Audience {
    subjects: BTreeSet<Bytes>,
    whole_streams: BTreeSet<String>,
}

impl Audience {
    pub fn add(&mut self, subject: &Bytes, stream: &str) {
        if self.subjects.len() < MAX_SUBJECTS {
            self.subjects.insert(subject.clone());
        } else if !self.subjects.contains(subject) {
            self.whole_streams.insert(stream.to_owned());
        }
    }

    /// Each consumer as `stream/name`.
    pub async fn consumers(&self, js: &JetStream) -> Result<Vec<String>, Error> {
        let mut names = Vec::new();
        for stream in js.streams(None).await?.iter().map(|info| &info.config) {
            let subjects: Vec<&Bytes> = self.subjects.iter().filter(|subject| stream.takes(subject)).collect();
            let all = self.whole_streams.contains(&stream.name);
            if subjects.is_empty() && !all {
                continue;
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
