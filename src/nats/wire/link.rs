//! The task that owns the socket: it reads, writes, notices a dead link and dials again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::MissedTickBehavior;
use tracing::{info, warn};

use super::connect::{Connection, Dialer};
use super::protocol::{self, Op};
use super::shared::Shared;

const PING_EVERY: Duration = Duration::from_secs(2);
/// Counted in pings, not in time, so that a process that was frozen does not blame the link.
const SILENT_PINGS: u32 = 3;
const BUFFER: usize = 64 * 1024;

pub(super) async fn maintain(shared: Arc<Shared>, mut dialer: Dialer, mut connection: Connection) {
    loop {
        let Connection { stream, input, server, .. } = connection;
        let (reader, writer) = tokio::io::split(stream);
        let unanswered = AtomicU32::new(0);
        let cause = tokio::select! {
            Err(cause) = read(&shared, &mut dialer, reader, input, &unanswered) => cause,
            Err(error) = write(&shared, writer) => error.to_string(),
            () = ping(&shared, &unanswered) => "the server stopped answering".to_owned(),
        };
        shared.disconnected();
        warn!(%server, cause, "lost the connection to NATS; reconnecting");
        connection = dialer.again().await;
        shared.connected(&connection.info);
        info!(server = %connection.server, "reconnected to NATS");
    }
}

async fn read(
    shared: &Shared,
    dialer: &mut Dialer,
    mut reader: impl AsyncRead + Unpin,
    mut input: BytesMut,
    unanswered: &AtomicU32,
) -> Result<(), String> {
    let mut last_error = None;
    loop {
        while let Some(op) = protocol::parse(&mut input).map_err(|error| error.to_string())? {
            match op {
                Op::Message { sid, frame } => shared.deliver(sid, frame),
                Op::Ping => shared.send_raw(protocol::PONG),
                Op::Info(info) => dialer.learn(&info),
                Op::Error(text) if text.starts_with("Permissions Violation") => shared.denied(&text),
                Op::Error(text) => last_error = Some(text),
                Op::Pong | Op::Ok => {}
            }
        }
        if input.is_empty() && input.capacity() > 4 * BUFFER {
            input = BytesMut::new();
        }
        if input.capacity() - input.len() < BUFFER / 4 {
            input.reserve(BUFFER);
        }
        match reader.read_buf(&mut input).await {
            Ok(0) => return Err(last_error.unwrap_or_else(|| "the server closed it".into())),
            Ok(_) => unanswered.store(0, Relaxed),
            Err(error) => return Err(last_error.unwrap_or_else(|| error.to_string())),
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

/// Returns when the link has gone silent.
async fn ping(shared: &Shared, unanswered: &AtomicU32) {
    let mut ticks = tokio::time::interval(PING_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if unanswered.fetch_add(1, Relaxed) >= SILENT_PINGS {
            return;
        }
        shared.send_raw(protocol::PING);
    }
}
