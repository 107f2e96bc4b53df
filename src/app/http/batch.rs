//! Several messages in one request, and the answer that fails only some.

use bytes::Bytes;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::app::answer::error_of_json;
use crate::app::envelope::{Envelope, OVERHEAD};

/// One message's failure in a 207.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub status: u16,
    pub error: String,
}

pub fn encode(envelopes: &[Envelope]) -> std::io::Result<Bytes> {
    let size: usize = envelopes.iter().map(|envelope| envelope.received.message.size() * 9 / 8 + OVERHEAD).sum();
    let mut out = Vec::with_capacity(size);
    for envelope in envelopes {
        out.push(if out.is_empty() { b'[' } else { b',' });
        envelope.write_json(&mut out)?;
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
        *failure = Some(Failure {
            status: status.ok_or("a failure's status is not from 300 to 599")?,
            error: error_of_json(error),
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
