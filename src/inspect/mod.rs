//! What became of one message, from redrive's streams, the consumer and its sidecars.

mod story;
mod unstored;

use anyhow::Context;

use crate::config::{self, Scope};
use crate::dlq::history::History;
use crate::dlq::{Entries, Scanned, Selection};
use crate::message::{Origin, Time, json};
use crate::nats::{BRIEFLY, JetStream, Lookup, retry};
use crate::store::history_stream::HistoryStream;
use crate::store::{Dlq, Entry, EntryStore, Notice, Notices, ReplayStream, RetryStream};
pub use story::Story;
use unstored::Facts;

/// Each takes about a second.
const MAX_CONSUMERS: usize = 20;

pub struct Inspector {
    dlq: Dlq,
    replays: ReplayStream,
    retries: RetryStream,
    /// The retry queue's subjects do not name a message, so all of a consumer's are read.
    pub scanned: Scanned,
}

impl Inspector {
    pub fn new(js: &JetStream, settings: &config::Streams) -> Self {
        Self {
            dlq: Dlq::new(js, settings),
            replays: ReplayStream::new(js, settings),
            retries: RetryStream::new(js, settings),
            scanned: Scanned::default(),
        }
    }

    /// The message of this sequence, as each consumer in `scope` has it.
    pub async fn of_each_consumer(&self, scope: &Scope, sequence: u64) -> anyhow::Result<Vec<Origin>> {
        let (js, [stream, _]) = (&self.dlq.js, scope.names());
        let names = match &scope.consumer {
            Some(name) => vec![name.clone()],
            None if retry(BRIEFLY, || js.stream(stream)).await?.is_none() => {
                anyhow::bail!("there is no stream {stream}; check --stream, which is case-sensitive")
            }
            None => retry(BRIEFLY, || js.consumer_names(stream)).await?,
        };
        let count = names.len();
        anyhow::ensure!(
            (1..=MAX_CONSUMERS).contains(&count),
            "{stream} has {count} consumers; name one with --consumer"
        );
        Ok(names
            .iter()
            .map(|name| Origin { stream: stream.into(), consumer: (**name).into(), sequence, published: None })
            .collect())
    }

    /// `asked` has its publish time only if it came as an id.
    pub async fn inspect(&self, asked: &Origin) -> anyhow::Result<Story> {
        let (js, Origin { stream, consumer, sequence, .. }) = (&self.dlq.js, asked);
        // The consumer is asked first: a message is copied before it is acknowledged.
        let info = retry(BRIEFLY, || js.consumer(stream, consumer)).await?;
        let of_stream = retry(BRIEFLY, || js.stream(stream)).await?;
        let stored = match of_stream {
            Some(_) => retry(BRIEFLY, || js.get(stream, Lookup::Sequence(*sequence))).await?,
            None => None,
        };
        let published = asked.published.or(stored.as_ref().map(|stored| stored.time));
        let origin = Origin { published, ..asked.clone() };
        let (scope, question) = (Scope::one(stream, consumer), Notice::Inspect { sequence: *sequence });
        let sightings = Notices::ask_all(&js.client, self.dlq.namespace(), &scope, &question).await;
        // Without its time, an entry from before the stream was re-created must not pass for it.
        let created = of_stream.as_ref().map_or(Time::default(), |info| info.created);
        let is_it = |entry: &Entry| match (published, entry.head.record.origin.published) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => entry.head.record.died >= published.unwrap_or(created),
        };
        if let Some(story) = self.find_stored(&scope, *sequence, is_it).await? {
            return Ok(story.with_sightings(&sightings));
        }
        let missing = || format!("there is no {scope}, and redrive holds no message {sequence} of it; check the names");
        let (consumer, stream) = info.zip(of_stream).with_context(missing)?;
        let next_unacknowledged = match consumer.config.filters()[..] {
            [filter] if consumer.num_ack_pending > 0 => {
                let lookup = Lookup::Next(filter, consumer.ack_floor.stream_seq + 1);
                retry(BRIEFLY, || js.get(&origin.stream, lookup)).await?.map(|stored| stored.sequence)
            }
            _ => None,
        };
        let facts = Facts { asked, stream, consumer, stored: stored.as_ref(), next_unacknowledged, sightings };
        let subject = stored.as_ref().filter(|it| Some(it.time) == published).map(|it| json::text(&it.message.subject));
        let (state, detail) = facts.judge();
        Ok(Story { subject, ..Story::new(&origin, state, detail) }.with_sightings(&facts.sightings))
    }

    /// A message is copied before it is removed, but it can move either way. So a place is looked at again after
    /// each that it could have come from.
    async fn find_stored(
        &self,
        scope: &Scope,
        sequence: u64,
        is_it: impl Fn(&Entry) -> bool,
    ) -> anyhow::Result<Option<Story>> {
        let find = async |store: &EntryStore| {
            let entries = retry(BRIEFLY, || store.of_sequence(scope, sequence)).await?;
            anyhow::Ok(entries.into_iter().rfind(&is_it))
        };
        let mut after = 0;
        for _ in 0..2 {
            if let Some(entry) = find(&self.replays).await? {
                return Ok(Some(Story::queued(&entry)));
            }
            if let Some(entry) = find(&self.dlq).await? {
                return Ok(Some(Story::dead(&entry, None)));
            }
            if let Some(entry) = self.find_waiting(scope, sequence, &mut after, &is_it).await? {
                return Ok(Some(Story::waiting(&entry)));
            }
        }
        if let Some(entry) = find(&self.replays).await? {
            return Ok(Some(Story::queued(&entry)));
        }
        let history = HistoryStream::beside(&self.dlq);
        let copies = match History::look(&history).await? {
            Ok(Some(_)) => history.copies(scope, sequence).await?,
            _ => Vec::new(),
        };
        Ok(copies.into_iter().rfind(|(_, copy)| is_it(copy)).map(|(action, copy)| Story::dead(&copy, Some(action))))
    }

    /// Reads the entries `after` that number, and raises it.
    async fn find_waiting(
        &self,
        scope: &Scope,
        sequence: u64,
        after: &mut u64,
        is_it: impl Fn(&Entry) -> bool,
    ) -> anyhow::Result<Option<Entry>> {
        let Some(info) = retry(BRIEFLY, || self.retries.js.stream(&self.retries.stream)).await? else {
            return Ok(None);
        };
        let after = std::mem::replace(after, info.state.last_seq);
        let selection = Selection { scope: scope.clone(), sequence: Some(sequence), after, ..Selection::default() };
        let selection = Selection { scanned: self.scanned.clone(), ..selection };
        let mut entries = Entries::open(&self.retries, &selection, false).await?;
        while let Some(entry) = entries.next().await? {
            if is_it(&entry) {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}
