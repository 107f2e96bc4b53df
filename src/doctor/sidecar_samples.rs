//! The running sidecars and watchers, and what the sidecars have finished since each consumer's last sample.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::consumer_samples::{ConsumerSamples, Finished};
use crate::config::Scope;
use crate::message::subject;
use crate::nats::{Client, ConsumerEvent, Error};
use crate::telemetry::{Role, Status, service};

#[derive(Default)]
pub struct SidecarSamples {
    /// What they say is told without the app's errors, and without keys.
    pub hides_texts: bool,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    /// `None` until they have been asked.
    running: Option<Result<Running, Error>>,
    finished: HashMap<Scope, Finished>,
}

struct Running {
    sidecars: HashMap<Scope, Vec<Status>>,
    watchers: Vec<Status>,
}

impl SidecarSamples {
    pub fn new(hides_texts: bool) -> Self {
        Self { hides_texts, ..Self::default() }
    }

    pub async fn ask(&self, client: &Client) {
        let answers = tokio::try_join!(service::gather(client, Role::Run), service::gather(client, Role::Watch));
        let Latest { running, finished } = &mut *self.latest.lock();
        let before = running.take().and_then(Result::ok).map(|before| before.sidecars).unwrap_or_default();
        *running = Some(answers.map(|(statuses, watchers)| {
            let mut sidecars = HashMap::<_, Vec<_>>::new();
            for status in statuses {
                let scope = status.scope();
                if let Some(earlier) = before.get(&scope).into_iter().flatten().find(|other| other.id == status.id) {
                    let finished = finished.entry(scope.clone()).or_default();
                    finished.accepted += status.processed.saturating_sub(earlier.processed);
                    finished.dead += status.dead_letters.saturating_sub(earlier.dead_letters);
                }
                sidecars.entry(scope).or_default().push(if self.hides_texts { status.without_texts() } else { status });
            }
            Running { sidecars, watchers }
        }));
    }

    pub fn take_finished(&self, consumer: &Scope) -> Finished {
        self.latest.lock().finished.remove(consumer).unwrap_or_default()
    }

    /// `None` if they are unknown.
    pub fn of(&self, consumer: &Scope) -> Option<Vec<Status>> {
        let latest = self.latest.lock();
        Some(latest.running.as_ref()?.as_ref().ok()?.sidecars.get(consumer).cloned().unwrap_or_default())
    }

    /// Adds a consumer's sidecars, and whether anything captures its exhausted messages.
    pub fn fill_in(&self, samples: &mut ConsumerSamples, captured_elsewhere: &[String]) {
        let scope = samples.scope();
        samples.sidecars = self.of(&scope).unwrap_or_default();
        match &self.latest.lock().running {
            Some(Ok(Running { watchers, .. })) => {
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
