//! Whether a message that is published on a subject arrives where it should.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};

use super::arrivals::Arrivals;
use super::routes::{Copy, copies};
use crate::dlq::Plan;
use crate::message::{Origin, subject};
use crate::nats::info::{ConsumerInfo, Retention, StreamConfig};
use crate::nats::{BRIEFLY, Error, retry};
use crate::store::Dlq;

const OTHERWISE: &str = "replay it through a sidecar, or choose a subject with --to";

/// The account's streams and consumers, as they were before anything was published.
pub struct Targets {
    streams: Vec<StreamConfig>,
    /// Names the streams that could not be reached. Subjects do not overlap, so it matters only if no other takes one.
    unlisted: Option<Error>,
    /// Of the streams that the entries came from, and of those with interest retention.
    consumers: HashMap<String, Vec<ConsumerInfo>>,
    /// By stream.
    pub arrivals: HashMap<String, Arrivals>,
}

impl Targets {
    pub async fn list(dlq: &Dlq, plan: Option<&Plan>) -> Result<Self, Error> {
        let listing = retry(BRIEFLY, || dlq.js.list_streams()).await?;
        let unlisted = listing.check_whole("streams").err();
        let arrivals = listing.found.iter().map(|info| (info.config.name.clone(), Arrivals::new(info))).collect();
        let mut streams: Vec<StreamConfig> = listing.found.into_iter().map(|info| info.config).collect();
        // A cluster may list a stream and call it missing too.
        streams.retain(|stream| !listing.missing.contains(&stream.name));
        let mut consumers = HashMap::new();
        for StreamConfig { name, retention, .. } in &streams {
            let is_origin = plan.is_some_and(|plan| plan.consumers().any(|(scope, _)| scope.names()[0] == name));
            if is_origin || *retention == Retention::Interest {
                consumers.insert(name.clone(), retry(BRIEFLY, || dlq.js.consumers(name)).await?);
            }
        }
        Ok(Self { streams, unlisted, consumers, arrivals })
    }

    /// Where it will be stored, the stream that takes it first. With an `origin`, it must also reach that consumer.
    ///
    /// Without a stream, plain subscribers would still get the message, and nobody would confirm it.
    pub fn check(&self, dlq: &Dlq, subject: &str, origin: Option<&Origin>) -> anyhow::Result<Vec<Copy<'_>>> {
        ensure!(subject::is_literal(subject), "nothing can be published on {subject:?}; choose a subject with --to");
        let copies = copies(&self.streams, subject);
        let Some(Copy { stream, subject: stored, .. }) = copies.first() else {
            match &self.unlisted {
                Some(error) => bail!("no stream that can be reached takes the subject {subject}: {error}"),
                None => bail!("no stream takes the subject {subject}; create one, or choose another subject with --to"),
            }
        };
        ensure!(!dlq.namespace().owns(&stream.name), "{subject} is one of redrive's own subjects");
        if let Some(origin) = origin {
            self.check_reaches(subject, &copies, origin)?;
        }
        ensure!(
            stream.retention != Retention::Interest
                || self.consumers_of(&stream.name).any(|consumer| consumer.config.takes(stored.as_bytes())),
            "{} has interest retention and no consumer of {stored}, so it would drop the message; add a consumer first",
            stream.name
        );
        Ok(copies)
    }

    pub fn consumer(&self, origin: &Origin) -> Option<&ConsumerInfo> {
        self.consumers_of(&origin.stream).find(|consumer| *consumer.name == *origin.consumer)
    }

    fn consumers_of(&self, stream: &str) -> impl Iterator<Item = &ConsumerInfo> + use<'_> {
        self.consumers.get(stream).into_iter().flatten()
    }

    fn check_reaches(&self, subject: &str, copies: &[Copy<'_>], origin: &Origin) -> anyhow::Result<()> {
        let name = format!("{}/{}", origin.stream, origin.consumer);
        let consumer = self.consumer(origin).with_context(|| {
            format!("the consumer that failed, {name}, is gone or offline; create it, or choose a subject with --to")
        })?;
        let mut there = copies.iter().filter(|copy| *copy.stream.name == *origin.stream);
        if there.clone().any(|copy| copy.is_certain && consumer.config.takes(copy.subject.as_bytes())) {
            return Ok(());
        }
        let may_take =
            |copy: &Copy<'_>| consumer.config.filters().iter().any(|it| subject::overlaps(it, &copy.subject));
        match there.next() {
            None => bail!("published on {subject}, it would not reach the stream {}; {OTHERWISE}", origin.stream),
            Some(copy) if may_take(copy) => bail!("published on {subject}, it might not reach {name}; {OTHERWISE}"),
            Some(copy) => bail!("it would be stored as {}, which {name} does not take; {OTHERWISE}", copy.subject),
        }
    }
}
