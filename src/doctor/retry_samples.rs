//! What waits in the retry queue, which a consumer's own figures do not show.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::consumer_samples::ConsumerSamples;
use super::sidecar_samples::SidecarSamples;
use crate::config::Scope;
use crate::dlq::backlog::{WaitingRetries, messages_of, waiting_retries};
use crate::message::Time;
use crate::nats::{Error, Lookup, code, found};
use crate::store::{RetryStream, WaitingClass, replay_queue};
use crate::telemetry::Status;

/// Of a consumer's delay classes, only so many are looked into: the shortest, which fall due soonest.
const MAX_CLASSES: usize = 16;
/// A sidecar would have taken it by then.
const OVERDUE_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct RetrySamples {
    waiting: Option<WaitingRetries>,
    /// By how long, for consumers that have no sidecar to take their retries.
    overdue: BTreeMap<Scope, Duration>,
    /// What each replay queue holds, by the name of its consumer. A due retry passes through there.
    queued: BTreeMap<String, u64>,
    skipped: Option<String>,
}

impl RetrySamples {
    pub async fn take(retries: &RetryStream, scope: &Scope, sidecars: &SidecarSamples) -> Self {
        let mut samples = Self::default();
        let waiting = match waiting_retries(retries, scope).await {
            Ok(waiting) => samples.waiting.insert(waiting),
            Err(error) => return Self { skipped: Some(format!("the retry queue: {error}")), ..samples },
        };
        match queued(retries).await {
            Ok(queued) => samples.queued = queued,
            Err(error) => samples.skipped = Some(format!("the replay queues: {error}")),
        }
        for (consumer, classes) in waiting {
            // A sidecar that is too old for the retry queue, or may not read it, has no count of it.
            let takes_them = |sidecar: &Status| sidecar.retries_waiting.is_some() && sidecar.is_in(retries.namespace());
            if sidecars.of(consumer).is_none_or(|sidecars| sidecars.iter().any(takes_them)) {
                continue;
            }
            match overdue(retries, classes).await {
                Ok(overdue) => samples.overdue.extend(overdue.map(|overdue| (consumer.clone(), overdue))),
                Err(error) => {
                    samples.skipped = Some(format!("whether retries are overdue: {error}"));
                    break;
                }
            }
        }
        samples
    }

    /// Those that have retries, with how many.
    pub fn consumers(&self) -> impl Iterator<Item = (&Scope, u64)> {
        self.waiting.iter().flat_map(|waiting| waiting.keys().map(|scope| (scope, messages_of(waiting, scope))))
    }

    /// `None` if they are unknown.
    pub fn counts(&self) -> Option<HashMap<Scope, u64>> {
        self.waiting.is_some().then(|| self.consumers().map(|(scope, count)| (scope.clone(), count)).collect())
    }

    pub fn fill_in(&self, samples: &mut ConsumerSamples) {
        let consumer = samples.scope();
        samples.retries_waiting = self.waiting.as_ref().map(|waiting| messages_of(waiting, &consumer));
        samples.queued = self.queued.get(&replay_queue::consumer_name(&consumer)).copied().unwrap_or(0);
        samples.retry_overdue = self.overdue.get(&consumer).copied();
        samples.skipped.extend(self.skipped.clone());
    }
}

async fn queued(retries: &RetryStream) -> Result<BTreeMap<String, u64>, Error> {
    if !retries.exists().await? {
        return Ok(BTreeMap::new());
    }
    let listing = retries.js.list_consumers(&retries.namespace().replay_stream()).await;
    let queues = found(listing, &[code::STREAM_NOT_FOUND])?.unwrap_or_default().found;
    Ok(queues.into_iter().map(|queue| (queue.name.clone(), queue.unfinished())).collect())
}

/// By how long the first overdue retry that is found is overdue.
async fn overdue(retries: &RetryStream, classes: &mut [WaitingClass]) -> Result<Option<Duration>, Error> {
    classes.sort_by_key(|class| class.subject.rsplit('.').next().and_then(|delay| delay.parse::<u64>().ok()));
    for class in classes.iter().take(MAX_CLASSES) {
        let oldest = retries.js.get_small(&retries.stream, Lookup::Next(&class.subject, 1)).await?;
        let wait = oldest.and_then(|stored| retries.read(&stored)?.ok()?.head.record.wait);
        if let Some(late) = wait.map(|wait| Time::now().since(wait.due)).filter(|late| *late > OVERDUE_AFTER) {
            return Ok(Some(late));
        }
    }
    Ok(None)
}
