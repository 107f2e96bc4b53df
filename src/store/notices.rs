//! What is said on a consumer's outcome subject, among its sidecars and to them. Nothing here is stored.
//!
//! It shares the subject of [`ReplayOutcome`], which every release's permissions grant, and each reader
//! passes over what it does not know.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::replay_queue::{ReplayOutcome, outcome_subject};
use crate::config::{Namespace, Scope};
use crate::message::{Headers, Time};
use crate::nats::{Error, RawLink, Subscription};
use crate::policy::News;
use crate::util::RetryPolicy;

/// Sidecars that do not have a message keep silent, so it takes this long to learn that none has: from the removal,
/// which leaves time for a slow link or a pause, and at least from the question, which lets a backlog of them pass.
const AFTER_REMOVAL: Duration = Duration::from_secs(3);
const AFTER_QUESTION: Duration = Duration::from_millis(600);
/// A question is lost if a server on its way restarts.
const ASK_AGAIN: RetryPolicy = RetryPolicy::every(AFTER_QUESTION).restarting_after(AFTER_QUESTION);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Notice {
    News(News),
    /// Messages have moved to the retry queue, the first of them due then.
    Moved {
        due: Time,
    },
    /// A sidecar has given this message back to the consumer.
    Naked {
        sequence: u64,
    },
    /// The stream dropped this message at that time, unacknowledged. It is answered with a [`Custody`].
    Removed {
        sequence: u64,
        at: Time,
    },
    /// A replay went back to the DLQ, from this sequence and time in its queue.
    #[serde(skip)]
    Cancelled {
        sequence: u64,
        time: Time,
    },
}

/// What a sidecar knows of a message that its stream has dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Custody {
    Held,
    /// The app has accepted it, or its copy is stored.
    Finished,
}

#[derive(Clone)]
pub struct Notices {
    link: RawLink,
    subject: String,
}

impl Notices {
    pub fn new(link: &RawLink, namespace: &Namespace, scope: &Scope) -> Self {
        Self { link: link.clone(), subject: outcome_subject(namespace, scope) }
    }

    /// `hear` is also given the subject for an answer.
    pub fn listen(&self, hear: impl Fn(Notice, Bytes) + Send + Sync + 'static) -> Subscription {
        self.link.subscribe(&self.subject, move |frame| match serde_json::from_slice(&frame.message.body) {
            Ok(ReplayOutcome { cancelled: Some((sequence, time)), .. }) => {
                hear(Notice::Cancelled { sequence, time }, Bytes::new());
            }
            Ok(_) => {}
            Err(_) => serde_json::from_slice(&frame.message.body).map_or((), |notice| hear(notice, frame.reply)),
        })
    }

    pub fn tell(&self, notice: &Notice) {
        self.publish(self.subject.as_bytes(), notice);
    }

    pub fn answer(&self, reply: &[u8], custody: Custody) {
        if !reply.is_empty() {
            self.publish(reply, &custody);
        }
    }

    /// `None` if no sidecar has the message, or has had it lately.
    pub async fn ask_custody(&self, sequence: u64, at: Time) -> Result<Option<Custody>, Error> {
        let (body, none) =
            (serde_json::to_vec(&Notice::Removed { sequence, at }).unwrap_or_default(), Headers::default());
        let ask = || self.link.request(self.subject.as_bytes(), &none, &body, |answer| answer.body.starts_with(b"\""));
        let patience = AFTER_REMOVAL.saturating_sub(Time::now().since(at)).max(AFTER_QUESTION);
        match tokio::time::timeout(patience, ASK_AGAIN.run(ask, |_| false)).await {
            Ok(Ok(answer)) => Ok(serde_json::from_slice(&answer.body).ok()),
            Ok(Err(error @ (Error::Denied { .. } | Error::Disconnected))) => Err(error),
            _ => Ok(None),
        }
    }

    fn publish(&self, subject: &[u8], body: &impl Serialize) {
        let _ = self.link.publish(subject, b"", &Headers::default(), &serde_json::to_vec(body).unwrap_or_default());
    }
}
