//! From one advisory to one dead letter.

use std::time::{Duration, Instant};

use dashmap::DashMap;
use tracing::warn;

use super::advisory::{Advisory, AdvisoryKind};
use super::clear_source::SourceClearer;
use super::{FinalDeliveries, custody};
use crate::message::{Message, Origin, Time};
use crate::nats::info::{Retention, StreamConfig, StreamInfo};
use crate::nats::{Error, JetStream, Lookup, Retrier, Stored, code, exact_subject, found};
use crate::store::{Cause, Custody, DlqWriter, Notices, Record, replay_queue};
use crate::util::LogThrottle;

const PAUSE: Duration = Duration::from_millis(250);
/// How long a stream must be missing to count as deleted, and how long that answer is then reused.
const FRESH: Duration = Duration::from_secs(1);
const AMBIGUOUS: &str = "the server reports a message as removed, and no sidecar answers for it. It gets no dead letter, \
    since a replica reports acks that way too; but if a sidecar was killed just now, the stream's limits may have taken it";

pub struct Capture {
    js: JetStream,
    writer: DlqWriter,
    retrier: Retrier,
    final_deliveries: FinalDeliveries,
    clearer: Option<SourceClearer>,
    /// Streams that were found to be gone, and when.
    deleted: DashMap<String, Instant>,
    impossible: LogThrottle,
    ambiguous: LogThrottle,
}

impl Capture {
    pub fn new(
        js: &JetStream,
        writer: DlqWriter,
        retrier: Retrier,
        final_deliveries: FinalDeliveries,
        clear_source: bool,
    ) -> Self {
        Self {
            js: js.clone(),
            writer,
            retrier,
            final_deliveries,
            clearer: clear_source.then(SourceClearer::default),
            deleted: DashMap::new(),
            impossible: LogThrottle::default(),
            ambiguous: LogThrottle::default(),
        }
    }

    /// Keeps trying until the death is in the DLQ. Returns the size of the message, or `None` while a sidecar has it.
    /// It gives up on a stream that cannot be read, which would otherwise hold up all the others.
    pub async fn capture(&self, advisory: &Advisory) -> Result<Option<usize>, Error> {
        while self.final_deliveries.holds(advisory.sequence) {
            tokio::time::sleep(PAUSE).await;
        }
        const OFFLINE: [u32; 2] = [code::STREAM_OFFLINE, code::STREAM_OFFLINE_WITH_REASON];
        let fetch = || async {
            match self.fetch(advisory).await {
                Err(error) if error.is_transient() && !OFFLINE.iter().any(|code| error.is(*code)) => Err(error),
                lasting => Ok(lasting),
            }
        };
        let fetched = self.retrier.until_done("read an exhausted message", fetch).await?;
        let published = fetched.as_ref().ok().map(|stored| stored.time);
        if self.final_deliveries.has_settled(advisory.sequence, published) {
            return Ok(Some(0));
        }
        let is_gone = fetched.as_ref().is_err_and(|gone| gone.acknowledged != Acknowledged::Yes && !gone.never_there);
        if advisory.kind == AdvisoryKind::Terminated && (is_gone || (fetched.is_ok() && advisory.tells_of_removal())) {
            match custody::ask(&self.js, self.writer.dlq.namespace(), advisory).await? {
                Some(Custody::Finished) => return Ok(Some(0)),
                Some(Custody::Held) => return Ok(None),
                None => {}
            }
        }
        match fetched {
            Ok(stored) => {
                self.keep(advisory, &stored, |older| self.is_new_death(advisory, older)).await;
                Ok(Some(stored.message.size()))
            }
            Err(Gone { acknowledged: Acknowledged::Yes, .. }) => Ok(Some(0)),
            Err(Gone { acknowledged: Acknowledged::OrDiscarded, .. }) if self.sidecars_keep_all(advisory).await? => {
                if self.ambiguous.is_due() {
                    let Advisory { stream, consumer, sequence, .. } = advisory;
                    warn!(stream, consumer, sequence, "{AMBIGUOUS}");
                }
                Ok(Some(0))
            }
            Err(Gone { never_there: true, .. }) => {
                if self.impossible.is_due() {
                    warn!("an advisory is ignored: {} has never had a message {}", advisory.stream, advisory.sequence);
                }
                Ok(Some(0))
            }
            Err(Gone { why, stream_created, .. }) => {
                let record = Record { missing: Some(why), ..record(advisory, None) };
                // With no publish time to go by, an entry of this sequence is this message's,
                // unless the stream was re-created between the two deaths.
                let same = |stored: &Record| {
                    let (earlier, later) = (stored.died.min(record.died), stored.died.max(record.died));
                    stored.origin.published.is_none_or(|published| published <= record.died)
                        && !stream_created.is_some_and(|created| earlier < created && created <= later)
                };
                self.writer.dead_letter(&record, &Message::default(), same).await;
                Ok(Some(0))
            }
        }
    }

    /// A sidecar that is killed after it has written an entry leaves that message to be exhausted. And 2.9 repeats that
    /// advisory after a restart.
    fn is_new_death(&self, advisory: &Advisory, older: &Record) -> bool {
        match advisory.kind {
            AdvisoryKind::Terminated => !advisory.tells_of_removal(),
            AdvisoryKind::MaxDeliveries => {
                self.js.capabilities().termination_reasons
                    && AdvisoryKind::ALL.iter().any(|kind| kind.reason() == older.reason)
            }
        }
    }

    /// Keeps trying until this message is in the DLQ. `is_new` tells whether this is another death than an older entry's.
    pub async fn keep(&self, advisory: &Advisory, stored: &Stored, is_new: impl Fn(&Record) -> bool) {
        let record = record(advisory, Some(stored.time));
        let mut message = stored.message.clone();
        if let Some(subject) = exact_subject(&self.js, &advisory.stream, stored).await {
            message.subject = subject;
        }
        self.writer.dead_letter_or_update(&record, &message, is_new).await;
        if let Some(clearer) = &self.clearer {
            clearer.clear(&self.js, advisory, stored).await;
        }
    }

    async fn fetch(&self, advisory: &Advisory) -> Result<Result<Stored, Gone>, Error> {
        let stored = match self.js.get(&advisory.stream, Lookup::Sequence(advisory.sequence)).await {
            Err(error @ Error::TooLargeForLeaf(_)) => {
                let Advisory { stream, sequence, .. } = advisory;
                warn!(stream, sequence, "{error}; its dead letter has no payload, which stays in the stream");
                let stream_created = self.stream(stream).await?.map(|info| info.created);
                return Ok(Err(Gone {
                    why: error.to_string(),
                    acknowledged: Acknowledged::No,
                    never_there: false,
                    stream_created,
                }));
            }
            stored => found(stored, &[code::STREAM_NOT_FOUND])?,
        };
        let newer = match stored.flatten() {
            Some(stored) if stored.time <= advisory.time => return Ok(Ok(stored)),
            other => other,
        };
        let stream = self.stream(&advisory.stream).await?;
        let why = match (stream.as_ref().map(|info| (info.config.retention, info.created)), newer) {
            (None, _) => "its stream was deleted".into(),
            (Some((_, created)), Some(newer)) if is_clock_skew(advisory, &newer, created) => return Ok(Ok(newer)),
            (_, Some(_)) => "its stream was re-created, and the sequence now holds a newer message".into(),
            (Some((retention, _)), None) if retention == Retention::Limits || advisory.tells_of_removal() => {
                "it was deleted, or the stream's limits discarded it".into()
            }
            (Some((retention, _)), None) if advisory.kind == AdvisoryKind::Terminated => {
                format!("{retention} retention deletes a message as soon as it is terminated")
            }
            (Some((retention, _)), None) => format!("{retention} retention removed it before it could be copied"),
        };
        let acknowledged = match &stream {
            Some(stream) => self.was_acknowledged(advisory, &stream.config).await?,
            None => Acknowledged::No,
        };
        let never_there =
            stream.as_ref().is_some_and(|info| info.created < advisory.time && info.state.last_seq < advisory.sequence);
        Ok(Err(Gone { why, acknowledged, never_there, stream_created: stream.map(|info| info.created) }))
    }

    /// Under these retentions an ack deletes the message. A replica that sees the deletion
    /// before the ack reports the message as terminated, although it was processed.
    async fn was_acknowledged(&self, advisory: &Advisory, stream: &StreamConfig) -> Result<Acknowledged, Error> {
        if advisory.kind != AdvisoryKind::Terminated || stream.retention == Retention::Limits || stream.num_replicas < 2
        {
            return Ok(Acknowledged::No);
        }
        // Without a reason it reads like a worker's. But a sidecar never terminates.
        let is_the_servers = advisory.tells_of_removal()
            || (!self.js.capabilities().termination_reasons && self.has_had_a_sidecar(advisory).await?);
        Ok(match is_the_servers {
            false => Acknowledged::No,
            true if stream.max_age.is_zero() && !stream.may_remove_early() => Acknowledged::Yes,
            true => Acknowledged::OrDiscarded,
        })
    }

    async fn has_had_a_sidecar(&self, advisory: &Advisory) -> Result<bool, Error> {
        match replay_queue::consumer(&self.js, self.writer.dlq.namespace(), &advisory.scope()).await {
            Err(Error::Denied { .. }) => Ok(false),
            queue => Ok(queue?.is_some()),
        }
    }

    /// With a retry queue, sidecars leave no message to the stream's limits, unless they are killed.
    async fn sidecars_keep_all(&self, advisory: &Advisory) -> Result<bool, Error> {
        let notices = Notices::new(self.js.raw_link().await?, self.writer.dlq.namespace(), &advisory.scope());
        match notices.ask_whether_any_moves().await {
            Err(Error::Denied { .. }) => Ok(false),
            moves => moves,
        }
    }

    async fn stream(&self, name: &str) -> Result<Option<StreamInfo>, Error> {
        if self.deleted.get(name).is_some_and(|asked| asked.elapsed() < FRESH) {
            return Ok(None);
        }
        if let Some(info) = self.js.stream(name).await? {
            return Ok(Some(info));
        }
        // A server that has just started may not know all its streams yet.
        tokio::time::sleep(FRESH).await;
        if self.js.stream(name).await?.is_some() {
            return Err(Error::NoResponders(name.to_owned()));
        }
        self.deleted.retain(|_, asked| asked.elapsed() < FRESH);
        self.deleted.insert(name.to_owned(), Instant::now());
        Ok(None)
    }
}

/// In a cluster, one server stamps the message and another the advisory. If the stream is
/// older than any difference between their clocks, it was not re-created in between.
fn is_clock_skew(advisory: &Advisory, stored: &Stored, stream_created: Time) -> bool {
    const SKEW: Duration = Duration::from_secs(5);
    stored.time.since(advisory.time) < SKEW && advisory.time.since(stream_created) > 12 * SKEW
}

fn record(advisory: &Advisory, published: Option<Time>) -> Record {
    let (stream, consumer) = (advisory.stream.as_str().into(), advisory.consumer.as_str().into());
    let origin = Origin { stream, consumer, sequence: advisory.sequence, published };
    let cause = Cause { reason: advisory.kind.reason(), status: None, error: advisory.reason.clone() };
    Record { died: advisory.time, ..Record::new(origin, cause, advisory.deliveries) }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Acknowledged {
    No,
    Yes,
    /// The server says the same of a message that the stream's limits removed.
    OrDiscarded,
}

struct Gone {
    why: String,
    acknowledged: Acknowledged,
    /// The stream is older than the advisory, and has not come as far as its sequence.
    never_there: bool,
    stream_created: Option<Time>,
}
