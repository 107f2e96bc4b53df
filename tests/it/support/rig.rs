//! The usual setup: a server, a stream, a consumer and an app.

use async_nats::ConnectOptions;
use bytes::Bytes;
use serde_json::{Value, json};

use super::{App, JetStream, REPLAY_STREAM, Redrive, Server, eventually};

pub const STREAM: &str = "ORDERS";
pub const SUBJECT: &str = "orders.new";
pub const CONSUMER: &str = "billing";
pub const DLQ: &str = "REDRIVE_DLQ";
pub const RETRY: &str = "REDRIVE_RETRY";

pub struct Rig {
    pub js: JetStream,
    pub app: App,
    pub server: Server,
}

impl Rig {
    pub async fn new() -> Self {
        Self::with_consumer(json!({})).await
    }

    pub async fn with_consumer(consumer: Value) -> Self {
        Self::with(json!({}), consumer).await
    }

    /// The stream and the consumer, with these fields in their configurations.
    pub async fn with(stream: Value, consumer: Value) -> Self {
        let rig = Self::empty("", ConnectOptions::new()).await;
        rig.create(stream, consumer).await;
        rig
    }

    /// No stream yet, on a server with `config`, which the test reaches with `login`.
    pub async fn empty(config: &str, login: ConnectOptions) -> Self {
        let server = Server::with_config(config).await;
        let js = JetStream::connect(&server.url(), login).await;
        Self { js, app: App::unix().await, server }
    }

    /// On a server that lets in only the user `worker`.
    pub async fn with_password(password: &str) -> Self {
        let config = format!(r#"authorization {{ user: worker, password: "{password}" }}"#);
        let login = ConnectOptions::with_user_and_password("worker".into(), password.into());
        let rig = Self::empty(&config, login).await;
        rig.create(json!({}), json!({})).await;
        rig
    }

    pub async fn create(&self, stream: Value, consumer: Value) {
        self.js.add_stream(STREAM, "orders.>", stream).await;
        self.js.add_consumer(STREAM, CONSUMER, consumer).await;
    }

    /// Starts the stopped server, and connects the test to it afresh.
    pub async fn start_server(&mut self) {
        self.server.start().await;
        self.js = JetStream::connect(&self.server.url(), ConnectOptions::new()).await;
    }

    pub async fn publish(&self, body: impl Into<Bytes>) -> u64 {
        self.js.publish(SUBJECT, &[], body).await
    }

    /// Publishes `<label> 0`, `<label> 1` and so on.
    pub async fn publish_many(&self, label: &str, count: usize) {
        for number in 0..count {
            self.publish(format!("{label} {number}")).await;
        }
    }

    /// Any command, pointed at this server.
    pub fn redrive(&self, args: &[&str]) -> Redrive {
        Redrive::new(args).env("NATS_URL", self.server.url())
    }

    /// `redrive run` between the consumer and the app, with short waits between attempts.
    pub fn sidecar(&self) -> Redrive {
        self.redrive(&["run"])
            .env("REDRIVE_STREAM", STREAM)
            .env("REDRIVE_CONSUMER", CONSUMER)
            .env("REDRIVE_APP", self.app.url())
            .env("REDRIVE_BACKOFF", "50ms")
    }

    /// `redrive watch` on the whole account.
    pub fn watcher(&self) -> Redrive {
        self.redrive(&["watch"])
    }

    pub async fn consumer(&self) -> Value {
        self.js.consumer(STREAM, CONSUMER).await
    }

    /// How many deliveries the server has made, redeliveries included.
    pub async fn deliveries(&self) -> u64 {
        self.consumer().await["delivered"]["consumer_seq"].as_u64().unwrap()
    }

    pub async fn wait_until_drained(&self) {
        self.js.wait_until_drained(STREAM, CONSUMER).await;
    }

    /// Waits until the consumer is drained, and no retry is left either.
    pub async fn wait_until_settled(&self) {
        self.wait_until_drained().await;
        let retries =
            async || Some(self.js.try_api(&format!("STREAM.INFO.{RETRY}"), Value::Null).await?["state"].take());
        eventually("the retries to end", async || {
            let Some(before) = retries().await else {
                // On a busy machine, silence does not mean that there is no such stream.
                let names = self.js.try_api("STREAM.NAMES", Value::Null).await;
                return names.is_some_and(|names| !names["streams"].to_string().contains(RETRY));
            };
            if before["last_seq"] == 0 {
                return true;
            }
            // A retry passes to and fro between the two streams.
            before["messages"] == 0
                && self.js.message_count(REPLAY_STREAM).await == 0
                && retries().await == Some(before)
        })
        .await;
    }

    /// `dlq ls --json`.
    pub async fn dead_letters(&self) -> Vec<Value> {
        self.redrive(&["dlq", "ls", "--json"]).exits(0).await.json_lines()
    }

    /// `dlq show --json` of an entry that `ls` gave.
    pub async fn show(&self, entry: &Value) -> Value {
        let show = self.redrive(&["dlq", "show", &entry["entry"].to_string(), "--json"]);
        serde_json::from_str(&show.exits(0).await.stdout()).unwrap()
    }

    /// Waits for `count` dead letters, checks that there are no more, and returns them.
    pub async fn wait_for_dead_letters(&self, count: usize) -> Vec<Value> {
        let what = format!("{count} dead letters");
        eventually(&what, async || self.dead_letters().await.len() >= count).await;
        let dead = self.dead_letters().await;
        assert_eq!(dead.len(), count, "{dead:#?}");
        dead
    }

    /// Waits until all is settled, and returns the only dead letter.
    pub async fn only_dead_letter(&self) -> Value {
        self.wait_until_settled().await;
        self.wait_for_dead_letters(1).await.remove(0)
    }

    /// Waits until all is settled, and checks that nothing died.
    pub async fn expect_all_processed(&self) {
        self.wait_until_settled().await;
        self.wait_for_dead_letters(0).await;
    }
}
