//! Replay without a replay queue: publishing on the original subject, or on another.

mod audience;
#[cfg(test)]
mod fuzz;

use std::collections::HashMap;

use anyhow::{bail, ensure};
use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::totals::ReplayResult;
use crate::message::{Headers, Message, json, subject};
use crate::nats::info::{Retention, StreamConfig};
use crate::nats::{BRIEFLY, Error, Lookup, retry};
use crate::store::{Dlq, Entry};
pub use audience::Audience;

pub struct Publisher {
    dlq: Dlq,
    streams: Vec<StreamConfig>,
    /// Names the streams that could not be reached. Subjects do not overlap, so it matters only if no other takes one.
    unlisted: Option<Error>,
    /// For each stream with interest retention, the subjects that its consumers take.
    interest: HashMap<String, Vec<String>>,
    to: Option<Bytes>,
}

impl Publisher {
    pub async fn new(dlq: &Dlq, to: Option<&str>) -> anyhow::Result<Self> {
        let listing = retry(BRIEFLY, || dlq.js.list_streams()).await?;
        let unlisted = listing.check_whole("streams").err();
        let mut streams: Vec<StreamConfig> = listing.found.into_iter().map(|info| info.config).collect();
        // A cluster may list a stream and call it missing too.
        streams.retain(|stream| !listing.missing.contains(&stream.name));
        let mut interest = HashMap::new();
        for stream in streams.iter().filter(|stream| stream.retention == Retention::Interest) {
            let consumers = retry(BRIEFLY, || dlq.js.consumers(&stream.name)).await?;
            let filters = consumers.iter().flat_map(|consumer| consumer.config.filters()).map(str::to_owned);
            interest.insert(stream.name.clone(), filters.collect());
        }
        let publisher =
            Self { dlq: dlq.clone(), streams, unlisted, interest, to: to.map(|subject| subject.to_owned().into()) };
        if let Some(subject) = &publisher.to {
            publisher.check(subject)?;
        }
        Ok(publisher)
    }

    /// Without a stream, plain subscribers would still get the message, and nobody would confirm it.
    fn check(&self, subject: &[u8]) -> anyhow::Result<()> {
        let shown = json::text(subject);
        ensure!(subject::is_literal(&shown), "nothing can be published on {shown:?}; choose a subject with --to");
        match self.streams.iter().find(|stream| stream.takes(subject)) {
            None => match &self.unlisted {
                Some(error) => bail!("no stream that can be reached takes the subject {shown}: {error}"),
                None => bail!("no stream takes the subject {shown}; create one, or choose another subject with --to"),
            },
            Some(stream) if self.dlq.namespace().owns(&stream.name) => {
                bail!("{shown} is one of redrive's own subjects")
            }
            Some(stream) => {
                let wanted = |filters: &Vec<String>| filters.iter().any(|filter| subject::covers(filter, subject));
                ensure!(
                    self.interest.get(&stream.name).is_none_or(wanted),
                    "{} has interest retention and no consumer of {shown}, so it would drop the message; add a consumer first",
                    stream.name
                );
                Ok(())
            }
        }
    }

    pub(super) async fn publish(&self, entry: &Entry, message: &Message) -> anyhow::Result<ReplayResult> {
        let subject = self.to.as_ref().unwrap_or(&message.subject);
        if entry.head.record.holds_key {
            let why = "it holds its key, and republished it would come after those behind it; replay it without --republish or --to, or remove it";
            return Ok(ReplayResult::Failed(why.into()));
        }
        if let Err(why) = self.check(subject) {
            return Ok(ReplayResult::Failed(why.to_string()));
        }
        // The id is new to the stream, but the same for a second try or a second operator.
        let digest = Sha256::new().chain_update(subject).chain_update(&message.body).finalize();
        let id = format!(
            "redrive-{}-{}-{:02x}{:02x}{:02x}{:02x}",
            entry.number,
            entry.stored.nanos(),
            digest[0],
            digest[1],
            digest[2],
            digest[3]
        );
        match retry(BRIEFLY, || self.store(subject, message, &id)).await {
            Ok(first) => {
                let removed = retry(BRIEFLY, || self.dlq.remove(entry)).await?;
                Ok(if first || removed { ReplayResult::Processed } else { ReplayResult::Skipped })
            }
            Err(error @ (Error::Api(_) | Error::TooLarge { .. })) => {
                Ok(ReplayResult::Failed(format!("the stream refused it: {error}")))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Tells whether this was the first copy.
    async fn store(&self, subject: &[u8], message: &Message, id: &str) -> Result<bool, Error> {
        let js = &self.dlq.js;
        match js.republish(subject, &without_control_headers(&message.headers, Some(id)), &message.body).await {
            Ok(receipt) if !receipt.duplicate => return Ok(true),
            // Some servers also remember the id of a write that they refused.
            Ok(receipt) if receipt.seq > 0 => {
                let stored = js.get(&receipt.stream, Lookup::Sequence(receipt.seq)).await?;
                if stored.is_some_and(|stored| stored.message.headers.get("Nats-Msg-Id") == Some(id.as_bytes())) {
                    return Ok(false);
                }
            }
            Ok(_) | Err(Error::TooLarge { .. }) => {}
            Err(error) if error.is_duplicate_in_progress() => {}
            Err(error) => return Err(error),
        }
        js.republish(subject, &without_control_headers(&message.headers, None), &message.body).await.map(|_| true)
    }
}

/// The headers, with none left that a server would act on. Before 2.11 it finds `Nats-` anywhere in the block.
fn without_control_headers(headers: &Headers, id: Option<&str>) -> Headers {
    let replace = |bytes: &[u8], with: u8| {
        let mut bytes = bytes.to_vec();
        let found: Vec<usize> = memchr::memmem::find_iter(&bytes.to_ascii_lowercase(), b"nats-").collect();
        found.iter().for_each(|start| bytes[start + 4] = with);
        (bytes, found.first() == Some(&0))
    };
    let fields = headers.fields().map(|(name, value)| {
        let name = match replace(name, b'_') {
            (name, true) => [b"Redrive-Original-", &name[..]].concat(),
            (name, false) => name,
        };
        (name, if memchr::memmem::find(value, b"Nats-").is_some() { replace(value, b'_').0 } else { value.to_vec() })
    });
    Headers::from_fields(id.map(|id| (b"Nats-Msg-Id".to_vec(), id.as_bytes().to_vec())).into_iter().chain(fields))
}
