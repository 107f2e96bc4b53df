//! The stream that order by key needs: each consumer's lease, and a marker for each dead letter that holds its key.
//!
//! It keeps one message a subject, as a key-value bucket does.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Contents, ensure_stream, format, key_subjects, stream_config};
use crate::config::{self, Scope};
use crate::message::{Headers, KeyId};
use crate::nats::{Error, JetStream, Lookup, code, found};

/// The right to send a consumer's messages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lease {
    /// Empty once it has been given up.
    pub holder: String,
    pub host: String,
    pub key_from: String,
    pub order: String,
}

/// A dead letter that holds its key, by its sequence in its own stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    pub key: KeyId,
    pub sequence: u64,
}

/// As one consumer uses it.
#[derive(Clone)]
pub struct OrderStream {
    js: JetStream,
    pub stream: String,
    settings: config::Streams,
    lease: String,
    holds: String,
    complete: String,
}

impl OrderStream {
    pub fn new(js: &JetStream, settings: &config::Streams, scope: &Scope) -> Self {
        let subject = |kind| settings.namespace.subject(format!("order.{}.{kind}", scope.tokens()));
        let stream = settings.namespace.order_stream();
        Self {
            js: js.clone(),
            stream,
            settings: settings.clone(),
            lease: subject("lease"),
            holds: subject("held"),
            complete: subject("complete"),
        }
    }

    pub fn stream_config(settings: &config::Streams) -> Value {
        let (name, subjects) = (settings.namespace.order_stream(), [settings.namespace.subject("order.>")]);
        let mut config = stream_config(settings, &name, "Leases and held keys, for redrive's order by key", &subjects);
        config["max_msgs_per_subject"] = 1.into();
        config
    }

    pub async fn ensure(&self) -> anyhow::Result<()> {
        ensure_stream(&self.js, &self.settings, Self::stream_config(&self.settings), Contents::Markers).await.map(drop)
    }

    /// With its revision, which is 0 if there has never been one.
    pub async fn lease(&self) -> Result<(u64, Lease), Error> {
        let stored = self.js.get_small(&self.stream, Lookup::Last(&self.lease)).await?;
        Ok(stored.map_or_else(Default::default, |it| {
            (it.sequence, serde_json::from_slice(&it.message.body).unwrap_or_default())
        }))
    }

    /// The new revision; or `None` if the lease is no longer at this one.
    pub async fn replace_lease(&self, revision: u64, lease: &Lease) -> Result<Option<u64>, Error> {
        let (headers, body) = (format::block(b"", revision, None), serde_json::to_vec(lease).unwrap_or_default());
        let receipt = self.js.publish(&self.lease, &headers, body.into()).await;
        Ok(found(receipt, &[code::WRONG_LAST_SEQUENCE, code::CONCURRENT_WRITE])?.map(|receipt| receipt.seq))
    }

    pub async fn holds(&self) -> Result<Vec<Hold>, Error> {
        let (subjects, mut holds) =
            (self.js.stream(&self.stream).await?.map_or(0, |it| it.state.num_subjects), Vec::new());
        let each = |subject: &str, _| {
            if let [.., shard, rest, sequence] = subject.split('.').collect::<Vec<_>>()[..]
                && let Some((key, sequence)) = key_subjects::parse(shard, rest).zip(sequence.parse().ok())
            {
                holds.push(Hold { key, sequence });
            }
        };
        key_subjects::list(&self.js, &self.stream, subjects, (&self.holds, "*.*"), each).await.map(|()| holds)
    }

    /// Not after the stream has been deleted or purged.
    pub async fn has_every_hold(&self) -> Result<bool, Error> {
        Ok(self.js.get_small(&self.stream, Lookup::Next(&self.complete, 1)).await?.is_some())
    }

    pub async fn note_every_hold(&self) -> Result<(), Error> {
        self.js.publish(&self.complete, &Headers::default(), "complete".into()).await.map(drop)
    }

    pub async fn add(&self, hold: Hold) -> Result<(), Error> {
        self.js.publish(&self.subject(hold), &Headers::default(), "held".into()).await.map(drop)
    }

    pub async fn remove(&self, hold: Hold) -> Result<(), Error> {
        if let Some(marker) = self.js.get_small(&self.stream, Lookup::Next(&self.subject(hold), 1)).await? {
            self.js.delete(&self.stream, marker.sequence).await?;
        }
        Ok(())
    }

    fn subject(&self, hold: Hold) -> String {
        format!("{}.{}.{}", self.holds, key_subjects::tokens(hold.key), hold.sequence)
    }
}
