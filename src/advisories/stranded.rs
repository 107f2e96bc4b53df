//! Finds the messages that a work queue exhausted before redrive came.
//!
//! A work queue deletes what is acknowledged, so whatever is still there behind a
//! consumer's ack floor was given up on. The search runs once for a consumer, and leaves a
//! mark on redrive's own consumer: a second one would bring back entries that were dealt with.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tracing::{info, warn};

use super::advisory::{Advisory, AdvisoryKind};
use super::capture::Capture;
use super::consumers::SEARCHED;
use crate::config::{Config, Scope};
use crate::message::{Time, subject};
use crate::nats::info::{ConsumerInfo, Retention};
use crate::nats::{Error, JetStream, Lookup, Retrier, code, found};
use crate::util::text;

/// A cluster deletes an acknowledged message a moment after the ack floor has passed it.
const DELETION_TIME: Duration = Duration::from_secs(2);
/// With `--clear-source` nothing can come back, so the search also makes up for lost advisories.
const AGAIN_AFTER: Duration = Duration::from_secs(600);

pub struct StrandedSearch<'a> {
    pub js: &'a JetStream,
    pub config: &'a Config,
    pub capture: &'a Capture,
    pub retrier: &'a Retrier,
}

impl StrandedSearch<'_> {
    /// `searched` are the advisory subjects of the consumers that earlier searches covered.
    pub async fn run(&self, mut marked_consumer: Option<ConsumerInfo>, searched: Vec<String>) {
        let is_due = |consumer: &&ConsumerInfo| {
            let subject = AdvisoryKind::MaxDeliveries.subject(&Scope::one(&consumer.stream_name, &consumer.name));
            self.config.clear_source || !searched.iter().any(|filter| subject::covers(filter, subject.as_bytes()))
        };
        loop {
            let consumers = self.retrier.until_done("list the work queues", || self.consumers()).await;
            let searches = consumers.iter().filter(is_due).map(|consumer| self.search_consumer(consumer));
            if let Some(error) = join_all(searches).await.into_iter().find_map(Result::err) {
                return warn!("the search for stranded messages ends unfinished, until the next start: {error}");
            }
            if let Some(marked_consumer) =
                marked_consumer.take().filter(|own| !own.config.description.ends_with(SEARCHED))
            {
                self.retrier
                    .until_done("note that stranded messages were copied", || self.mark(&marked_consumer))
                    .await;
            }
            if !self.config.clear_source {
                return;
            }
            tokio::time::sleep(AGAIN_AFTER).await;
        }
    }

    async fn consumers(&self) -> Result<Vec<ConsumerInfo>, Error> {
        let Config { scope, streams, .. } = self.config;
        let mut all = Vec::new();
        for stream in self.js.every_stream(scope.stream.as_deref()).await?.iter().map(|info| &info.config) {
            if stream.retention == Retention::WorkQueue && !streams.namespace.owns(&stream.name) {
                all.extend(self.js.consumers(&stream.name).await?);
            }
        }
        all.retain(|consumer| scope.includes(&consumer.stream_name, &consumer.name));
        Ok(all)
    }

    /// Follows the ack floor up to what had been delivered at the start. Advisories tell of the rest.
    async fn search_consumer(&self, first: &ConsumerInfo) -> Result<(), Error> {
        let (stream, name) = (&first.stream_name, &first.name);
        let (mut consumer, mut searched, mut told) = (first.clone(), 0, false);
        while searched < first.delivered.stream_seq {
            let settled = if consumer.num_ack_pending == 0 { consumer.delivered } else { consumer.ack_floor };
            let settled = settled.stream_seq.min(first.delivered.stream_seq);
            tokio::time::sleep(DELETION_TIME).await;
            match self.retrier.until_done("look at a work queue", || self.js.consumer(stream, name)).await {
                Some(now) if now.delivered.stream_seq >= first.delivered.stream_seq => consumer = now,
                _ => return Ok(()),
            }
            let copied = self.copy(&consumer, searched + 1, settled).await?;
            if copied > 0 {
                info!(
                    stream,
                    consumer = name,
                    "found {} stranded in the work queue",
                    text::count(copied, "message", "messages")
                );
            }
            searched = searched.max(settled);
            if searched < first.delivered.stream_seq && !std::mem::replace(&mut told, true) {
                info!(
                    stream,
                    consumer = name,
                    "a stranded message cannot yet be told from one that a worker holds; the search goes on as acks come"
                );
            }
        }
        Ok(())
    }

    /// Fails at a message that cannot cross a leaf node, because nothing tells its sequence.
    async fn copy(&self, consumer: &ConsumerInfo, first: u64, last: u64) -> Result<u64, Error> {
        let (stream, mut copied) = (&consumer.stream_name, 0);
        for filter in consumer.config.filters() {
            let mut next = first;
            while next <= last {
                let get = || async {
                    match self.js.get(stream, Lookup::Next(filter, next)).await {
                        Err(lasting @ Error::TooLargeForLeaf(_)) => Ok(Err(lasting)),
                        other => found(other, &[code::STREAM_NOT_FOUND]).map(Ok),
                    }
                };
                let stored = self.retrier.until_done("read a stranded message", get).await?.flatten();
                let Some(stored) = stored.filter(|stored| stored.sequence <= last) else { break };
                let advisory = Advisory {
                    kind: AdvisoryKind::MaxDeliveries,
                    stream: stream.clone(),
                    consumer: consumer.name.clone(),
                    sequence: stored.sequence,
                    deliveries: consumer.config.delivery_limit().unwrap_or(0),
                    time: Time::now(),
                    reason: "found stranded in the work queue: its consumer has passed it, and will not deliver it"
                        .into(),
                    domain: String::new(),
                };
                self.capture.keep(&advisory, &stored).await;
                (next, copied) = (stored.sequence + 1, copied + 1);
            }
        }
        Ok(copied)
    }

    async fn mark(&self, marked_consumer: &ConsumerInfo) -> Result<(), Error> {
        let description = Value::from(format!("{}{SEARCHED}", marked_consumer.config.description));
        let marked = self
            .js
            .edit_consumer(&marked_consumer.stream_name, &marked_consumer.name, [("description", description)])
            .await;
        found(marked, &[code::CONSUMER_NOT_FOUND, code::STREAM_NOT_FOUND]).map(drop)
    }
}
