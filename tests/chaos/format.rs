//! Reads the DLQ and the replay queues as docs/format.md describes them.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::cluster::{Cluster, within};
use crate::message::Message;

const NO_MESSAGE: u64 = 10037;

pub struct Entry {
    pub subject: String,
    pub number: u64,
    pub stream: String,
    pub sequence: u64,
    headers: HashMap<String, Vec<u8>>,
    /// Nothing if the payload or a part is missing.
    pub message: Option<Message>,
}

impl Entry {
    pub fn place(&self) -> String {
        format!("{} (entry {})", self.subject, self.number)
    }

    /// The header `Redrive-<name>`.
    pub fn get(&self, name: &str) -> String {
        String::from_utf8_lossy(self.headers.get(name).map_or(&[][..], |value| value)).into_owned()
    }
}

/// Every entry of the store `dlq` or `replay`. Nothing if a request goes unanswered for `seconds`.
pub async fn read(cluster: &Cluster, name: &str, store: &str, seconds: u64) -> Option<Vec<Entry>> {
    let (mut heads, mut parts) = (Vec::new(), HashMap::new());
    for stored in stored(cluster, name, seconds).await? {
        match stored["subject"].as_str()?.strip_prefix(&format!("redrive.parts.{store}.")) {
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
    let (subject, block) = (stored["subject"].as_str().unwrap(), bytes(&stored["hdrs"]));
    let header = |line: &str| {
        let (name, value) = line.strip_prefix("Redrive-")?.split_once(':')?;
        Some((name.to_owned(), percent_encoding::percent_decode_str(value.trim()).collect()))
    };
    let headers = String::from_utf8_lossy(&block).lines().filter_map(header).collect();
    let number = stored["seq"].as_u64().unwrap();
    let mut entry =
        Entry { subject: subject.into(), number, stream: String::new(), sequence: 0, headers, message: None };
    (entry.stream, entry.sequence) = (entry.get("Stream"), entry.get("Sequence").parse().unwrap_or(0));
    entry.message = if entry.get("Format") != "1" || entry.headers.contains_key("Payload-Missing") {
        None
    } else if entry.headers.contains_key("Parts") {
        join(subject.splitn(3, '.').last().unwrap(), &entry.get("Parts"), parts)
    } else {
        let headers = entry.headers.get("Headers").cloned().unwrap_or_default();
        Some(Message { subject: entry.get("Subject"), headers, body: bytes(&stored["data"]) })
    };
    entry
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
