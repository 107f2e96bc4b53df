//! The protocol's frames, to and from bytes.

use async_nats::ServerInfo;
use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::message::subject::decimal;
use crate::message::{Headers, Message};

/// The server's hard limit on `max_payload` is 64 MiB; a sourced message adds headers to that.
pub const LARGEST_FRAME: usize = 256 << 20;
const LONGEST_LINE: usize = 4 << 20;

pub const PING: &[u8] = b"PING\r\n";
pub const PONG: &[u8] = b"PONG\r\n";

/// A message with the subject that its answer goes to, if any.
#[derive(Clone, Debug)]
pub struct Frame {
    pub message: Message,
    pub reply: Bytes,
}

#[derive(Debug)]
pub enum Op {
    Message { sid: u64, frame: Frame },
    Info(Box<ServerInfo>),
    Error(String),
    Ping,
    Pong,
    Ok,
}

#[derive(Debug, thiserror::Error)]
#[error("it does not speak the NATS protocol")]
pub struct Malformed;

/// Takes the next whole operation off the front of `input`.
pub fn parse(input: &mut BytesMut) -> Result<Option<Op>, Malformed> {
    let Some(end) = memchr::memchr(b'\n', input) else {
        return if input.len() > LONGEST_LINE { Err(Malformed) } else { Ok(None) };
    };
    let line = input[..end].trim_ascii_end();
    let (verb, rest) = line.split_at(memchr::memchr(b' ', line).unwrap_or(line.len()));
    let mut length = end + 1;
    let op = match verb {
        b"MSG" | b"HMSG" => {
            let head = Head::parse(rest, verb == b"HMSG").ok_or(Malformed)?;
            length += head.total + 2;
            if input.len() < length {
                input.reserve(length - input.len());
                return Ok(None);
            }
            Op::Message { sid: head.sid, frame: head.frame(&input[end + 1..length - 2]) }
        }
        b"INFO" => Op::Info(serde_json::from_slice(rest).map_err(|_| Malformed)?),
        b"-ERR" => Op::Error(String::from_utf8_lossy(rest).trim().trim_matches('\'').to_owned()),
        b"PING" => Op::Ping,
        b"PONG" => Op::Pong,
        b"+OK" => Op::Ok,
        _ => return Err(Malformed),
    };
    input.advance(length);
    Ok(Some(op))
}

/// The arguments of `MSG` and `HMSG`: `<subject> <sid> [reply] [header bytes] <total bytes>`.
struct Head<'a> {
    subject: &'a [u8],
    sid: u64,
    reply: &'a [u8],
    headers: usize,
    total: usize,
}

impl<'a> Head<'a> {
    fn parse(line: &'a [u8], has_headers: bool) -> Option<Self> {
        let mut words = line.split(|byte| *byte == b' ').filter(|word| !word.is_empty());
        let subject = words.next()?;
        let sid = decimal(words.next()?)?;
        let total = usize::try_from(decimal(words.next_back()?)?).ok()?;
        let headers = if has_headers { usize::try_from(decimal(words.next_back()?)?).ok()? } else { 0 };
        let reply = words.next().unwrap_or_default();
        (headers <= total && total <= LARGEST_FRAME).then_some(Self { subject, sid, reply, headers, total })
    }

    /// Copies the message out, so that holding it for long does not pin the read buffer.
    fn frame(&self, payload: &[u8]) -> Frame {
        let mut bytes = Bytes::from([self.subject, self.reply, payload].concat());
        let subject = bytes.split_to(self.subject.len());
        let reply = bytes.split_to(self.reply.len());
        let headers = Headers::from_block(bytes.split_to(self.headers));
        Frame { message: Message { subject, headers, body: bytes }, reply }
    }
}

pub fn publish(out: &mut BytesMut, subject: &[u8], reply: &[u8], headers: &[u8], body: &[u8]) {
    let mut digits = itoa::Buffer::new();
    out.put_slice(if headers.is_empty() { b"PUB " } else { b"HPUB " });
    out.put_slice(subject);
    out.put_u8(b' ');
    if !reply.is_empty() {
        out.put_slice(reply);
        out.put_u8(b' ');
    }
    if !headers.is_empty() {
        out.put_slice(digits.format(headers.len()).as_bytes());
        out.put_u8(b' ');
    }
    for piece in [digits.format(headers.len() + body.len()).as_bytes(), b"\r\n", headers, body, b"\r\n"] {
        out.put_slice(piece);
    }
}

pub fn subscribe(out: &mut BytesMut, subject: &str, sid: u64) {
    out.put_slice(format!("SUB {subject} {sid}\r\n").as_bytes());
}

pub fn unsubscribe(out: &mut BytesMut, sid: u64) {
    out.put_slice(format!("UNSUB {sid}\r\n").as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_read_only_once_it_is_whole() {
        let wire = b"HMSG a.\xff 7 $JS.ACK.x 4 9\r\nodd\nhello\r\nPING\r\n";
        let mut input = BytesMut::new();
        let mut ops = Vec::new();
        for byte in wire {
            input.put_u8(*byte);
            ops.extend(parse(&mut input).unwrap());
        }
        let [Op::Message { sid: 7, frame }, Op::Ping] = &ops[..] else { panic!("{ops:?}") };
        assert_eq!(frame.message.subject, &b"a.\xff"[..]);
        assert_eq!(frame.message.headers.as_bytes(), b"odd\n");
        assert_eq!((&frame.message.body[..], &frame.reply[..]), (&b"hello"[..], &b"$JS.ACK.x"[..]));
    }

    #[test]
    fn impossible_sizes_are_refused() {
        for line in ["HMSG a 1 9 4\r\n", "MSG a 1 99999999999999999999\r\n", "HTTP/1.1 400\r\n"] {
            assert!(parse(&mut BytesMut::from(line)).is_err(), "{line}");
        }
    }
}
