//! Reading, writing and deleting single messages of a stream.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::jetstream::{decode, has};
use super::{Error, JetStream, code, found};
use crate::message::{Headers, Message, Time};

/// A message as a stream holds it.
#[derive(Clone, Debug)]
pub struct Stored {
    pub sequence: u64,
    pub time: Time,
    pub message: Message,
}

/// Which stored message to get.
#[derive(Clone, Copy)]
pub enum Lookup<'a> {
    Sequence(u64),
    /// The newest on these subjects.
    Last(&'a str),
    /// The first on these subjects, from this sequence on.
    Next(&'a str, u64),
}

/// Where a stream put a published message.
#[derive(Debug, Deserialize)]
pub struct Receipt {
    pub stream: String,
    pub seq: u64,
    #[serde(default)]
    pub duplicate: bool,
    #[serde(default)]
    pub domain: String,
}

impl JetStream {
    /// Reads one message. Unlike a direct get, this asks the leader and keeps the header bytes.
    pub async fn get(&self, stream: &str, lookup: Lookup<'_>) -> Result<Option<Stored>, Error> {
        #[derive(Deserialize)]
        struct Answer<'a> {
            #[serde(borrow)]
            message: Raw<'a>,
        }
        #[derive(Deserialize)]
        struct Raw<'a> {
            subject: String,
            seq: u64,
            time: Time,
            #[serde(borrow, default)]
            hdrs: Cow<'a, str>,
            #[serde(borrow, default)]
            data: Cow<'a, str>,
        }
        let request = match lookup {
            Lookup::Sequence(sequence) => json!({ "seq": sequence }),
            Lookup::Last(subject) => json!({ "last_by_subj": subject }),
            Lookup::Next(subject, from) => json!({ "next_by_subj": subject, "seq": from }),
        };
        let answer = self.call_undecoded(&format!("STREAM.MSG.GET.{stream}"), &request).await?;
        let Some(Answer { message: raw }) = found(decode(&answer.body), &[code::MESSAGE_NOT_FOUND])? else {
            return Ok(None);
        };
        let bytes = |text: &str| BASE64_STANDARD.decode(text).map_err(|error| Error::Unexpected(error.to_string()));
        let message = Message {
            subject: raw.subject.into(),
            headers: Headers::from_block(bytes(&raw.hdrs)?.into()),
            body: bytes(&raw.data)?.into(),
        };
        Ok(Some(Stored { sequence: raw.seq, time: raw.time, message }))
    }

    /// Whether a sequence holds the message that was stored at `time`. In a re-created stream, it may hold another.
    pub async fn still_holds(&self, stream: &str, sequence: u64, time: Time) -> Result<bool, Error> {
        let stored = found(self.get(stream, Lookup::Sequence(sequence)).await, &[code::STREAM_NOT_FOUND])?;
        Ok(stored.flatten().is_some_and(|stored| stored.time == time))
    }

    /// Deletes one message, and tells whether it was there.
    pub async fn delete(&self, stream: &str, sequence: u64) -> Result<bool, Error> {
        // Without `no_erase` the server overwrites the bytes on disk, which is fifty times slower.
        let request = json!({ "seq": sequence, "no_erase": true });
        match self.call::<IgnoredAny>(&format!("STREAM.MSG.DELETE.{stream}"), &request).await {
            Ok(_) => Ok(true),
            Err(error) if error.is(code::SEQUENCE_NOT_FOUND) || error.is(code::MESSAGE_NOT_FOUND) => Ok(false),
            // Versions differ in how they word a message that is gone.
            Err(error) if error.is(code::DELETE_FAILED) => match self.get(stream, Lookup::Sequence(sequence)).await? {
                Some(_) => Err(error),
                None => Ok(false),
            },
            Err(error) => Err(error),
        }
    }

    /// Publishes to a stream. A call that fails without the server's word may still have stored the message.
    /// The headers must be plain ASCII, and only the `Nats-*` ones keep their order.
    pub async fn publish(&self, subject: &str, headers: &Headers, body: Bytes) -> Result<Receipt, Error> {
        receipt(&self.client.request(subject, headers, body, is_receipt).await?)
    }

    /// As [`Self::publish`], for a user's message, byte for byte.
    pub async fn republish(&self, subject: &[u8], headers: &Headers, body: &[u8]) -> Result<Receipt, Error> {
        receipt(&self.raw_link().await?.request(subject, headers, body, is_receipt).await?)
    }
}

fn is_receipt(answer: &Message) -> bool {
    has(answer, "\"err_code\"") || (has(answer, "\"stream\"") && has(answer, "\"seq\""))
}

fn receipt(answer: &Message) -> Result<Receipt, Error> {
    let receipt: Receipt = decode(&answer.body)?;
    // After refusing a publish, 2.10 calls the retry a duplicate of message 0, and stores nothing.
    if receipt.seq == 0 && !receipt.duplicate {
        return Err(Error::Unexpected("a receipt without a sequence".into()));
    }
    Ok(receipt)
}
