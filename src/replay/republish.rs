//! Replay without a replay queue: publishing on the original subject, or on another.

mod arrivals;
mod audience;
#[cfg(test)]
mod fuzz;
mod routes;
mod targets;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::totals::ReplayResult;
use crate::dlq::Plan;
use crate::message::{Headers, Message, Origin, json};
use crate::nats::{BRIEFLY, Error, Lookup, Receipt, code, retry};
use crate::store::{Dlq, Entry};
use crate::util::text;
use arrivals::ID_PREFIX;
pub use audience::{Audience, Reach};
use routes::Copy;
use targets::Targets;

const HOLDS_KEY: &str = "it holds its key, and republished it would come after those behind it; replay it without --republish or --to, or remove it";
const NEWER_VALUE: &str = "its key or subject has a newer value or is gone, which republishing would undo; replay it through a sidecar, or remove it";

pub struct Publisher {
    dlq: Dlq,
    targets: Targets,
    to: Option<String>,
}

impl Publisher {
    pub async fn new(dlq: &Dlq, plan: &Plan, to: Option<&str>) -> anyhow::Result<Self> {
        let targets = Targets::list(dlq, to.is_none().then_some(plan)).await?;
        if let Some(subject) = to {
            targets.check(dlq, subject, None)?;
        }
        Ok(Self { dlq: dlq.clone(), targets, to: to.map(str::to_owned) })
    }

    /// Nothing will tell what comes of a `corrected` body, so then the entry stays.
    pub(super) async fn publish(
        &self,
        entry: &Entry,
        original: &Message,
        corrected: Option<Bytes>,
    ) -> anyhow::Result<ReplayResult> {
        let subject = self.to.clone().map_or(original.subject.clone(), Bytes::from);
        let origin = self.to.is_none().then_some(&entry.head.record.origin);
        let copies = match self.targets.check(&self.dlq, &json::text(&subject), origin) {
            _ if entry.head.record.holds_key => return Ok(ReplayResult::Failed(HOLDS_KEY.into())),
            Err(why) => return Ok(ReplayResult::Failed(why.to_string())),
            Ok(copies) => copies,
        };
        let mut control = Vec::new();
        for (index, copy) in copies.iter().enumerate().filter(|(_, copy)| copy.stream.keeps_latest_values()) {
            let Some(revision) = self.revision(copy, original).await? else {
                return Ok(ReplayResult::Failed(NEWER_VALUE.into()));
            };
            control.extend((index == 0).then(|| ("Nats-Expected-Last-Subject-Sequence", revision.to_string())));
        }
        // The id is new to the stream, but the same for a second try or a second operator. A correction, whose entry
        // stays, may be meant to go again.
        let (is_corrected, salt) = (corrected.is_some(), corrected.as_ref().map(|_| crate::util::unique_token()));
        let message =
            Message { subject, headers: original.headers.clone(), body: corrected.unwrap_or(original.body.clone()) };
        let digest = Sha256::new().chain_update(&message.subject).chain_update(&message.body).finalize();
        let digest = salt.unwrap_or_else(|| digest.iter().take(4).map(|byte| format!("{byte:02x}")).collect());
        let id = format!("{ID_PREFIX}{}-{}-{digest}", entry.number, entry.stored.nanos());
        let receipt = match retry(BRIEFLY, || self.store(&message, &id, &control)).await {
            Err(error) if error.is(code::WRONG_LAST_SEQUENCE) => return Ok(ReplayResult::Failed(NEWER_VALUE.into())),
            Err(error @ (Error::Api(_) | Error::TooLarge { .. })) => {
                return Ok(ReplayResult::Failed(format!("the stream refused it: {error}")));
            }
            receipt => receipt?,
        };
        if let Some(origin) = origin
            && let Some(why) = self.missed(origin, &receipt, &id).await?
        {
            return Ok(ReplayResult::Failed(format!("it was published, but {why}")));
        }
        Ok(match is_corrected {
            true => ReplayResult::RepublishedAndKept,
            false if retry(BRIEFLY, || self.dlq.remove(entry)).await? || !receipt.duplicate => ReplayResult::Processed,
            false => ReplayResult::Skipped,
        })
    }

    /// Why the consumer that failed will not get a message that is stored, if it will not.
    async fn missed(&self, origin: &Origin, receipt: &Receipt, id: &str) -> Result<Option<String>, Error> {
        if let Some(arrivals) = self.targets.arrivals.get(&*origin.stream).filter(|_| *receipt.stream != *origin.stream)
            && !arrivals.wait_for(&self.dlq.js, id).await?
        {
            let (stream, patience) = (&origin.stream, text::duration(arrivals::PATIENCE));
            return Ok(Some(format!("it has not reached {stream} within {patience}; see `nats stream info {stream}`")));
        }
        let delivered = self.targets.consumer(origin).map_or(0, |consumer| consumer.delivered.stream_seq);
        let stream = || self.dlq.js.stream(&origin.stream);
        let is_ahead = match *receipt.stream == *origin.stream && !receipt.duplicate {
            true => receipt.seq <= delivered,
            false => retry(BRIEFLY, stream).await?.is_none_or(|info| info.state.last_seq < delivered),
        };
        Ok(is_ahead.then(|| "its consumer is ahead of its stream, and skips it; see `redrive doctor`".into()))
    }

    /// What a write to a bucket must expect. `None` if it would replace any value but the entry's own.
    async fn revision(&self, copy: &Copy<'_>, original: &Message) -> Result<Option<u64>, Error> {
        fn value(message: &Message) -> (&[u8], Option<&[u8]>) {
            (&message.body, message.headers.get("KV-Operation"))
        }
        Ok(match retry(BRIEFLY, || self.dlq.js.get(&copy.stream.name, Lookup::Last(&copy.subject))).await? {
            Some(latest) => (value(&latest.message) == value(original)).then_some(latest.sequence),
            // A bucket's key may have expired, or been deleted and compacted.
            None => (self.to.is_some() || !copy.stream.is_bucket()).then_some(0),
        })
    }

    async fn store(&self, message: &Message, id: &str, control: &[(&str, String)]) -> Result<Receipt, Error> {
        let js = &self.dlq.js;
        let publish = async |control: &[(&str, String)]| {
            js.republish(&message.subject, &with_only_control_headers(&message.headers, control), &message.body).await
        };
        match publish(&[&[("Nats-Msg-Id", id.to_owned())], control].concat()).await {
            Ok(receipt) if !receipt.duplicate => return Ok(receipt),
            // Some servers also remember the id of a write that they refused.
            Ok(receipt) if receipt.seq > 0 => {
                let stored = js.get(&receipt.stream, Lookup::Sequence(receipt.seq)).await?;
                if stored.is_some_and(|stored| stored.message.headers.get("Nats-Msg-Id") == Some(id.as_bytes())) {
                    return Ok(receipt);
                }
            }
            Ok(_) | Err(Error::TooLarge { .. }) => {}
            Err(error) if error.is_duplicate_in_progress() => {}
            Err(error) => return Err(error),
        }
        publish(control).await
    }
}

/// The headers, with none left that a server would act on but `control`. Before 2.11 it finds `Nats-` anywhere in the block.
fn with_only_control_headers(headers: &Headers, control: &[(&str, String)]) -> Headers {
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
    Headers::from_fields(control.iter().map(|(name, value)| (Vec::from(*name), Vec::from(&**value))).chain(fields))
}
