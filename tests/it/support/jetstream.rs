//! The tests' own view of JetStream, through a client that shares no code with the
//! product. Configuration is raw JSON, so that any field of any server can be set.

use std::time::Duration;

use async_nats::{Client, ConnectOptions, HeaderMap, Message, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};

use super::wait::{eventually_some, within};

/// Milliseconds as the JetStream API wants durations.
pub fn nanos(millis: u64) -> u128 {
    Duration::from_millis(millis).as_nanos()
}

pub struct JetStream {
    pub client: Client,
}

impl JetStream {
    pub async fn connect(url: &str, options: ConnectOptions) -> Self {
        let client = options.request_timeout(None).connect(url).await.unwrap();
        Self { client }
    }

    /// Calls `$JS.API.<endpoint>`, and fails the test on an error.
    pub async fn api(&self, endpoint: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.request(&format!("$JS.API.{endpoint}"), HeaderMap::new(), body.into()).await
    }

    /// As [`Self::api`], but gives nothing on an error or on silence, as during an election.
    pub async fn try_api(&self, endpoint: &str, body: Value) -> Option<Value> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request = self.client.request(format!("$JS.API.{endpoint}"), body.into());
        let reply = tokio::time::timeout(Duration::from_secs(1), request).await.ok()?.ok()?;
        serde_json::from_slice::<Value>(&reply.payload).ok().filter(|reply| reply["error"].is_null())
    }

    /// Takes `count` messages at once, as a native worker would.
    pub async fn pull_many(&self, stream: &str, consumer: &str, count: usize) -> Vec<Message> {
        let inbox = self.client.new_inbox();
        let messages = self.client.subscribe(inbox.clone()).await.unwrap();
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}");
        self.client.publish_with_reply(subject, inbox, count.to_string().into()).await.unwrap();
        within("pulled messages", messages.take(count).collect()).await
    }

    /// Terminates the next message, as a native worker would.
    pub async fn terminate(&self, stream: &str, consumer: &str) {
        let mut advisories = self.tap(&format!("$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.{stream}.{consumer}")).await;
        self.respond(&self.pull(stream, consumer).await, "+TERM").await;
        advisories.next().await;
    }

    async fn request(&self, subject: &str, headers: HeaderMap, body: Bytes) -> Value {
        let request = async_nats::Request::new().payload(body);
        let request = if headers.is_empty() { request } else { request.headers(headers) };
        let reply = within(subject, self.client.send_request(subject.to_owned(), request)).await;
        let reply: Value = serde_json::from_slice(&reply.expect(subject).payload).unwrap();
        assert!(reply["error"].is_null(), "{subject}: {reply}");
        reply
    }

    pub async fn add_stream(&self, name: &str, subjects: &str, overrides: Value) {
        let config = merged(json!({"name": name, "subjects": [subjects]}), overrides);
        self.api(&format!("STREAM.CREATE.{name}"), config).await;
    }

    pub async fn update_stream(&self, name: &str, overrides: Value) {
        let config = merged(self.stream(name).await["config"].take(), overrides);
        self.api(&format!("STREAM.UPDATE.{name}"), config).await;
    }

    pub async fn stream(&self, name: &str) -> Value {
        self.api(&format!("STREAM.INFO.{name}"), Value::Null).await
    }

    pub async fn message_count(&self, stream: &str) -> u64 {
        self.stream(stream).await["state"]["messages"].as_u64().unwrap()
    }

    /// A durable pull consumer with explicit acks, unless `overrides` says otherwise.
    pub async fn add_consumer(&self, stream: &str, name: &str, overrides: Value) {
        let config = merged(json!({"durable_name": name, "ack_policy": "explicit"}), overrides);
        let request = json!({"stream_name": stream, "config": config});
        self.api(&format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"), request).await;
    }

    pub async fn consumer(&self, stream: &str, name: &str) -> Value {
        self.api(&format!("CONSUMER.INFO.{stream}.{name}"), Value::Null).await
    }

    /// Waits until the consumer has nothing left to deliver and nothing unacknowledged.
    /// It gives up only when the backlog has stopped falling, so a busy machine may take its time over a long one.
    pub async fn wait_until_drained(&self, stream: &str, name: &str) {
        let mut lowest = u64::MAX;
        while lowest > 0 {
            lowest = eventually_some(&format!("{stream}/{name} to drain"), async || {
                let info = self.consumer(stream, name).await;
                let left = info["num_pending"].as_u64().unwrap() + info["num_ack_pending"].as_u64().unwrap();
                (left < lowest && (left > 0 || !self.has_unseen(&info).await)).then_some(left)
            })
            .await;
        }
    }

    /// A consumer's `num_pending` rises a moment after the publish is confirmed.
    async fn has_unseen(&self, consumer: &Value) -> bool {
        let config = &consumer["config"];
        let filter = config["filter_subject"].as_str().or(config["filter_subjects"][0].as_str()).unwrap_or(">");
        let next = json!({"next_by_subj": filter, "seq": consumer["delivered"]["stream_seq"].as_u64().unwrap() + 1});
        let subject = format!("$JS.API.STREAM.MSG.GET.{}", consumer["stream_name"].as_str().unwrap());
        let reply = within("a stored message", self.client.request(subject, next.to_string().into())).await.unwrap();
        serde_json::from_slice::<Value>(&reply.payload).unwrap()["error"].is_null()
    }

    /// Publishes, and returns the sequence that the stream gave the message.
    pub async fn publish(&self, subject: &str, headers: &[(&str, &str)], body: impl Into<Bytes>) -> u64 {
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            map.append(*name, *value);
        }
        self.request(subject, map, body.into()).await["seq"].as_u64().unwrap()
    }

    /// Takes one message, as a native worker would.
    pub async fn pull(&self, stream: &str, consumer: &str) -> Message {
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}");
        // The shared inbox matches by subject, and a pulled message keeps its own.
        let pull = async_nats::Request::new().inbox(self.client.new_inbox());
        let pull = self.client.send_request(subject, pull.payload("1".into()));
        within("a pulled message", pull).await.unwrap()
    }

    /// Sends `+ACK`, `-NAK` or the like for a pulled message, and waits for the server.
    pub async fn respond(&self, message: &Message, ack: &'static str) {
        let request = self.client.request(message.reply.clone().unwrap(), ack.into());
        within(ack, request).await.unwrap();
    }

    /// Fails the next message of a consumer whose `max_deliver` is 1, as a native worker
    /// would, and waits for the server's advisory.
    pub async fn exhaust(&self, stream: &str, consumer: &str) {
        let advisory = format!("$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.{stream}.{consumer}");
        let mut advisories = self.tap(&advisory).await;
        let message = self.pull(stream, consumer).await;
        self.respond(&message, "-NAK").await;
        // The server notices only when a pull is waiting.
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}");
        let pull = json!({"batch": 1, "expires": nanos(300)}).to_string();
        within("an empty pull", self.client.request(subject, pull.into())).await.unwrap();
        advisories.next().await;
    }

    /// Listens in on a subject, from the moment that this returns.
    pub async fn tap(&self, subject: &str) -> Tap {
        let subscriber = self.client.subscribe(subject.to_owned()).await.unwrap();
        // `flush` makes no round trip.
        self.api("INFO", Value::Null).await;
        Tap(subscriber)
    }

    /// Waits for `count` progress acks of one message. This is how a test lets time
    /// pass while work is held, before it checks that nothing else has happened.
    pub async fn wait_for_progress_acks(&self, count: usize) {
        let mut acks = self.tap("$JS.ACK.>").await;
        let mut seen = std::collections::HashMap::new();
        within("progress acks", async {
            while !seen.values().any(|times| *times >= count) {
                let ack = acks.next().await;
                if ack.payload == "+WPI" {
                    *seen.entry(ack.subject.to_string()).or_insert(0) += 1;
                }
            }
        })
        .await;
    }
}

pub struct Tap(Subscriber);

impl Tap {
    pub async fn next(&mut self) -> Message {
        within("a message on a tap", self.0.next()).await.unwrap()
    }

    /// Takes everything that the server has sent to it so far. `js` is the client that made it.
    pub async fn drain(&mut self, js: &JetStream) -> Vec<Message> {
        js.api("INFO", Value::Null).await;
        // Within a task's budget, tokio would call a long queue empty part of the way through.
        std::iter::from_fn(|| tokio::task::unconstrained(self.0.next()).now_or_never()?).collect()
    }
}

fn merged(mut base: Value, overrides: Value) -> Value {
    for (name, value) in overrides.as_object().expect("an object") {
        base[name] = value.clone();
    }
    base
}
