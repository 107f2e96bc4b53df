//! Reads the DLQ, the replay queues and the retry queue as docs/format.md describes them.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::{Cluster, within};
use crate::message::Message;

const NO_MESSAGE: u64 = 10037;

/// The `Redrive-*` headers of a block, decoded.
pub struct Fields(HashMap<String, Vec<u8>>);

impl Fields {
    pub fn read(block: &[u8]) -> Self {
        let field = |line: &str| {
            let (name, value) = line.strip_prefix("Redrive-")?.split_once(':')?;
            Some((name.to_owned(), percent_encoding::percent_decode_str(value.trim()).collect()))
        };
        Self(String::from_utf8_lossy(block).lines().filter_map(field).collect())
    }

    /// Of a message as `STREAM.MSG.GET` gives it.
    pub fn of_stored(stored: &Value) -> Self {
        Self::read(&bytes(&stored["hdrs"]))
    }

    /// The header `Redrive-<name>`.
    pub fn get(&self, name: &str) -> String {
        String::from_utf8_lossy(self.0.get(name).map_or(&[][..], |value| value)).into_owned()
    }

    pub fn time(&self, name: &str) -> Option<Timestamp> {
        self.get(name).parse().ok()
    }

    /// The subject; or for a waiting retry, whose subject does not tell which message it is, one that does.
    pub fn identity(&self, subject: &str) -> String {
        if !subject.starts_with("redrive.retry.") {
            return subject.into();
        }
        format!("redrive.retry.{}.live", ["Stream", "Consumer", "Sequence"].map(|name| self.get(name)).join("."))
    }
}

pub struct Entry {
    pub subject: String,
    pub number: u64,
    pub stored: Timestamp,
    pub stream: String,
    pub sequence: u64,
    pub fields: Fields,
    /// Nothing if the payload or a part is missing.
    pub message: Option<Message>,
}

impl Entry {
    pub fn place(&self) -> String {
        format!("{} (entry {})", self.subject, self.number)
    }

    pub fn get(&self, name: &str) -> String {
        self.fields.get(name)
    }

    pub fn identity(&self) -> String {
        self.fields.identity(&self.subject)
    }
}

pub fn parts_prefix(stream: &str) -> String {
    format!("redrive.parts.{}.", stream.trim_start_matches("REDRIVE_").to_lowercase())
}

/// Every entry of one of redrive's streams. Nothing if a request goes unanswered for `seconds`.
pub async fn read(cluster: &Cluster, name: &str, seconds: u64) -> Option<Vec<Entry>> {
    let (mut heads, mut parts) = (Vec::new(), HashMap::new());
    for stored in stored(cluster, name, seconds).await? {
        match stored["subject"].as_str()?.strip_prefix(&parts_prefix(name)) {
            Some(rest) => drop(parts.insert(rest.to_owned(), bytes(&stored["data"]))),
            None => heads.push(stored),
        }
    }
    Some(heads.iter().map(|stored| parse(stored, &parts)).collect())
}

/// Every message of a stream, from one leader: replicas may differ, and no reader would see a mixture of two.
pub async fn stored(cluster: &Cluster, name: &str, seconds: u64) -> Option<Vec<Value>> {
    let endpoint = format!("STREAM.INFO.{name}");
    let leader_info = || within(seconds, || cluster.any().leader_info(&endpoint));
    for _ in 0..5 {
        let (leader, info) = leader_info().await?;
        let sequences = info["state"]["first_seq"].as_u64()?.max(1)..=info["state"]["last_seq"].as_u64()?;
        let mut fetches = stream::iter(sequences).map(|sequence| fetch(cluster, name, sequence, seconds)).buffered(16);
        let mut all = Vec::new();
        while let Some(stored) = fetches.next().await {
            all.extend(Some(stored?).filter(|stored| stored["subject"].is_string()));
        }
        if leader_info().await?.0 == leader {
            return Some(all);
        }
    }
    None
}

/// Null where the message was deleted.
async fn fetch(cluster: &Cluster, name: &str, sequence: u64, seconds: u64) -> Option<Value> {
    let (endpoint, request) = (format!("STREAM.MSG.GET.{name}"), json!({"seq": sequence}));
    let answered = |reply: &Value| reply["error"].is_null() || reply["error"]["err_code"] == NO_MESSAGE;
    let mut reply = within(seconds, || async { cluster.any().ask(&endpoint, &request).await.filter(answered) }).await?;
    Some(reply["message"].take())
}

fn bytes(base64: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(base64.as_str().unwrap_or_default()).unwrap()
}

fn parse(stored: &Value, parts: &HashMap<String, Vec<u8>>) -> Entry {
    let (subject, fields) = (stored["subject"].as_str().unwrap(), Fields::of_stored(stored));
    let message = if fields.get("Format") != "1" || fields.0.contains_key("Payload-Missing") {
        None
    } else if fields.0.contains_key("Parts") {
        join(fields.identity(subject).splitn(3, '.').last().unwrap(), &fields.get("Parts"), parts)
    } else {
        let headers = fields.0.get("Headers").cloned().unwrap_or_default();
        Some(Message { subject: fields.get("Subject"), headers, body: bytes(&stored["data"]) })
    };
    let (stream, sequence) = (fields.get("Stream"), fields.get("Sequence").parse().unwrap_or(0));
    let (number, stored) = (stored["seq"].as_u64().unwrap(), stored["time"].as_str().unwrap().parse().unwrap());
    Entry { subject: subject.into(), number, stored, stream, sequence, fields, message }
}

fn join(key: &str, header: &str, parts: &HashMap<String, Vec<u8>>) -> Option<Message> {
    let [token, count, subject, headers] = header.split(' ').collect::<Vec<_>>()[..] else { return None };
    let mut joined = Vec::new();
    for index in 0..count.parse::<usize>().ok()? {
        joined.extend_from_slice(parts.get(&format!("{key}.{token}.{index}"))?);
    }
    let (subject, rest) = joined.split_at_checked(subject.parse().ok()?)?;
    let (headers, body) = rest.split_at_checked(headers.parse().ok()?)?;
    Some(Message { subject: String::from_utf8(subject.into()).ok()?, headers: headers.into(), body: body.into() })
}
