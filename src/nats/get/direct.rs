//! `DIRECT.GET`, which answers with the message itself. The stream must have `allow_direct`, and any replica may answer.

use bytes::Bytes;

use super::lookup::{Lookup, Stored};
use crate::message::{Headers, Message, subject};
use crate::nats::{Error, JetStream, Scan};

/// `None` also if the answer is not understood.
pub(super) async fn get(js: &JetStream, stream: &str, lookup: Lookup<'_>) -> Result<Option<Stored>, Error> {
    let endpoint = format!("DIRECT.GET.{stream}");
    Ok(read(js.call_on_raw_link(&endpoint, &lookup.request(), |answer| !answer.headers.is_empty()).await?))
}

/// The server adds its own headers after the message's, `Nats-Stream` first.
fn read(Message { headers, body, .. }: Message) -> Option<Stored> {
    let block = headers.as_bytes();
    let (own, added) = block.split_at(memchr::memmem::rfind(block, b"\r\nNats-Stream: ")? + 2);
    let added = Headers::from_block(Bytes::copy_from_slice(added));
    let headers = match own {
        b"NATS/1.0\r\n" => Headers::default(),
        _ => Headers::from_block([own, b"\r\n"].concat().into()),
    };
    Some(Stored {
        sequence: subject::decimal(added.get("Nats-Sequence")?)?,
        time: str::from_utf8(added.get("Nats-Time-Stamp")?).ok()?.parse().ok()?,
        message: Message { subject: Bytes::copy_from_slice(added.get("Nats-Subject")?), headers, body },
    })
}

/// [`JetStream::get`] passes through JSON, which replaces the bytes of a subject that are not UTF-8.
/// This gets them back, except from a work queue that has no direct get.
pub async fn exact_subject(js: &JetStream, stream: &str, stored: &Stored) -> Option<Bytes> {
    memchr::memmem::find(&stored.message.subject, "\u{fffd}".as_bytes())?;
    let exact = match get(js, stream, Lookup::Sequence(stored.sequence)).await {
        Ok(direct) => direct?,
        Err(_) => Scan::new(js, stream, None, stored.sequence, Some(stored.sequence)).next().await.ok()??,
    };
    let readable = |subject: &[u8]| String::from_utf8_lossy(subject).replace('\u{fffd}', "");
    Some(exact.message.subject).filter(|subject| readable(subject) == readable(&stored.message.subject))
}
