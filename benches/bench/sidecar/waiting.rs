//! Puts messages in the retry queue, as a sidecar would have.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::HeaderMap;
use async_nats::jetstream::consumer::PullConsumer;
use futures_util::StreamExt;
use jiff::Timestamp;

use super::STREAM;
use super::source::{BODY, SUBJECT, body};
use crate::server::Server;
use crate::stored;

pub const CONSUMER: &str = "billing";
/// The width of the narrowest delay class. Any power of two of it is a class too.
const UNIT_MILLIS: u64 = 500;
/// Time enough to write the retries and start a sidecar.
const FIRST_DUE_MILLIS: u64 = 3000;
pub const DUE_A_SECOND: u64 = 20;
pub const DUE: u64 = 10 * DUE_A_SECOND;

/// Over eight classes, from 68 minutes to six days. None falls due, so none needs its original.
pub async fn write_distant(server: &Server, count: u64) -> Result<()> {
    let distant = |n: u64| {
        let (sequence, now) = (1_000_000_000 + n, Timestamp::now());
        entry(sequence, now, body(sequence, BODY), now, UNIT_MILLIS << (13 + n % 8))
    };
    server.publish_all((0..count).map(distant)).await
}

/// Publishes [`DUE`] messages, and moves them from their consumer. Each body gives its due time as the time it was sent.
pub async fn write_soon_due(server: &Server, consumer: &PullConsumer) -> Result<()> {
    let moved = Timestamp::now();
    // Out of order, as jitter leaves them, so that some wait behind a later one of their class.
    let waits = || (0..DUE).map(|n| FIRST_DUE_MILLIS + n * 77 % DUE * 1000 / DUE_A_SECOND);
    let body = |wait| format!("{:BODY$}", format!("sent {}", (moved + Duration::from_millis(wait)).as_microsecond()));
    server.publish_all(waits().map(|wait| (SUBJECT.into(), HeaderMap::new(), body(wait)))).await?;
    let mut deliveries = consumer.batch().max_messages(DUE as usize).messages().await?;
    for wait in waits() {
        let message = deliveries.next().await.context("a message did not come")?.map_err(anyhow::Error::from_boxed)?;
        let info = message.info().map_err(anyhow::Error::from_boxed)?;
        let published = Timestamp::from_nanosecond(info.published.unix_timestamp_nanos())?;
        server.publish_all([entry(info.stream_sequence, published, body(wait), moved, wait)].into_iter()).await?;
        message.double_ack().await.map_err(anyhow::Error::from_boxed)?;
    }
    Ok(())
}

fn entry(
    sequence: u64,
    published: Timestamp,
    body: String,
    moved: Timestamp,
    wait_millis: u64,
) -> (String, HeaderMap, String) {
    let fields = [
        ("Reason", "failed"),
        ("Status", "503"),
        ("Error", "the tenant's database is being moved"),
        ("Group", "5eed0503"),
        ("Attempts", "1"),
        ("Lane", "rescued"),
        ("Published", &published.to_string()),
        ("Died", &moved.to_string()),
        ("Due", &(moved + Duration::from_millis(wait_millis)).to_string()),
    ];
    let subject = format!("redrive.retry.{STREAM}.{CONSUMER}.{}", wait_millis.next_multiple_of(UNIT_MILLIS));
    (subject, stored::headers(CONSUMER, sequence, &body, &fields), body)
}
