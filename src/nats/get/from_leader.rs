//! `STREAM.MSG.GET`, which answers in JSON and base64.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use super::lookup::{Lookup, Stored};
use crate::message::{Headers, Message, Time};
use crate::nats::jetstream::decode;
use crate::nats::{Error, JetStream, code, found};

/// The JSON around a message, with a subject of usual length.
const ENVELOPE: usize = 1024;

impl JetStream {
    /// The largest message whose answer is within `max_payload`. A client takes a larger answer, but a leaf node hangs up.
    pub fn largest_small(&self) -> usize {
        self.client.max_payload().saturating_sub(ENVELOPE) / 4 * 3
    }

    /// Unlike a direct get, this never finds a replica that is behind, and adds no headers.
    pub(super) async fn get_from_leader(&self, stream: &str, lookup: Lookup<'_>) -> Result<Option<Stored>, Error> {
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
        let answer = self.call_undecoded(&format!("STREAM.MSG.GET.{stream}"), &lookup.request()).await?;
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
}
