//! Finds the messages that a work queue exhausted before redrive came.
//!
//! A work queue deletes what is acknowledged, so whatever is still there behind a
//! consumer's ack floor was given up on. The search runs once for a consumer, and leaves a
//! mark: a second one would bring back entries that were dealt with.

use std::time::Duration;

use futures_util::future::join_all;
use tracing::{info, warn};

use super::advisory::{Advisory, AdvisoryKind};
use super::capture::Capture;
use super::search_marks::SearchMarks;
use crate::config::{Config, Scope};
use crate::message::Time;
use crate::nats::info::{ConsumerInfo, Retention};
use crate::nats::{Error, JetStream, Lookup, Retrier, Stored, UNTIL_ANSWERED, code, found, retry};
use crate::store::Dlq;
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

/// A step of the search.
enum Found {
    Message(Stored),
    /// It was deleted just now.
    Gone(u64),
    /// For the leaf node. With its sequence, if that is known.
    TooLarge(Result<u64, Error>),
    NoMore,
}

impl StrandedSearch<'_> {
    /// `own` are redrive's consumers of advisories.
    pub async fn run(&self, dlq: &Dlq, own: Vec<ConsumerInfo>) {
        let Config { scope, clear_source, .. } = self.config;
        let mut marks = match retry(UNTIL_ANSWERED, || SearchMarks::open(dlq, scope, own.clone())).await {
            Ok(marks) => Some(marks),
            Err(_) if *clear_source => None,
            Err(error) => {
                if self.consumers().await.is_ok_and(|consumers| !consumers.is_empty()) {
                    warn!(
                        "work queues are not searched for stranded messages, since no mark of that can be left: {error}"
                    );
                }
                return;
            }
        };
        let mut given_up = Vec::new();
        loop {
            let mut consumers = self.retrier.until_done("list the work queues", || self.consumers()).await;
            let is_due = |scope: &Scope| *clear_source || !marks.iter().any(|marks| marks.include(scope));
            consumers.retain(|consumer| is_due(&consumer.scope()) && !given_up.contains(&consumer.scope()));
            let ends = join_all(consumers.iter().map(|consumer| self.search_consumer(consumer))).await;
            for (scope, error) in consumers.iter().zip(ends).filter_map(|(one, end)| Some((one.scope(), end.err()?))) {
                warn!("the search for stranded messages of {scope} ends unfinished, until the next start: {error}");
                given_up.push(scope);
            }
            if let Some(marks) = marks.take().filter(|_| given_up.is_empty()) {
                self.retrier.until_done("note that stranded messages were copied", || marks.add(self.js)).await;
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

    /// Fails at a message that cannot cross a leaf node, if nothing tells which it is.
    async fn copy(&self, consumer: &ConsumerInfo, first: u64, last: u64) -> Result<u64, Error> {
        let advisory = |sequence| Advisory {
            kind: AdvisoryKind::MaxDeliveries,
            stream: consumer.stream_name.clone(),
            consumer: consumer.name.clone(),
            sequence,
            deliveries: consumer.config.delivery_limit().unwrap_or(0),
            time: Time::now(),
            reason: "found stranded in the work queue: its consumer has passed it, and will not deliver it".into(),
            domain: String::new(),
        };
        let mut copied = 0;
        for filter in consumer.config.filters() {
            let mut next = first;
            while next <= last {
                let find = || async {
                    found(self.find(&consumer.stream_name, filter, next, last).await, &[code::STREAM_NOT_FOUND])
                };
                let sequence = match self.retrier.until_done("read a stranded message", find).await {
                    None | Some(Found::NoMore) => break,
                    Some(Found::Gone(sequence)) => sequence,
                    Some(Found::Message(stored)) => {
                        self.capture.keep(&advisory(stored.sequence), &stored, |_| false).await;
                        copied += 1;
                        stored.sequence
                    }
                    Some(Found::TooLarge(Ok(sequence))) => {
                        self.capture.capture(&advisory(sequence)).await?;
                        copied += 1;
                        sequence
                    }
                    Some(Found::TooLarge(Err(error))) => return Err(error),
                };
                next = sequence + 1;
            }
        }
        Ok(copied)
    }

    async fn find(&self, stream: &str, filter: &str, from: u64, last: u64) -> Result<Found, Error> {
        let known = match self.js.next_sequence(stream, filter, from).await? {
            Some(next) if next.sequence > last => return Ok(Found::NoMore),
            next => next.filter(|next| next.is_taken).map(|next| next.sequence),
        };
        match self.js.get(stream, known.map_or(Lookup::Next(filter, from), Lookup::Sequence)).await {
            Ok(Some(stored)) if stored.sequence <= last => Ok(Found::Message(stored)),
            Ok(_) => Ok(known.map_or(Found::NoMore, Found::Gone)),
            Err(error @ Error::TooLargeForLeaf(_)) => Ok(Found::TooLarge(known.ok_or(error))),
            Err(error) => Err(error),
        }
    }
}
