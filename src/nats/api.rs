//! Calls to the JetStream API. Each is tried once; see `retry`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::capabilities::Capabilities;
use super::error::ApiError;
use super::info::{AccountInfo, ConsumerInfo, StreamInfo};
use super::wire::{Client, IfUnreachable};
use super::{BRIEFLY, Error, UNTIL_ANSWERED, code, found, retry};
use crate::config;
use crate::message::{Headers, Message, Time};

#[derive(Clone)]
pub struct JetStream {
    pub client: Client,
    prefix: Arc<str>,
    /// The JetStream domain that answers; empty if it has no name, and `None` if this user may not ask.
    pub domain: Option<Arc<str>>,
    /// It is another account's, so the advisories in this one are not about it.
    pub imported: bool,
}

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
    /// Connects, and checks that JetStream is there. `name` shows in the server's list of connections.
    pub async fn connect(settings: &config::Nats, name: &str, if_unreachable: IfUnreachable) -> Result<Self, Error> {
        let client = Client::connect(settings, name, if_unreachable).await?;
        let mut js = Self {
            client,
            prefix: settings.api_prefix().into(),
            domain: None,
            imported: settings.js_api_prefix.is_some(),
        };
        let ask = || async {
            match js.call::<AccountInfo>("INFO", &Value::Null).await {
                Err(Error::NoResponders(_)) if js.imported || settings.js_domain.is_some() => {
                    Err(Error::NoRemoteJetStream(js.prefix.to_string()))
                }
                Err(Error::NoResponders(_)) if !js.capabilities().clustered => Err(Error::NoJetStream),
                Err(e) if e.is(code::NOT_ENABLED) || e.is(code::NOT_ENABLED_FOR_ACCOUNT) => Err(Error::NoJetStream),
                Err(Error::Denied { action: "publish to", .. }) => Ok(None),
                other => other.map(Some),
            }
        };
        let policy = match if_unreachable {
            IfUnreachable::Wait => UNTIL_ANSWERED,
            IfUnreachable::Fail => BRIEFLY,
        };
        let account = retry(policy, ask).await?;
        js.domain = account.map(|account| account.domain.into());
        Ok(js)
    }

    /// Of the server that is connected now.
    pub fn capabilities(&self) -> Capabilities {
        (&self.client.server()).into()
    }

    pub fn default_replicas(&self) -> u32 {
        if self.capabilities().clustered { 3 } else { 1 }
    }

    pub fn api_subject(&self, endpoint: &str) -> String {
        format!("{}.{endpoint}", self.prefix)
    }

    pub async fn call<T: DeserializeOwned>(&self, endpoint: &str, request: &Value) -> Result<T, Error> {
        decode(&self.call_raw(endpoint, request).await?.body)
    }

    pub(super) async fn call_raw(&self, endpoint: &str, request: &Value) -> Result<Message, Error> {
        let body = if request.is_null() { String::new() } else { request.to_string() };
        self.client.request(self.api_subject(endpoint).as_bytes(), &Headers::default(), body.as_bytes()).await
    }

    pub async fn stream(&self, name: &str) -> Result<Option<StreamInfo>, Error> {
        found(self.call(&format!("STREAM.INFO.{name}"), &Value::Null).await, &[code::STREAM_NOT_FOUND])
    }

    /// `None` if the consumer, or its stream, does not exist.
    pub async fn consumer(&self, stream: &str, name: &str) -> Result<Option<ConsumerInfo>, Error> {
        let info = self.call(&format!("CONSUMER.INFO.{stream}.{name}"), &Value::Null).await;
        found(info, &[code::CONSUMER_NOT_FOUND, code::STREAM_NOT_FOUND])
    }

    /// The stream of this name, if it exists, or all of them.
    pub async fn streams(&self, name: Option<&str>) -> Result<Vec<StreamInfo>, Error> {
        match name {
            Some(name) => Ok(self.stream(name).await?.into_iter().collect()),
            None => self.pages("STREAM.LIST", json!({})).await,
        }
    }

    /// All streams, or those that take some of `subject`.
    pub async fn stream_names(&self, subject: Option<&str>) -> Result<Vec<String>, Error> {
        self.pages("STREAM.NAMES", json!({ "subject": subject })).await
    }

    /// How many messages a stream has on each subject that `filter` takes. Up to 100,000 subjects are told.
    pub async fn subjects(&self, stream: &str, filter: &str) -> Result<BTreeMap<String, u64>, Error> {
        let info: StreamInfo =
            self.call(&format!("STREAM.INFO.{stream}"), &json!({ "subjects_filter": filter })).await?;
        Ok(info.state.subjects)
    }

    pub async fn consumer_names(&self, stream: &str) -> Result<Vec<String>, Error> {
        self.pages(&format!("CONSUMER.NAMES.{stream}"), json!({})).await
    }

    pub async fn consumers(&self, stream: &str) -> Result<Vec<ConsumerInfo>, Error> {
        self.pages(&format!("CONSUMER.LIST.{stream}"), json!({})).await
    }

    async fn pages<T: DeserializeOwned>(&self, endpoint: &str, mut request: Value) -> Result<Vec<T>, Error> {
        #[derive(Deserialize)]
        struct Page<T> {
            total: usize,
            #[serde(alias = "streams", alias = "consumers")]
            items: Option<Vec<T>>,
        }
        let mut all = Vec::new();
        loop {
            request["offset"] = all.len().into();
            let page: Page<T> = self.call(endpoint, &request).await?;
            let items = page.items.unwrap_or_default();
            let last = items.is_empty() || all.len() + items.len() >= page.total;
            all.extend(items);
            if last {
                return Ok(all);
            }
        }
    }

    /// Creates a consumer. This overwrites one of the same name, so callers look first.
    pub async fn put_consumer(&self, stream: &str, name: &str, config: &Value) -> Result<ConsumerInfo, Error> {
        let request = json!({ "stream_name": stream, "config": config });
        self.call(&format!("CONSUMER.CREATE.{stream}.{name}"), &request).await
    }

    /// As [`Self::put_consumer`], but a setting that is past the stream's or the account's limit gives way to that.
    pub async fn put_consumer_within_limits(
        &self,
        stream: &str,
        name: &str,
        mut config: Value,
    ) -> Result<ConsumerInfo, Error> {
        loop {
            let error = match self.put_consumer(stream, name, &config).await {
                Err(error) => error,
                created => return created,
            };
            let field = match () {
                () if error.is(code::MAX_ACK_PENDING_EXCEEDED) => "max_ack_pending",
                () if error.is(code::INACTIVE_THRESHOLD_EXCEEDED) => "inactive_threshold",
                () => return Err(error),
            };
            // Left out, it takes the limit's value.
            config.as_object_mut().and_then(|config| config.remove(field)).ok_or(error)?;
        }
    }

    /// Changes some fields of a consumer. The rest go back as they came, those unknown to redrive too.
    pub async fn edit_consumer(
        &self,
        stream: &str,
        name: &str,
        changes: impl IntoIterator<Item = (&str, Value)>,
    ) -> Result<ConsumerInfo, Error> {
        #[derive(Deserialize)]
        struct Info {
            config: serde_json::Map<String, Value>,
        }
        let Info { mut config } = self.call(&format!("CONSUMER.INFO.{stream}.{name}"), &Value::Null).await?;
        config.extend(changes.into_iter().map(|(field, value)| (field.to_owned(), value)));
        self.put_consumer(stream, name, &config.into()).await
    }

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
        let answer = self.call_raw(&format!("STREAM.MSG.GET.{stream}"), &request).await?;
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
    pub async fn publish(&self, subject: &[u8], headers: &Headers, body: &[u8]) -> Result<Receipt, Error> {
        let receipt: Receipt = decode(&self.client.request(subject, headers, body).await?.body)?;
        // After refusing a publish, 2.10 calls the retry a duplicate of message 0, and stores nothing.
        if receipt.seq == 0 && !receipt.duplicate {
            return Err(Error::Unexpected("a receipt without a sequence".into()));
        }
        Ok(receipt)
    }
}

fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Failure {
        error: Option<ApiError>,
    }
    if memchr::memmem::find(body, b"\"error\"").is_some()
        && let Ok(Failure { error: Some(error) }) = serde_json::from_slice(body)
    {
        return Err(Error::Api(error));
    }
    serde_json::from_slice(body).map_err(|error| Error::Unexpected(error.to_string()))
}
