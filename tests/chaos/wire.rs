//! The NATS protocol as bytes, for the odd headers that async-nats can neither send nor receive.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

#[derive(Default)]
pub struct Frame {
    pub is_ping: bool,
    /// It says that a pull found nothing: 404 or 408.
    pub is_empty_handed: bool,
    pub subject: String,
    pub reply: String,
    pub headers: Bytes,
    pub body: Bytes,
}

/// Takes one whole operation, of either direction, off the front.
pub fn take(buffer: &mut BytesMut) -> Option<Frame> {
    let end = memchr::memchr(b'\n', buffer)? + 1;
    let line = String::from_utf8_lossy(&buffer[..end]);
    let words: Vec<_> = line.split_ascii_whitespace().collect();
    let (subject, reply, headers, total) = match words[..] {
        ["MSG", subject, _, ref reply @ .., total] | ["PUB", subject, ref reply @ .., total] => {
            (subject, reply, "0", total)
        }
        ["HMSG", subject, _, ref reply @ .., headers, total] | ["HPUB", subject, ref reply @ .., headers, total] => {
            (subject, reply, headers, total)
        }
        _ => return Some(Frame { is_ping: buffer.split_to(end).starts_with(b"PING"), ..Frame::default() }),
    };
    let (headers, total): (usize, usize) = (headers.parse().unwrap(), total.parse().unwrap());
    if buffer.len() < end + total + 2 {
        return None;
    }
    let (subject, reply) = (subject.to_owned(), reply.concat());
    let is_empty_handed = [b"NATS/1.0 404", b"NATS/1.0 408"].iter().any(|status| buffer[end..].starts_with(*status));
    let whole = buffer.split_to(end + total + 2).freeze();
    let (headers, body) = (whole.slice(end..end + headers), whole.slice(end + headers..end + total));
    Some(Frame { is_ping: false, is_empty_handed, subject, reply, headers, body })
}

pub struct Client {
    socket: TcpStream,
    input: BytesMut,
    output: Vec<u8>,
    /// Everything under it is received.
    pub inbox: String,
}

impl Client {
    /// To any node that greets it.
    pub async fn connect(nodes: &[SocketAddr]) -> Self {
        loop {
            let greeted = async {
                let mut socket = TcpStream::connect(nodes[fastrand::usize(..nodes.len())]).await.ok()?;
                socket.set_nodelay(true).ok()?;
                let mut input = BytesMut::with_capacity(4096);
                (socket.read_buf(&mut input).await.ok()? > 0).then_some((socket, input))
            };
            if let Ok(Some((socket, input))) = timeout(Duration::from_millis(500), greeted).await {
                let inbox = format!("_INBOX.{:x}", fastrand::u64(..));
                let hello = format!("CONNECT {{\"verbose\":false,\"headers\":true}}\r\nSUB {inbox}.* 1\r\n");
                return Self { socket, input, output: hello.into_bytes(), inbox };
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    pub fn queue(&mut self, subject: &str, reply: &str, headers: &[u8], body: &[u8]) {
        let line = match headers.len() {
            0 => format!("PUB {subject} {reply} {}\r\n", body.len()),
            size => format!("HPUB {subject} {reply} {size} {}\r\n", size + body.len()),
        };
        [line.as_bytes(), headers, body, b"\r\n"].iter().for_each(|piece| self.output.extend_from_slice(piece));
    }

    /// Sends what is queued, and gives the messages that come within `limit`; nothing if the link is broken.
    pub async fn exchange(&mut self, limit: Duration) -> Option<Vec<Frame>> {
        timeout(Duration::from_secs(1), self.socket.write_all(&self.output)).await.ok()?.ok()?;
        self.output.clear();
        self.input.reserve(64 * 1024);
        if let Ok(read) = timeout(limit, self.socket.read_buf(&mut self.input)).await {
            read.ok().filter(|size| *size > 0)?;
        }
        let mut frames: Vec<_> = std::iter::from_fn(|| take(&mut self.input)).collect();
        frames.iter().filter(|frame| frame.is_ping).for_each(|_| self.output.extend(b"PONG\r\n"));
        frames.retain(|frame| !frame.subject.is_empty());
        Some(frames)
    }
}
