//! What is said on a consumer's outcome subject, among its sidecars and to them. Nothing here is stored.
//!
//! It shares the subject of [`ReplayOutcome`], which every release's permissions grant, and each reader
//! passes over what it does not know.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::replay_queue::{ReplayOutcome, outcome_subject};
use crate::config::{Namespace, Scope};
use crate::message::{Headers, KeyId, Time};
use crate::nats::{Client, Error, RawLink, Subscription};
use crate::policy::{News, RateNotice};

/// Sidecars that do not have a message keep silent, so it takes this long to learn that none has: from the removal,
/// which leaves time for a slow link or a pause, and at least from the question, which lets a backlog of them pass.
const AFTER_REMOVAL: Duration = Duration::from_secs(3);
const AFTER_QUESTION: Duration = Duration::from_millis(600);
const QUESTIONS: u32 = 3;
/// Less than the replay queue's `ack_wait`, so what was not taken out is sent when it comes again.
pub const RECALL_LASTS: Duration = Duration::from_secs(8);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Notice {
    News(News),
    Rate(RateNotice),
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
    /// A sidecar that has a retry queue to move messages to answers this with [`Custody::Held`].
    WhoMoves,
    /// An operator has taken a parked message of this key away or, with `now`, wants its head sent at once.
    /// The active sidecar answers with a [`Woken`].
    Wake {
        key: KeyId,
        now: bool,
    },
    /// An operator is about to take these replays out of their queue. Each sidecar sends none of them for
    /// [`RECALL_LASTS`], and answers with [`Recalled`].
    Recall {
        sequences: Vec<u64>,
    },
    /// A sidecar that knows of this message of the consumer answers with a [`Sighting`].
    Inspect {
        sequence: u64,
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

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Woken {
    GoesOn,
    /// By a dead letter.
    Held,
}

#[derive(Serialize, Deserialize)]
pub struct Recalled {
    /// The app has these, or has had them.
    pub too_late: Vec<u64>,
}

/// What one sidecar knows of a message.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sighting {
    /// It holds the message, or has given it back with a nak whose delay is not over.
    /// `attempt` is the one that is under way, or the next.
    Unfinished { attempt: Option<u32>, error: Option<String>, due: Option<Time>, is_with_app: bool },
    /// It has acknowledged it lately.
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

    /// The answers of all of a consumer's sidecars. Those of the first release give none.
    pub async fn ask_all<T: DeserializeOwned>(
        client: &Client,
        namespace: &Namespace,
        scope: &Scope,
        question: &Notice,
    ) -> Vec<T> {
        let body = serde_json::to_vec(question).unwrap_or_default().into();
        let answers = client.request_all(&outcome_subject(namespace, scope), body).await.unwrap_or_default();
        answers.iter().filter_map(|answer| serde_json::from_slice(answer).ok()).collect()
    }

    /// `hear` is also given the subject for an answer.
    pub fn listen(&self, hear: impl Fn(Notice, Bytes) + Send + Sync + 'static) -> Subscription {
        self.link.subscribe_for_consumer(&self.subject, move |frame| {
            match serde_json::from_slice(&frame.message.body) {
                Ok(ReplayOutcome { cancelled: Some((sequence, time)), .. }) => {
                    hear(Notice::Cancelled { sequence, time }, Bytes::new());
                }
                Ok(_) => {}
                Err(_) => serde_json::from_slice(&frame.message.body).map_or((), |notice| hear(notice, frame.reply)),
            }
        })
    }

    pub fn check_allowed(&self) -> Result<(), Error> {
        self.link.check_subscription(&self.subject).and_then(|()| self.link.check_publish(&self.subject))
    }

    pub fn tell(&self, notice: &Notice) {
        self.publish(self.subject.as_bytes(), notice);
    }

    pub fn answer(&self, reply: &[u8], answer: impl Serialize) {
        if !reply.is_empty() {
            self.publish(reply, &answer);
        }
    }

    /// `None` if no sidecar has the message, or has had it lately.
    pub async fn ask_custody(&self, sequence: u64, at: Time) -> Result<Option<Custody>, Error> {
        let patience = AFTER_REMOVAL.saturating_sub(Time::now().since(at)).max(AFTER_QUESTION);
        self.ask(&Notice::Removed { sequence, at }, patience).await
    }

    /// Whether a sidecar is running that moves messages to the retry queue before their stream's limits reach them.
    pub async fn ask_whether_any_moves(&self) -> Result<bool, Error> {
        Ok(self.ask::<Custody>(&Notice::WhoMoves, AFTER_REMOVAL).await?.is_some())
    }

    /// Tells whether a sidecar that keeps the order has heard, and the key can go on.
    pub async fn wake(&self, key: KeyId, now: bool) -> Result<bool, Error> {
        Ok(self.ask(&Notice::Wake { key, now }, AFTER_QUESTION).await? == Some(Woken::GoesOn))
    }

    /// The question is put several times, since one is lost if a server on its way restarts.
    async fn ask<T: DeserializeOwned>(&self, question: &Notice, patience: Duration) -> Result<Option<T>, Error> {
        let (body, none) = (&serde_json::to_vec(question).unwrap_or_default(), &Headers::default());
        let ask = |turn| async move {
            tokio::time::sleep(patience * turn / QUESTIONS).await;
            self.link.request(self.subject.as_bytes(), none, body, |answer| answer.body.starts_with(b"\"")).await
        };
        let silence = async {
            tokio::time::sleep(patience).await;
            // A question and its answer take two round trips, which on a slow link is longer.
            self.link.flush().await;
            self.link.flush().await;
        };
        let mut answers = pin!((0..QUESTIONS).map(ask).collect::<FuturesUnordered<_>>().take_until(silence));
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(answer) => return Ok(serde_json::from_slice(&answer.body).ok()),
                Err(error @ (Error::Denied { .. } | Error::Disconnected)) => return Err(error),
                Err(Error::NoResponders(_)) => break,
                Err(_) => {}
            }
        }
        Ok(None)
    }

    fn publish(&self, subject: &[u8], body: &impl Serialize) {
        let _ = self.link.publish(subject, b"", &Headers::default(), &serde_json::to_vec(body).unwrap_or_default());
    }
}
