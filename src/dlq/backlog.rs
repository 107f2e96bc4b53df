//! Counts all that is owed to each consumer: in its stream, in the retry queue and in its replay queue.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use tracing::warn;

use crate::config::{self, Scope};
use crate::nats::info::ConsumerInfo;
use crate::nats::{Error, JetStream, code, found};
use crate::store::{ParkedKeys, RetryStream, WaitingClass, replay_queue};
use crate::telemetry::{Backlog, Backlogs};

const MAX_CONCURRENT_CALLS: usize = 16;

/// The classes of each consumer that has messages in the retry queue.
pub type WaitingRetries = BTreeMap<Scope, Vec<WaitingClass>>;

/// Where there is no retry queue, this needs no permission on it.
pub async fn waiting_retries(retries: &RetryStream, scope: &Scope) -> Result<WaitingRetries, Error> {
    let mut waiting = WaitingRetries::new();
    if retries.exists().await? {
        let parked = ParkedKeys::beside(retries, scope).classes().await?;
        for class in retries.classes(scope).await?.into_iter().flatten().chain(parked) {
            waiting.entry(class.scope.clone()).or_default().push(class);
        }
    }
    Ok(waiting)
}

pub fn messages_of(waiting: &WaitingRetries, consumer: &Scope) -> u64 {
    waiting.get(consumer).into_iter().flatten().map(|class| class.messages).sum()
}

pub struct BacklogCounter {
    retries: RetryStream,
    scope: Scope,
}

impl BacklogCounter {
    pub fn new(js: &JetStream, settings: &config::Streams, scope: &Scope) -> Self {
        Self { retries: RetryStream::new(js, settings), scope: scope.clone() }
    }

    /// Counts whenever the metrics ask, for ever.
    pub async fn serve(self, backlogs: Backlogs) {
        let mut warned = false;
        loop {
            let (asked, mut errors) = (backlogs.wanted().await, Vec::new());
            backlogs.set(asked, self.count(&mut errors).await);
            let lasting = errors.iter().find(|error| !error.is_transient());
            if let Some(error) = lasting.filter(|_| !warned) {
                warn!("the metrics leave out a backlog that cannot be counted: {error}");
            }
            warned = lasting.is_some() || (warned && !errors.is_empty());
        }
    }

    /// Places are read in the order in which messages pass through them, so one that moves meanwhile is counted
    /// twice rather than missed. A retry that fails goes back, so the retry queue is read again at the end.
    async fn count(&self, errors: &mut Vec<Error>) -> Vec<Backlog> {
        let mut consumers = self.consumers(errors).await;
        let before = waiting_retries(&self.retries, &self.scope).await;
        let has_retries = |consumer: &Scope| before.as_ref().is_ok_and(|waiting| waiting.contains_key(consumer));
        // An account may have any number of throwaway consumers, and each would be a series.
        consumers.retain(|consumer, info| {
            !info.config.durable_name.is_empty() || self.scope.consumer.is_some() || has_retries(consumer)
        });
        let queued = self.queued(consumers.keys().cloned().collect(), errors).await;
        let waiting = match before {
            Ok(before) => waiting_retries(&self.retries, &self.scope).await.map(|after| [before, after]),
            Err(error) => Err(error),
        };
        let waiting = waiting.map_err(|error| errors.push(error)).ok();

        let mut names: Vec<&Scope> =
            waiting.iter().flatten().flat_map(BTreeMap::keys).chain(consumers.keys()).collect();
        names.sort();
        names.dedup();
        let backlog = |consumer: &Scope| {
            let retries_waiting = waiting.iter().flatten().map(|waiting| messages_of(waiting, consumer)).max();
            let total = || Some(consumers.get(consumer)?.unfinished() + retries_waiting? + queued.get(consumer)?);
            Backlog { scope: consumer.clone(), retries_waiting, total: total() }
        };
        names.into_iter().map(backlog).collect()
    }

    /// Those in scope that can be reached.
    async fn consumers(&self, errors: &mut Vec<Error>) -> BTreeMap<Scope, ConsumerInfo> {
        let (js, namespace) = (&self.retries.js, self.retries.namespace());
        let streams: Vec<String> = match &self.scope.stream {
            Some(stream) => vec![stream.clone()],
            None => {
                let listed = js.list_streams().await.map_err(|error| errors.push(error)).unwrap_or_default().found;
                let consumed = listed.into_iter().filter(|stream| stream.state.consumer_count > 0);
                consumed.map(|stream| stream.config.name).filter(|name| !namespace.owns(name)).collect()
            }
        };
        let of_stream = |stream: String| async move {
            match self.scope.consumer.as_ref().filter(|_| self.scope.stream.is_some()) {
                Some(name) => Ok(js.consumer(&stream, name).await?.into_iter().collect()),
                None => {
                    let listing = found(js.list_consumers(&stream).await, &[code::STREAM_NOT_FOUND])?;
                    Ok(listing.unwrap_or_default().found)
                }
            }
        };
        let infos = ask_each(streams, of_stream, errors).await.into_iter().flatten();
        let infos = infos.filter(|info| self.scope.includes(&info.stream_name, &info.name));
        infos.map(|info| (info.scope(), info)).collect()
    }

    /// What each consumer's replay queue holds, where that is known.
    async fn queued(&self, consumers: Vec<Scope>, errors: &mut Vec<Error>) -> BTreeMap<Scope, u64> {
        let (js, stream) = (&self.retries.js, &self.retries.namespace().replay_stream());
        // Only a watcher of all streams is granted the list.
        if self.scope.stream.is_some() {
            let of_consumer = |consumer: Scope| async move {
                let queue = js.consumer(stream, &replay_queue::consumer_name(&consumer)).await?;
                Ok((consumer, queue.as_ref().map_or(0, ConsumerInfo::unfinished)))
            };
            return ask_each(consumers, of_consumer, errors).await.into_iter().collect();
        }
        let listing = found(js.list_consumers(stream).await, &[code::STREAM_NOT_FOUND]);
        let Ok(listing) = listing.map_err(|error| errors.push(error)) else { return BTreeMap::new() };
        let listing = listing.unwrap_or_default();
        let queues: BTreeMap<_, _> = listing.found.iter().map(|queue| (&queue.name, queue.unfinished())).collect();
        let of_consumer = |consumer: Scope| {
            let name = replay_queue::consumer_name(&consumer);
            (!listing.missing.contains(&name)).then(|| (consumer, queues.get(&name).copied().unwrap_or(0)))
        };
        consumers.into_iter().filter_map(of_consumer).collect()
    }
}

/// The answers that came.
async fn ask_each<A, T, F>(all: Vec<A>, ask: impl Fn(A) -> F, errors: &mut Vec<Error>) -> Vec<T>
where
    F: Future<Output = Result<T, Error>>,
{
    let answers: Vec<_> = stream::iter(all).map(ask).buffer_unordered(MAX_CONCURRENT_CALLS).collect().await;
    answers.into_iter().filter_map(|answer| answer.map_err(|error| errors.push(error)).ok()).collect()
}
