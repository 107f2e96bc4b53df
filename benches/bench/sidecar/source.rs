//! A server with a stream that is filled once, for many runs.

use anyhow::{Result, ensure};
use async_nats::HeaderMap;
use async_nats::jetstream::stream;

use super::STREAM;
use crate::server::Server;

pub const SUBJECT: &str = "orders.new";
pub const BODY: usize = 256;

/// JSON of `size` bytes that holds its own sequence.
pub fn body(sequence: u64, size: usize) -> String {
    format!(r#"{{"order":"{sequence:012}","note":"{}"}}"#, "x".repeat(size - 34))
}

pub async fn server_with(messages: u64, size: usize) -> Result<Server> {
    let server = Server::start().await?;
    let config = stream::Config { name: STREAM.into(), subjects: vec![SUBJECT.into()], ..Default::default() };
    server.js.create_stream(config).await?;
    server.publish_all((1..=messages).map(|sequence| (SUBJECT.into(), HeaderMap::new(), body(sequence, size)))).await?;
    ensure!(server.messages_in(STREAM).await? == messages, "the stream does not hold {messages} messages");
    Ok(server)
}
