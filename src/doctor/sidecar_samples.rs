//! The running sidecars and watchers, and what the sidecars have finished since each consumer's last sample.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::consumer_samples::{ConsumerSamples, Finished};
use crate::config::Scope;
use crate::message::{Time, subject};
use crate::nats::{Client, ConsumerEvent, Error};
use crate::telemetry::{Role, Status, service};

/// One answer may come too late, so a sidecar counts as gone only after this.
const GONE_AFTER: Duration = Duration::from_millis(1500);

pub struct SidecarSamples {
    /// What they say is told without the app's errors, and without keys.
    hides_texts: bool,
    asked: Mutex<Time>,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    /// `None` until they have been asked.
    watchers: Option<Result<Vec<Status>, Error>>,
    /// Each with the time of its last answer.
    sidecars: HashMap<Scope, Vec<(Instant, Status)>>,
    finished: HashMap<Scope, Finished>,
}

impl SidecarSamples {
    pub fn new(hides_texts: bool) -> Self {
        Self { hides_texts, asked: Mutex::new(Time::now()), latest: Mutex::default() }
    }

    pub async fn ask(&self, client: &Client) {
        let now = Time::now();
        let answers = tokio::try_join!(service::gather(client, Role::Run), service::gather(client, Role::Watch));
        let Latest { watchers, sidecars, finished } = &mut *self.latest.lock();
        // All that one has finished is news only if it started about the time of the last question, or later.
        let asked = std::mem::replace(&mut *self.asked.lock(), now);
        *watchers = Some(answers.map(|(statuses, watchers)| {
            for status in statuses {
                let known = sidecars.entry(status.scope()).or_default();
                let earlier = known.iter().position(|(_, other)| other.id == status.id).map(|at| known.remove(at).1);
                if let Some(earlier) = earlier.or((asked.since(status.started) < GONE_AFTER).then(Status::default)) {
                    let finished = finished.entry(status.scope()).or_default();
                    finished.accepted += status.processed.saturating_sub(earlier.processed);
                    finished.dead += status.dead_letters.saturating_sub(earlier.dead_letters);
                }
                known.push((Instant::now(), if self.hides_texts { status.without_texts() } else { status }));
            }
            watchers
        }));
        sidecars.retain(|_, known| {
            known.retain(|(answered, _)| answered.elapsed() < GONE_AFTER);
            !known.is_empty()
        });
    }

    pub fn take_finished(&self, consumer: &Scope) -> Finished {
        self.latest.lock().finished.remove(consumer).unwrap_or_default()
    }

    /// `None` if they are unknown.
    pub fn of(&self, consumer: &Scope) -> Option<Vec<Status>> {
        let latest = self.latest.lock();
        let known = latest.sidecars.get(consumer).into_iter().flatten().map(|(_, status)| status.clone());
        matches!(latest.watchers, Some(Ok(_))).then(|| known.collect())
    }

    /// Adds a consumer's sidecars, and whether anything captures its exhausted messages.
    pub fn fill_in(&self, samples: &mut ConsumerSamples, captured_elsewhere: &[String]) {
        let scope = samples.scope();
        samples.sidecars = self.of(&scope).unwrap_or_default();
        match &self.latest.lock().watchers {
            Some(Ok(watchers)) => {
                let advisory = ConsumerEvent::MaxDeliveries.subject(&scope);
                samples.captured = Some(
                    !samples.sidecars.is_empty()
                        || watchers.iter().any(|watcher| watcher.scope().includes(&samples.stream, &samples.consumer))
                        || captured_elsewhere.iter().any(|pattern| subject::covers(pattern, advisory.as_bytes())),
                );
            }
            Some(Err(error)) => samples.skipped.push(format!("running sidecars and watchers: {error}")),
            None => {}
        }
    }
}
