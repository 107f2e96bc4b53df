//! What an operator would write with async-nats instead.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::{DLQ, REPLAY_STREAM, expect};
use crate::server::Server;

/// Receives every entry, or only its headers, and does nothing with it.
pub async fn scan(server: &Server, entries: u64, headers_only: bool) -> Result<Duration> {
    let start = Instant::now();
    let config = pull::Config { headers_only, ack_policy: AckPolicy::None, memory_storage: true, ..Default::default() };
    let consumer = server.js.create_consumer_on_stream(config, DLQ).await?;
    let mut messages = consumer.stream().max_messages_per_batch(4096).messages().await?;
    for _ in 0..entries {
        let message = messages.next().await.context("the scan ended early")?.context("the scan failed")?;
        ensure!(message.headers.is_some() && message.payload.is_empty() == headers_only, "the scan got something else");
    }
    let took = start.elapsed();
    server.js.delete_consumer_from_stream(&consumer.cached_info().name, DLQ).await?;
    Ok(took)
}

/// Moves the first `entries` to the replay queue, one at a time.
pub async fn move_singly(server: &Server, entries: u64) -> Result<Duration> {
    let dlq = server.js.get_stream(DLQ).await?;
    let start = Instant::now();
    for sequence in 1..=entries {
        let entry = dlq.get_raw_message(sequence).await?;
        let subject = entry.subject.replacen("redrive.dlq.", "redrive.replay.", 1);
        server.js.publish_with_headers(subject, entry.headers, entry.payload).await?.await?;
        // By default the server also overwrites the message, which would slow this contender unfairly.
        let request = json!({"seq": sequence, "no_erase": true});
        let answer: Value = server.js.request(format!("STREAM.MSG.DELETE.{DLQ}"), &request).await?;
        ensure!(answer["success"] == true, "entry {sequence} was not deleted: {answer}");
    }
    let took = start.elapsed();
    expect("messages in the replay queue", server.messages_in(REPLAY_STREAM).await?, entries)?;
    Ok(took)
}
