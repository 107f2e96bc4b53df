//! The stream of what operators did, and of the entries that they removed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::entry_store::{EntryStore, StoreSpec, Subjects};
use super::{Contents, Entry, EntryKind, ensure_stream};
use crate::config::{self, Namespace, Scope};
use crate::message::{Headers, Time, subject};
use crate::nats::{BRIEFLY, Error, JetStream, Lookup, QueueScan, Stored, retry};

const SPEC: StoreSpec = StoreSpec {
    name: Namespace::history_stream,
    token: "history",
    description: "What operators did with redrive, and the dead letters that they removed",
    kinds: &[EntryKind::Dead],
    subjects: Subjects::ByDeath,
    warns_of_drift: false,
    configure: |_, _| {},
};

#[derive(Clone)]
pub struct HistoryStream(EntryStore);

/// Written before an action changes anything. Its sequence is the action's number.
#[derive(Serialize, Deserialize)]
pub struct Started {
    pub action: String,
    pub who: String,
    pub selection: String,
    pub stream: Option<String>,
    pub consumer: Option<String>,
    /// Unknown for an import.
    pub selected: Option<u64>,
    /// An `rm` that kept no copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forever: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Ended {
    /// How many it changed.
    pub count: u64,
    /// What the command prints with `--json`.
    pub result: Value,
    /// Why it did not reach its end.
    pub stopped: Option<String>,
}

pub struct Action {
    pub number: u64,
    pub time: Time,
    pub started: Started,
    /// `None` while it runs, or if it was killed.
    pub ended: Option<(Time, Ended)>,
}

impl Started {
    pub fn scope(&self) -> Scope {
        Scope { stream: self.stream.clone(), consumer: self.consumer.clone() }
    }
}

impl HistoryStream {
    pub fn new(js: &JetStream, settings: &config::Streams) -> Self {
        Self(EntryStore::new(js, settings, &SPEC))
    }

    /// In the namespace of any other `store`.
    pub fn beside(store: &EntryStore) -> Self {
        Self::new(&store.js, &store.settings)
    }

    pub fn stream_config(settings: &config::Streams, keeps_for: Duration) -> Value {
        let mut config = SPEC.stream_config(settings);
        config["max_age"] = (keeps_for.as_nanos() as u64).into();
        config
    }

    pub fn name(&self) -> &str {
        &self.0.stream
    }

    pub fn js(&self) -> &JetStream {
        &self.0.js
    }

    /// One that exists keeps its own limits. Returns for how long it keeps things; zero is for ever.
    pub async fn create(&self, keeps_for: Duration) -> anyhow::Result<Duration> {
        let EntryStore { js, settings, .. } = &self.0;
        let info = ensure_stream(js, settings, Self::stream_config(settings, keeps_for), Contents::Entries).await?;
        self.0.ensure().await.map(|()| info.config.max_age)
    }

    /// The entries that one action removed.
    pub fn removed_by(&self, action: u64) -> EntryStore {
        let EntryStore { heads, parts, .. } = &self.0;
        EntryStore { heads: format!("{heads}.{action}"), parts: format!("{parts}.{action}"), ..self.0.clone() }
    }

    /// The copies of one message of a consumer, each with the action that removed it.
    pub async fn copies(&self, scope: &Scope, sequence: u64) -> Result<Vec<(u64, Entry)>, Error> {
        let EntryStore { js, stream, heads, .. } = &self.0;
        let mut scan = QueueScan::new(js, stream, format!("{heads}.*.{}.{sequence}.*", scope.tokens()), u64::MAX);
        let mut copies = Vec::new();
        while let Some(stored) = scan.next().await? {
            let action = stored.message.subject.rsplit(|byte| *byte == b'.').nth(4).and_then(subject::decimal);
            copies.extend(action.and_then(|action| Some((action, self.removed_by(action).read(&stored)?.ok()?))));
        }
        Ok(copies)
    }

    pub async fn start(&self, started: &Started) -> anyhow::Result<u64> {
        self.write(&self.started_subject(), started).await
    }

    pub async fn end(&self, action: u64, ended: &Ended) -> anyhow::Result<()> {
        self.write(&self.ended_subject(action), ended).await.map(drop)
    }

    /// Oldest first. [`Self::read`] makes an action of each.
    pub fn scan(&self) -> QueueScan {
        QueueScan::new(&self.0.js, &self.0.stream, self.started_subject(), u64::MAX)
    }

    pub async fn action(&self, number: u64) -> Result<Option<Action>, Error> {
        match self.get(Lookup::Next(&self.started_subject(), number)).await? {
            Some(stored) if stored.sequence == number => self.read(&stored).await,
            _ => Ok(None),
        }
    }

    /// `None` if redrive did not write it.
    pub async fn read(&self, stored: &Stored) -> Result<Option<Action>, Error> {
        let Ok(started) = serde_json::from_slice(&stored.message.body) else { return Ok(None) };
        let ended = self.get(Lookup::Last(&self.ended_subject(stored.sequence))).await?;
        let ended = ended.and_then(|ended| Some((ended.time, serde_json::from_slice(&ended.message.body).ok()?)));
        Ok(Some(Action { number: stored.sequence, time: stored.time, started, ended }))
    }

    async fn get(&self, lookup: Lookup<'_>) -> Result<Option<Stored>, Error> {
        retry(BRIEFLY, || self.0.js.get_small(&self.0.stream, lookup)).await
    }

    /// It may use the last tenth of the stream's limit, so a history that is full of entries still records.
    async fn write(&self, subject: &str, record: &impl Serialize) -> anyhow::Result<u64> {
        let (js, body) = (&self.0.js, bytes::Bytes::from(serde_json::to_vec(record)?));
        let once = Headers::from_fields([("Nats-Msg-Id", crate::util::unique_token())]);
        let receipt = match retry(BRIEFLY, || js.publish(subject, &once, body.clone())).await {
            // Some servers remember the id of a write that they refused.
            Ok(receipt) if receipt.seq == 0 => js.publish(subject, &Headers::default(), body).await?,
            receipt => receipt?,
        };
        anyhow::ensure!(receipt.stream == self.0.stream, "{subject} went to the stream {}", receipt.stream);
        Ok(receipt.seq)
    }

    fn started_subject(&self) -> String {
        format!("{}.started", self.0.heads)
    }

    fn ended_subject(&self, action: u64) -> String {
        format!("{}.ended.{action}", self.0.heads)
    }
}
