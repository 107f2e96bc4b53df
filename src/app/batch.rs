//! Several messages in one request, and the answer that fails only some.

use std::io::Write;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::answer::error_text;
use super::request::Envelope;
use crate::message::{Message, Received, json};

/// About what the fields around one body take.
const OVERHEAD: usize = 192;

/// One message's failure in a 207.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub status: u16,
    pub error: String,
}

/// About how many bytes a message takes in a batch.
pub fn encoded_size(message: &Message) -> usize {
    let escapes = |chunk: &[u8]| {
        // Summed in small chunks and without branches, which the compiler vectorises.
        usize::from(
            chunk.iter().map(|byte| 5 * u8::from(*byte < b' ') + u8::from(*byte == b'"' || *byte == b'\\')).sum::<u8>(),
        )
    };
    let extra = match std::str::from_utf8(&message.body) {
        Ok(_) => message.body.chunks(48).map(escapes).sum(),
        Err(_) => message.body.len() / 3,
    };
    OVERHEAD + message.size() + message.headers.as_bytes().len() + extra
}

/// Written by hand, straight into one buffer: this is most of the cost of a message in batch mode.
pub fn encode(envelopes: &[Envelope]) -> std::io::Result<Bytes> {
    let size: usize = envelopes.iter().map(|envelope| envelope.received.message.size() * 9 / 8 + OVERHEAD).sum();
    let (mut out, mut digits) = (Vec::with_capacity(size), itoa::Buffer::new());
    out.push(b'[');
    for (index, Envelope { received, attempt, replays, .. }) in envelopes.iter().enumerate() {
        let Received { origin, message, key } = &**received;
        out.extend_from_slice(if index == 0 { br#"{"id":""# } else { br#",{"id":""# });
        origin.write_id(&mut out);
        out.extend_from_slice(br#"","subject":"#);
        match std::str::from_utf8(&message.subject) {
            Ok(subject) => serde_json::to_writer(&mut out, subject)?,
            Err(_) => serde_json::to_writer(&mut out, &json::text(&message.subject))?,
        }
        if let Some(key) = key {
            out.extend_from_slice(br#","key":"#);
            serde_json::to_writer(&mut out, &key.to_string())?;
        }
        write!(out, r#","published":"{}""#, origin.published.unwrap_or_default())?;
        for (name, number) in [
            (r#","sequence":"#, origin.sequence),
            (r#","attempt":"#, (*attempt).into()),
            (r#","replays":"#, (*replays).into()),
        ] {
            out.extend_from_slice(name.as_bytes());
            out.extend_from_slice(digits.format(number).as_bytes());
        }
        out.extend_from_slice(br#","headers":"#);
        serde_json::to_writer(&mut out, &json::headers(&message.headers))?;
        match json::Data::from(&message.body[..]) {
            json::Data::Data(text) => {
                out.extend_from_slice(br#","data":"#);
                serde_json::to_writer(&mut out, text)?;
                out.push(b'}');
            }
            json::Data::DataBase64(text) => write!(out, r#","data_base64":"{text}"}}"#)?,
        }
    }
    out.push(b']');
    Ok(out.into())
}

/// The longest 207 that is read, for a batch of this many.
pub fn longest_answer(messages: usize) -> usize {
    (1 << 20) + messages * (16 << 10)
}

/// Each id's failure, if it has one. An answer that is wrong anywhere is trusted nowhere: with a
/// mistyped id, the message that failed would be acknowledged.
pub fn failures(body: &[u8], ids: &[String]) -> Result<Vec<Option<Failure>>, String> {
    #[derive(Deserialize)]
    struct Answer<'a> {
        #[serde(borrow)]
        failed: Vec<Item<'a>>,
    }
    #[derive(Deserialize)]
    struct Item<'a> {
        id: String,
        status: Option<u16>,
        #[serde(borrow)]
        error: Option<&'a RawValue>,
    }
    // serde would also read an array as the struct, and its own errors may quote the body.
    let answer = serde_json::from_slice::<Answer>(body).ok().filter(|_| body.trim_ascii_start().starts_with(b"{"));
    let answer = answer.ok_or(r#"its body is not {"failed": [{"id", "status", "error"}]}"#)?;
    let mut found: FxHashMap<&str, Option<Failure>> = ids.iter().map(|id| (id.as_str(), None)).collect();
    for Item { id, status, error } in answer.failed {
        let failure = found.get_mut(id.as_str()).ok_or("it names an id that is not in the batch")?;
        if failure.is_some() {
            return Err("it names an id twice".into());
        }
        let status = Some(status.unwrap_or(500)).filter(|status| (300..600).contains(status));
        let error =
            error.map_or(String::new(), |raw| serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned()));
        *failure = Some(Failure {
            status: status.ok_or("a failure's status is not from 300 to 599")?,
            error: error_text(error.as_bytes()),
        });
    }
    Ok(ids.iter().map(|id| found.get(id.as_str()).cloned().flatten()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_207_is_taken_whole_or_not_at_all() {
        let ids = ["a", "b"].map(String::from);
        let read = |body: &str| failures(body.as_bytes(), &ids);
        let failure = |status, error: &str| Some(Failure { status, error: error.into() });
        assert_eq!(read(r#"{"failed":[{"id":"b","status":422,"error":"no"}]}"#), Ok(vec![None, failure(422, "no")]));
        assert_eq!(read(r#"{"failed":[{"id":"a","error":{"x":1}}]}"#), Ok(vec![failure(500, r#"{"x":1}"#), None]));
        for wrong in [
            "",
            "{}",
            "[[]]",
            r#"{"failed":null}"#,
            r#"{"failed":[{"id":"c"}]}"#,
            r#"{"failed":[{"id":"a","status":200}]}"#,
        ] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }
}
