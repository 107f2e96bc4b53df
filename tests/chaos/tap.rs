//! What passed between redrive and the servers, read off the wire in the proxy.
//!
//! A second consumer could not do this. A work queue allows none, and under interest retention it would keep the very
//! messages whose loss is in question.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;

use jiff::Timestamp;

use crate::copies::{self, Copies};
use crate::deliveries::Deliveries;
use crate::format::Fields;
use crate::message;
use crate::wire::Frame;
use crate::world::{BILLING, DLQ, NATIVE, ORDERS, REPLAY_STREAM, RETRY_STREAM, now};

const STORE_FAILED: u64 = 10077;

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub pulls: u64,
    /// Pulls that the server ended for want of messages.
    pub statuses: u64,
    pub deliveries: u64,
}

pub struct Tap {
    /// By link.
    pub traffic: HashMap<String, Traffic>,
    pub deliveries: Deliveries,
    /// Messages that a sidecar acknowledged or terminated.
    pub acknowledged: HashSet<u64>,
    /// Those of them that had no copy at the time.
    pub acknowledged_uncopied: HashSet<u64>,
    /// Requests that delete what is not redrive's to delete.
    pub trespasses: Vec<String>,
    /// Retries that were written to the replay queue before they were due.
    pub early: Vec<String>,
    /// Confirmed writes of an entry to the retry stream.
    pub moved: u64,
    /// Tries to write to the DLQ.
    pub writes: u64,
    /// When the first was made for each of the sidecars' sequences, in nanoseconds.
    pub deaths: HashMap<u64, i128>,
    pub copies: Copies,
    /// Writes that a server had to refuse for want of room.
    pub refused_as_full: u64,
    numbers: HashMap<(u64, u64), u64>,
    pull_inboxes: HashSet<String>,
    /// Acks, and writes to and deletions from redrive's streams, by the inbox that is to get the answer.
    asked: HashMap<String, String>,
    /// Likewise the streams in which a message is being looked up.
    lookups: HashMap<String, String>,
    prefix: String,
    next: String,
    log: File,
}

impl Tap {
    pub fn new(log: File) -> Self {
        Self {
            traffic: HashMap::new(),
            deliveries: Deliveries::default(),
            acknowledged: HashSet::new(),
            acknowledged_uncopied: HashSet::new(),
            trespasses: Vec::new(),
            early: Vec::new(),
            moved: 0,
            writes: 0,
            deaths: HashMap::new(),
            copies: Copies::default(),
            refused_as_full: 0,
            numbers: HashMap::new(),
            pull_inboxes: HashSet::new(),
            asked: HashMap::new(),
            lookups: HashMap::new(),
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
        let Frame { subject, reply, headers, body, .. } = frame;
        if let Some(verb) = subject.strip_prefix("$JS.API.STREAM.")
            && let ["PURGE" | "DELETE", ..] | ["MSG", "DELETE", ORDERS | NATIVE] =
                verb.split('.').collect::<Vec<_>>()[..]
        {
            self.trespasses.push(format!("{link} sent {subject}"));
        }
        if let Some((count, identity)) = self.parse(&subject) {
            if !body.starts_with(b"+WPI") && (count > 1 || !reply.is_empty() || !body.is_empty()) {
                self.ask(link, reply, format!("{subject} {}", String::from_utf8_lossy(&body)));
            }
            if body.is_empty() || body.starts_with(b"+ACK") || body.starts_with(b"+TERM") {
                self.acknowledged.extend(self.numbers.get(&identity));
                if !self.copies.ever_stored.contains(&(ORDERS.into(), identity.0)) {
                    self.acknowledged_uncopied.extend(self.numbers.get(&identity));
                }
            } else if let Some(number) = self.numbers.get(&identity).filter(|_| body.starts_with(b"-NAK")) {
                self.deliveries.naked(link, *number);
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
            removed.into_iter().for_each(|place| self.copies.removal_asked(link, place));
            self.ask(link, reply, format!("{subject} {}", String::from_utf8_lossy(&body)));
        } else if let Some(stream) = subject.strip_prefix("$JS.API.STREAM.MSG.GET.") {
            self.lookups.insert(reply, stream.into());
        } else if let Some(rest) = subject.strip_prefix("redrive.")
            && let Some((store @ ("dlq" | "replay" | "retry"), _)) = rest.trim_start_matches("parts.").split_once('.')
        {
            self.writes += u64::from(store == "dlq");
            let fields = Fields::read(&headers);
            if let Some(due) = fields.time("Due").filter(|due| store == "replay" && *due > Timestamp::now()) {
                self.early.push(format!("{link} wrote {subject} at {}, which is due at {due}", now()));
            }
            let identity = fields.identity(&subject);
            if let Some((_, sequence)) = copies::original(&identity).filter(|(of, _)| store == "dlq" && of == ORDERS) {
                self.deaths.entry(sequence).or_insert(Timestamp::now().as_nanosecond());
            }
            if store == "retry" {
                self.deliveries.moves_tried.extend(copies::original(&identity).map(|(_, sequence)| sequence));
            }
            self.ask(link, reply, identity);
        }
    }

    fn ask(&mut self, link: &str, inbox: String, what: String) {
        self.log(link, &what);
        self.asked.insert(inbox, what);
    }

    fn log(&mut self, link: &str, what: &str) {
        let _ = self.log.write_all(format!("{} {link} {what}\n", now()).as_bytes());
    }

    pub fn received(&mut self, link: &str, frame: Frame) {
        if let Some(((count, identity), number)) = self.parse(&frame.reply).zip(message::number_of(&frame.body)) {
            self.traffic.entry(link.into()).or_default().deliveries += 1;
            self.numbers.insert(identity, number);
            self.deliveries.delivered(link, number, count);
            if count > 1 {
                self.log(link, &format!("is given {}", frame.reply));
            }
        } else if self.pull_inboxes.contains(&frame.subject) {
            self.traffic.entry(link.into()).or_default().statuses += u64::from(frame.is_empty_handed);
        } else if let ["$JS", "ACK", stream @ (DLQ | REPLAY_STREAM), _, _, sequence, ..] =
            frame.reply.split('.').collect::<Vec<_>>()[..]
        {
            self.copies.shown(link, (stream.into(), sequence.parse().unwrap()), &frame.subject);
        } else if let Some(stream) = self.lookups.remove(&frame.subject) {
            let message = &json(&frame.body)["message"];
            if let Some((sequence, subject)) = message["seq"].as_u64().zip(message["subject"].as_str()) {
                self.copies.shown(link, (stream, sequence), &Fields::of_stored(message).identity(subject));
            }
        } else if let Some(what) = self.asked.remove(&frame.subject) {
            let receipt = json(&frame.body);
            let moved = copies::original(&what).filter(|_| what.starts_with("redrive.retry.")).map(|place| place.1);
            match (receipt["stream"].as_str(), receipt["seq"].as_u64(), receipt.get("duplicate")) {
                (Some(stream), Some(sequence @ 1..), None) => {
                    self.moved += u64::from(moved.is_some());
                    self.deliveries.moves_confirmed.extend(moved);
                    self.copies.confirmed(link, (stream.into(), sequence), &what);
                }
                // The receipt of the first write may have gone with its link.
                (Some(RETRY_STREAM), Some(sequence @ 1..), Some(_)) if moved.is_some() => {
                    self.copies.shown(link, (RETRY_STREAM.into(), sequence), &what);
                }
                _ => {}
            }
            self.refused_as_full += u64::from(receipt["error"]["err_code"] == STORE_FAILED);
            self.log(link, &format!("{what} -> {}", String::from_utf8_lossy(&frame.body)));
        }
    }
}

fn json(body: &[u8]) -> serde_json::Value {
    serde_json::from_slice(body).unwrap_or_default()
}
