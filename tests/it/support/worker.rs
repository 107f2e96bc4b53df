//! Traffic that owes nothing to redrive: native pull workers and a paced publisher.

use std::time::Duration;

use async_nats::{Client, Message};
use futures_util::StreamExt;
use serde_json::json;
use tokio::task::JoinSet;

use super::{CONSUMER, Rig, STREAM, eventually, nanos};

/// Runs until it is dropped.
#[must_use]
pub struct Traffic(JoinSet<()>);

/// What a worker sends for a message: `+ACK`, `-NAK` and the like, or nothing.
type Answer = fn(&Message) -> Option<&'static str>;

#[derive(Clone, Copy)]
#[must_use]
pub struct Workers<'a> {
    client: &'a Client,
    consumer: &'a str,
    fetch: usize,
    takes: Duration,
    answer: Answer,
}

impl<'a> Workers<'a> {
    pub fn of(self, consumer: &'a str) -> Self {
        Self { consumer, ..self }
    }

    /// Each asks for this many at a time, and works through them in turn.
    pub fn fetching(self, fetch: usize) -> Self {
        Self { fetch, ..self }
    }

    pub fn taking(self, millis: u64) -> Self {
        Self { takes: Duration::from_millis(millis), ..self }
    }

    pub fn answering(self, answer: Answer) -> Self {
        Self { answer, ..self }
    }

    pub fn start(self, count: usize) -> Traffic {
        let next = format!("$JS.API.CONSUMER.MSG.NEXT.{STREAM}.{}", self.consumer);
        let one = |_| work(self.client.clone(), next.clone(), self.fetch, self.takes, self.answer);
        Traffic((0..count).map(one).collect())
    }
}

async fn work(client: Client, next: String, fetch: usize, takes: Duration, answer: Answer) {
    let inbox = client.new_inbox();
    let mut messages = client.subscribe(inbox.clone()).await.unwrap();
    let pull = json!({"batch": fetch, "expires": nanos(2000)}).to_string();
    loop {
        client.publish_with_reply(next.clone(), inbox.clone(), pull.clone().into()).await.unwrap();
        for _ in 0..fetch {
            let Some(message) = messages.next().await else { return };
            // A status, which has no reply subject, ends the pull.
            let Some(reply) = message.reply.clone() else { break };
            if !takes.is_zero() {
                tokio::time::sleep(takes).await;
            }
            if let Some(answer) = answer(&message) {
                client.publish(reply, answer.into()).await.unwrap();
            }
        }
    }
}

impl Traffic {
    /// Unlike a drop, returns only when nothing more will be sent.
    pub async fn stop(mut self) {
        self.0.shutdown().await;
    }
}

impl Rig {
    /// Workers of the usual consumer that take one message at a time, and acknowledge it at once.
    pub fn workers(&self) -> Workers<'_> {
        let client = &self.js.client;
        Workers { client, consumer: CONSUMER, fetch: 1, takes: Duration::ZERO, answer: |_| Some("+ACK") }
    }

    /// Publishes so many a second. After a hitch it catches up, so the rate holds on a busy machine.
    pub fn publisher(&self, subject: &'static str, per_second: u32) -> Traffic {
        let client = self.js.client.clone();
        let publish = async move {
            let mut ticks = tokio::time::interval(Duration::from_secs(1) / per_second);
            loop {
                ticks.tick().await;
                client.publish(subject, "paced".into()).await.unwrap();
            }
        };
        Traffic(JoinSet::from_iter([publish]))
    }

    /// Waits until the usual consumer has made `count` more deliveries.
    pub async fn wait_for_more_deliveries(&self, count: u64) {
        let goal = self.deliveries().await + count;
        eventually(&format!("{count} more deliveries"), async || self.deliveries().await >= goal).await;
    }
}
