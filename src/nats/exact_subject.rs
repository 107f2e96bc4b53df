//! A stored message's subject, byte for byte.

use bytes::Bytes;
use serde_json::json;

use super::{JetStream, Scan, Stored};

/// [`JetStream::get`] passes through JSON, which replaces the bytes of a subject that are not UTF-8.
/// This gets them back, except from a work queue that has no direct get.
pub async fn exact_subject(js: &JetStream, stream: &str, stored: &Stored) -> Option<Bytes> {
    memchr::memmem::find(&stored.message.subject, "\u{fffd}".as_bytes())?;
    let request = json!({ "seq": stored.sequence });
    let subject =
        match js.call_on_raw_link(&format!("DIRECT.GET.{stream}"), &request, |answer| !answer.headers.is_empty()).await
        {
            Ok(direct) => direct.headers.fields().filter(|(name, _)| name == b"Nats-Subject").last()?.1.to_vec().into(),
            Err(_) => {
                Scan::new(js, stream, None, stored.sequence, Some(stored.sequence)).next().await.ok()??.message.subject
            }
        };
    let readable = |subject: &[u8]| String::from_utf8_lossy(subject).replace('\u{fffd}', "");
    (readable(&subject) == readable(&stored.message.subject)).then_some(subject)
}
