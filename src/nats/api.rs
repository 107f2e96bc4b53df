//! The JetStream API's calls about streams and consumers.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::info::{ConsumerInfo, StreamInfo};
use super::jetstream::{decode, is_of_api};
use super::{Error, JetStream, code, found};

impl JetStream {
    pub async fn stream(&self, name: &str) -> Result<Option<StreamInfo>, Error> {
        found(self.call(&format!("STREAM.INFO.{name}"), &Value::Null).await, &[code::STREAM_NOT_FOUND])
    }

    /// `None` if the consumer, or its stream, does not exist.
    pub async fn consumer(&self, stream: &str, name: &str) -> Result<Option<ConsumerInfo>, Error> {
        let info = self.call(&format!("CONSUMER.INFO.{stream}.{name}"), &Value::Null).await;
        found(info, &[code::CONSUMER_NOT_FOUND, code::STREAM_NOT_FOUND])
    }

    /// As [`Self::consumer`], but on the raw link: the answer comes after the deliveries that it counts,
    /// and shows that the acks sent before have arrived.
    pub async fn consumer_after_deliveries(&self, stream: &str, name: &str) -> Result<Option<ConsumerInfo>, Error> {
        let answer = self.call_on_raw_link(&format!("CONSUMER.INFO.{stream}.{name}"), &Value::Null, is_of_api).await?;
        found(decode(&answer.body), &[code::CONSUMER_NOT_FOUND, code::STREAM_NOT_FOUND])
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
}
