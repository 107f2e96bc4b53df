//! Writing and deleting single messages of a stream.

use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::jetstream::{decode, has};
use super::{Error, JetStream, Lookup, code};
use crate::message::{Headers, Message};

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
    /// Fails if this user may not delete messages there. It names none.
    pub async fn check_may_delete(&self, stream: &str) -> Result<(), Error> {
        match self.call::<IgnoredAny>(&format!("STREAM.MSG.DELETE.{stream}"), &Value::Null).await {
            Err(error) if !error.is(code::BAD_REQUEST) => Err(error),
            _ => Ok(()),
        }
    }

    /// Deletes one message, and tells whether it was there. The stream must have reached that sequence:
    /// a cluster takes a later one for a sign of damage, and resets its replicas.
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
