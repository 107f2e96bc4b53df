//! The witness: what passed between redrive and the servers, read off the wire in the proxy.
//!
//! A second consumer could not do this. A work queue allows none, and under interest retention it would keep the very
//! messages whose loss is in question.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::time::Instant;

use crate::message;
use crate::wire::Frame;
use crate::world::{BILLING, ORDERS, now};

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub pulls: u64,
    /// Pulls that the server ended or refused.
    pub statuses: u64,
    pub deliveries: u64,
}

pub struct Tap {
    /// By link.
    pub traffic: HashMap<String, Traffic>,
    /// The highest delivery count of each message that a server sent to a sidecar.
    pub delivered: HashMap<u64, u64>,
    /// Messages that a sidecar acknowledged or terminated.
    pub acknowledged: HashSet<u64>,
    /// Tries to write to the DLQ: when, and the original's stream and sequence.
    pub writes: Vec<(Instant, String, u64)>,
    /// Copies that a server confirmed and nobody has asked to remove: the stream and sequence of each, and the original's.
    standing: HashMap<(String, u64), u64>,
    numbers: HashMap<(u64, u64), u64>,
    pull_inboxes: HashSet<String>,
    /// Writes to and deletions from redrive's streams, by the inbox that is to get the answer.
    asked: HashMap<String, String>,
    prefix: String,
    next: String,
    log: File,
}

impl Tap {
    pub fn new(log: File) -> Self {
        Self {
            traffic: HashMap::new(),
            delivered: HashMap::new(),
            acknowledged: HashSet::new(),
            writes: Vec::new(),
            standing: HashMap::new(),
            numbers: HashMap::new(),
            pull_inboxes: HashSet::new(),
            asked: HashMap::new(),
            prefix: format!("$JS.ACK.{ORDERS}.{BILLING}."),
            next: format!("$JS.API.CONSUMER.MSG.NEXT.{ORDERS}.{BILLING}"),
            log,
        }
    }

    /// The delivery count, and the stream sequence and timestamp, in an ack subject of the sidecars' consumer.
    fn parse(&self, subject: &str) -> Option<(u64, (u64, u64))> {
        let mut tokens = subject.strip_prefix(&self.prefix)?.split('.').map(|token| token.parse().ok());
        Some((tokens.next()??, (tokens.next()??, tokens.nth(1)??)))
    }

    pub fn sent(&mut self, link: &str, frame: Frame) {
        let Frame { subject, reply, body, .. } = frame;
        if let Some((_, identity)) = self.parse(&subject) {
            if body.is_empty() || body.starts_with(b"+ACK") || body.starts_with(b"+TERM") {
                self.acknowledged.extend(self.numbers.get(&identity));
            }
        } else if subject == self.next {
            self.traffic.entry(link.into()).or_default().pulls += 1;
            self.pull_inboxes.insert(reply);
        } else if subject.starts_with("$JS.API.STREAM.MSG.DELETE.") || subject.starts_with("$JS.ACK.REDRIVE_REPLAY.") {
            let tokens: Vec<_> = subject.split('.').collect();
            let removed = match tokens[..] {
                [_, "API", .., stream] => json(&body)["seq"].as_u64().map(|sequence| (stream.into(), sequence)),
                [_, _, stream, _, _, sequence, ..] if body.is_empty() => {
                    sequence.parse().ok().map(|sequence| (stream.into(), sequence))
                }
                _ => None,
            };
            removed.and_then(|copy| self.standing.remove(&copy));
            self.ask(link, reply, format!("{subject} {}", String::from_utf8_lossy(&body)));
        } else if let Some(rest) = subject.strip_prefix("redrive.") {
            let tokens: Vec<_> = rest.trim_start_matches("parts.").split('.').collect();
            if let [shelf @ ("dlq" | "replay"), stream, _, sequence, ..] = tokens[..] {
                if shelf == "dlq" {
                    self.writes.push((Instant::now(), stream.into(), sequence.parse().unwrap_or(0)));
                }
                self.ask(link, reply, subject);
            }
        }
    }

    pub fn has_confirmed_copy(&self, sequence: u64) -> bool {
        self.standing.values().any(|original| *original == sequence)
    }

    fn ask(&mut self, link: &str, inbox: String, what: String) {
        let _ = self.log.write_all(format!("{} {link} {what}\n", now()).as_bytes());
        self.asked.insert(inbox, what);
    }

    pub fn received(&mut self, link: &str, frame: Frame) {
        if let Some(((count, identity), number)) = self.parse(&frame.reply).zip(message::number_of(&frame.body)) {
            self.traffic.entry(link.into()).or_default().deliveries += 1;
            self.numbers.insert(identity, number);
            let highest = self.delivered.entry(number).or_default();
            *highest = count.max(*highest);
        } else if self.pull_inboxes.contains(&frame.subject) {
            self.traffic.entry(link.into()).or_default().statuses += 1;
        } else if let Some(what) = self.asked.remove(&frame.subject) {
            let receipt = json(&frame.body);
            if let ["redrive", "dlq" | "replay", ORDERS, _, original, _] = what.split('.').collect::<Vec<_>>()[..]
                && let (Some(stream), Some(sequence @ 1..), None) =
                    (receipt["stream"].as_str(), receipt["seq"].as_u64(), receipt.get("duplicate"))
            {
                self.standing.insert((stream.into(), sequence), original.parse().unwrap());
            }
            let line = format!("{} {link} {what} -> {}\n", now(), String::from_utf8_lossy(&frame.body));
            let _ = self.log.write_all(line.as_bytes());
        }
    }
}

fn json(body: &[u8]) -> serde_json::Value {
    serde_json::from_slice(body).unwrap_or_default()
}
