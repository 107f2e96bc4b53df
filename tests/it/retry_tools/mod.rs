//! The retry queue as an operator meets it: its stream, its commands, its gauges and the doctor.
//!
//! Entries are written here, in the stored format, so that a test decides when each is due.

mod commands;
mod creation;
mod doctor;
mod gauges;
mod permissions;

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};

use crate::support::*;

/// The longest wait of its delay class, which names the class.
const WAIT: SignedDuration = SignedDuration::from_secs(2048);
const CLASS: &str = "redrive.retry.ORDERS.billing.2048000";

#[derive(Clone, Copy)]
enum Due {
    Later,
    LongAgo,
}

async fn with_retry_queue() -> Rig {
    let rig = Rig::new().await;
    rig.redrive(&["setup"]).exits(0).await;
    rig
}

/// Publishes `order 0`, `order 1` and so on, and moves them to the retry queue as a sidecar would.
async fn add_retries(rig: &Rig, count: usize, due: Due) {
    rig.publish_many("order", count).await;
    let moved = match due {
        Due::Later => Timestamp::now(),
        Due::LongAgo => Timestamp::now() - 2 * WAIT,
    };
    let (messages, mut raw) = (rig.js.pull_many(STREAM, CONSUMER, count).await, RawClient::connect(&rig.server).await);
    for message in &messages {
        let ack: Vec<&str> = message.reply.as_ref().unwrap().rsplit('.').collect();
        let published = Timestamp::from_nanosecond(ack[1].parse().unwrap()).unwrap();
        let fields = [
            ("Format", "1"),
            ("Reason", "failed"),
            ("Status", "500"),
            ("Error", &format!("no rate for {}", String::from_utf8_lossy(&message.payload))),
            ("Group", "0badf00d"),
            ("Died", &moved.to_string()),
            ("Attempts", "2"),
            ("Replays", "0"),
            ("Stream", STREAM),
            ("Consumer", CONSUMER),
            ("Sequence", ack[3]),
            ("Published", &published.to_string()),
            ("Subject", SUBJECT),
            ("Size", &message.payload.len().to_string()),
            ("Due", &(moved + WAIT).to_string()),
            ("Lane", "rescued"),
        ]
        .map(|(name, value)| format!("Redrive-{name}: {value}\r\n"));
        let block = format!("NATS/1.0\r\n{}\r\n", fields.concat());
        raw.publish(CLASS.as_bytes(), block.as_bytes(), &message.payload).await;
    }
    join_all(messages.iter().map(|message| rig.js.respond(message, "+ACK"))).await;
    rig.wait_until_drained().await;
}

/// `retry ls --json`.
async fn waiting(rig: &Rig, selection: &[&str]) -> Vec<Value> {
    rig.redrive(&["retry", "ls", "--json"]).args(selection).exits(0).await.json_lines()
}

/// `retry now` or `retry give-up`, with `--yes --json`.
fn take(rig: &Rig, args: &[&str]) -> Redrive {
    rig.redrive(&["retry"]).args(args).args(&["--yes", "--json"])
}
