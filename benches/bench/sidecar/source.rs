//! A server with a stream that is filled once, for many runs.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use async_nats::jetstream::stream;

use super::STREAM;
use crate::server::Server;

pub const SUBJECT: &str = "orders.new";
pub const BODY: usize = 256;
const UNCONFIRMED_BYTES: usize = 256 << 10;

/// Each body is JSON of `size` bytes that holds its own sequence.
pub async fn server_with(messages: u64, size: usize) -> Result<Server> {
    let server = Server::start().await?;
    let config = stream::Config { name: STREAM.into(), subjects: vec![SUBJECT.into()], ..Default::default() };
    server.js.create_stream(config).await?;
    let (note, mut acks) = ("x".repeat(size - 34), VecDeque::new());
    for sequence in 1..=messages {
        let body = format!(r#"{{"order":"{sequence:012}","note":"{note}"}}"#);
        acks.push_back(server.js.publish(SUBJECT, body.into()).await?);
        while (acks.len() * size > UNCONFIRMED_BYTES || sequence == messages)
            && let Some(ack) = acks.pop_front()
        {
            ack.await?;
        }
    }
    ensure!(server.messages_in(STREAM).await? == messages, "the stream does not hold {messages} messages");
    Ok(server)
}
