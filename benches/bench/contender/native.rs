//! What a service would write with async-nats instead.

use anyhow::{Context, Result};
use async_nats::HeaderMap;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{self, Message};
use bytes::Bytes;
use futures_util::StreamExt;
use serde_json::Value;

use super::tally::Tally;
use crate::sidecar::{ADVISORIES, STREAM};

const FETCH: usize = 256;

pub async fn ack(mut tally: Tally, url: &str, consumer: &str, fetch: usize) -> Result<()> {
    let (_js, mut messages) = open(url, STREAM, consumer, fetch).await?;
    while let Some(message) = messages.next().await.transpose()? {
        tally.count(sequence(&message)?, &message.payload);
        message.ack().await.map_err(anyhow::Error::from_boxed)?;
    }
    Ok(())
}

/// Copies each message to the DLQ, waits for the confirmation, and acks.
pub async fn dead_letter(mut tally: Tally, url: &str, consumer: &str) -> Result<()> {
    let (js, mut messages) = open(url, STREAM, consumer, FETCH).await?;
    while let Some(message) = messages.next().await.transpose()? {
        let sequence = sequence(&message)?;
        tally.count(sequence, &message.payload);
        copy_to_dlq(&js, consumer, sequence, &message.subject, message.payload.clone()).await?;
        message.ack().await.map_err(anyhow::Error::from_boxed)?;
    }
    Ok(())
}

/// Gets the message that each advisory names, copies it to the DLQ, waits for the confirmation, and acks.
pub async fn capture(url: &str, consumer: &str) -> Result<()> {
    let (js, mut advisories) = open(url, ADVISORIES, consumer, FETCH).await?;
    let source = js.get_stream(STREAM).await?;
    while let Some(advisory) = advisories.next().await.transpose()? {
        let fields: Value = serde_json::from_slice(&advisory.payload)?;
        let sequence = fields["stream_seq"].as_u64().context("an advisory names no message")?;
        let message = source.get_raw_message(sequence).await?;
        copy_to_dlq(&js, consumer, sequence, &message.subject, message.payload).await?;
        advisory.ack().await.map_err(anyhow::Error::from_boxed)?;
    }
    Ok(())
}

async fn open(url: &str, stream: &str, consumer: &str, fetch: usize) -> Result<(jetstream::Context, pull::Stream)> {
    let js = jetstream::new(async_nats::connect(url).await?);
    let consumer: PullConsumer = js.get_consumer_from_stream(consumer, stream).await?;
    let messages = consumer.stream().max_messages_per_batch(fetch).messages().await?;
    eprintln!("ready");
    Ok((js, messages))
}

/// Cheaper than `Message::info`, which parses every field.
fn sequence(message: &Message) -> Result<u64> {
    let token = message.reply.as_ref().and_then(|reply| reply.rsplit('.').nth(3));
    Ok(token.context("a message has no sequence")?.parse()?)
}

async fn copy_to_dlq(js: &jetstream::Context, consumer: &str, sequence: u64, subject: &str, body: Bytes) -> Result<()> {
    let mut headers = HeaderMap::new();
    headers.insert("Subject", subject);
    js.publish_with_headers(format!("redrive.dlq.{STREAM}.{consumer}.{sequence}.0"), headers, body).await?.await?;
    Ok(())
}
