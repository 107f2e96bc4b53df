//! The task that owns the socket: it reads, writes, notices a dead link and dials again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use async_nats::ServerInfo;
use bytes::{BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::open::Opened;
use super::protocol::{self, Op};
use super::shared::Shared;
use crate::nats::connection::{Dialer, RETRY_EVERY};
use crate::util::every;

const PING_EVERY: Duration = Duration::from_secs(2);
/// Counted in pings, not in time, so that a process that was frozen does not blame the link.
const SILENT_PINGS: u32 = 3;
const BUFFER: usize = 64 * 1024;

pub(super) async fn maintain(shared: Arc<Shared>, mut dialer: Dialer, mut opened: Opened) {
    loop {
        let Opened { stream, input, mut info } = opened;
        let (reader, writer) = tokio::io::split(stream);
        let unanswered = AtomicU32::new(0);
        let cause = tokio::select! {
            Err(cause) = read(&shared, &mut info, reader, input, &unanswered) => cause,
            Err(error) = write(&shared, writer) => error.to_string(),
            cause = check(&shared, &dialer, &unanswered) => cause.to_owned(),
        };
        shared.disconnected();
        dialer.learn(&info);
        opened = shared.connection.reconnect(&mut dialer, cause).await;
        shared.connected(opened.info.max_payload);
        shared.connection.reconnected(&dialer);
    }
}

async fn read(
    shared: &Shared,
    info: &mut ServerInfo,
    mut reader: impl AsyncRead + Unpin,
    mut input: BytesMut,
    unanswered: &AtomicU32,
) -> Result<(), String> {
    loop {
        while let Some(op) = protocol::parse(&mut input).map_err(|error| error.to_string())? {
            match op {
                Op::Message { sid, frame } => shared.deliver(sid, frame),
                Op::Ping => drop(shared.send(|out| out.put_slice(protocol::PONG))),
                Op::Pong => shared.pong(),
                Op::Info(newer) => {
                    shared.max_payload.store(newer.max_payload, Relaxed);
                    *info = *newer;
                }
                Op::Error(text) => shared.connection.server_error(&text),
                Op::Ok => {}
            }
        }
        if input.is_empty() && input.capacity() > 4 * BUFFER {
            input = BytesMut::new();
        }
        if input.capacity() - input.len() < BUFFER / 4 {
            input.reserve(BUFFER);
        }
        match reader.read_buf(&mut input).await.map_err(|error| error.to_string())? {
            0 => return Err("the server closed it".into()),
            _ => unanswered.store(0, Relaxed),
        }
    }
}

async fn write(shared: &Shared, mut writer: impl AsyncWrite + Unpin) -> std::io::Result<()> {
    let mut bytes = BytesMut::new();
    loop {
        shared.writable.notified().await;
        shared.take_queued(&mut bytes);
        writer.write_all(&bytes).await?;
        writer.flush().await?;
        bytes.clear();
        if bytes.capacity() > 16 * BUFFER {
            bytes = BytesMut::new();
        }
    }
}

/// Returns when the socket is to be given up, and why.
async fn check(shared: &Shared, dialer: &Dialer, unanswered: &AtomicU32) -> &'static str {
    let (mut pings, mut retries) = (every(PING_EVERY), every(RETRY_EVERY));
    let mut new_login = std::pin::pin!(shared.connection.until_new_login(dialer));
    loop {
        tokio::select! {
            _ = pings.tick() => match unanswered.fetch_add(1, Relaxed) {
                SILENT_PINGS.. => return "the server stopped answering",
                _ => drop(shared.ping()),
            },
            _ = retries.tick() => shared.retry_refused(),
            cause = &mut new_login => return cause,
        }
    }
}
