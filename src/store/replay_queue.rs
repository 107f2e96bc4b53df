//! A consumer's replay queue: where its replays wait, and how its sidecars and the operator hear from each other.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Record, ReplayStream, neighbours};
use crate::config::{Namespace, Scope};
use crate::message::{Headers, Message, Time};
use crate::nats::info::ConsumerInfo;
use crate::nats::{Error, JetStream, RawLink, durable_name};
use crate::policy::State;
use crate::telemetry::Status;

/// How soon another sidecar gets the replays of one that was killed.
pub const ACK_WAIT: Duration = Duration::from_secs(10);
/// Each message that cannot be read keeps a place, and those must not crowd out the replays.
const MAX_ACK_PENDING: u32 = 1_000_000;

#[derive(Clone)]
pub struct ReplayQueue {
    pub store: ReplayStream,
    pub scope: Scope,
}

/// What came of a replay. It is sent once, unconfirmed: the streams tell the same, more slowly.
#[derive(Serialize, Deserialize)]
pub struct ReplayOutcome {
    pub replay: String,
    pub failure: Option<String>,
    /// It went back to the DLQ untried, from this sequence and time in the queue. A sidecar lets go of it.
    pub cancelled: Option<(u64, Time)>,
}

/// Whether anything would deliver a replay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sidecars {
    Running(State),
    /// A sidecar has been here, but none is now.
    Stopped,
    Never,
}

/// The queue's consumer.
pub fn consumer_name(scope: &Scope) -> String {
    durable_name("lane", &scope.tokens())
}

/// `None` if the scope has never had a sidecar.
pub async fn consumer(js: &JetStream, namespace: &Namespace, scope: &Scope) -> Result<Option<ConsumerInfo>, Error> {
    js.consumer(&namespace.replay_stream(), &consumer_name(scope)).await
}

pub fn outcome_subject(namespace: &Namespace, scope: &Scope) -> String {
    namespace.subject(format!("outcome.{}", scope.tokens()))
}

/// Its sidecars answer here, with their status.
pub fn sidecar_subject(namespace: &Namespace, scope: &Scope) -> String {
    namespace.subject(format!("sidecar.{}", scope.tokens()))
}

/// Warns of streams that take the subjects on which a scope's sidecars and operators talk.
pub async fn warn_of_neighbours(js: &JetStream, namespace: &Namespace, scope: &Scope) {
    let subjects = [sidecar_subject(namespace, scope), outcome_subject(namespace, scope)];
    neighbours::warn_of_takers(js, namespace, &subjects).await;
}

/// A stream that takes the subject answers too, with its receipt.
fn is_status(answer: &Message) -> bool {
    answer.body.starts_with(b"{") && memchr::memmem::find(&answer.body, b"\"state\"").is_some()
}

impl ReplayOutcome {
    /// Names one replay of one death.
    pub fn name(queued: &Record) -> String {
        format!("{}.{}", queued.origin.id(), queued.replays)
    }
}

impl ReplayQueue {
    pub fn consumer_name(&self) -> String {
        consumer_name(&self.scope)
    }

    pub async fn consumer(&self) -> Result<Option<ConsumerInfo>, Error> {
        consumer(&self.store.js, self.store.namespace(), &self.scope).await
    }

    pub async fn ensure(&self) -> anyhow::Result<ConsumerInfo> {
        if let Some(consumer) = self.consumer().await? {
            return Ok(consumer);
        }
        let (Self { store, scope }, name) = (self, self.consumer_name());
        store.ensure().await?;
        let config = json!({
            "durable_name": name, "description": format!("Replays for {scope}"), "filter_subject": store.filter(scope),
            "ack_policy": "explicit", "ack_wait": ACK_WAIT.as_nanos() as u64, "max_deliver": -1,
            "max_ack_pending": MAX_ACK_PENDING,
        });
        Ok(store.js.put_consumer_within_limits(&store.stream, &name, config).await?)
    }

    /// Of the first sidecar to answer.
    pub async fn sidecar_status(&self) -> Result<Option<Status>, Error> {
        let (subject, none) = (sidecar_subject(self.store.namespace(), &self.scope), Headers::default());
        // With a subscriber that only listens in, there is silence in place of "no responders".
        let link = self.store.js.raw_link().await?;
        let answer = link.request(subject.as_bytes(), &none, b"", is_status);
        let answer = tokio::time::timeout(Duration::from_secs(2), answer).await.ok().and_then(Result::ok);
        Ok(answer.and_then(|answer| serde_json::from_slice(&answer.body).ok()))
    }

    /// Whether a sidecar of the first release serves it. Only those do not name their namespace.
    pub async fn has_first_release(&self) -> Result<bool, Error> {
        let subject = sidecar_subject(self.store.namespace(), &self.scope);
        let answers = self.store.js.client.request_all(&subject, Bytes::new()).await?;
        let answers = answers.iter().filter_map(|answer| serde_json::from_slice::<Status>(answer).ok());
        Ok(answers.filter(|status| status.consumer.is_some()).any(|status| status.namespace.is_none()))
    }

    /// A sidecar whose app is down does not pull, so waiting pulls alone would not tell.
    pub async fn sidecars(&self) -> Result<Sidecars, Error> {
        if let Some(Status { state, .. }) = self.sidecar_status().await? {
            return Ok(Sidecars::Running(state));
        }
        self.pullers().await
    }

    /// What the queue's consumer tells of its sidecars.
    pub async fn pullers(&self) -> Result<Sidecars, Error> {
        Ok(match self.consumer().await? {
            Some(consumer) if consumer.num_waiting > 0 => Sidecars::Running(State::Healthy),
            Some(_) => Sidecars::Stopped,
            None => Sidecars::Never,
        })
    }

    pub fn publish_outcome(&self, link: &RawLink, outcome: &ReplayOutcome) {
        let subject = outcome_subject(self.store.namespace(), &self.scope);
        let body = serde_json::to_vec(outcome).unwrap_or_default();
        let _ = link.publish(subject.as_bytes(), b"", &Headers::default(), &body);
    }
}
