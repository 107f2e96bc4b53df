//! The JetStream API's calls about streams and consumers.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;

use super::info::{ConsumerInfo, StreamInfo, limit};
use super::jetstream::{decode, is_of_api};
use super::listing::Listing;
use super::{Error, JetStream, code, found};

impl JetStream {
    pub async fn stream(&self, name: &str) -> Result<Option<StreamInfo>, Error> {
        let info = self.call(&format!("STREAM.INFO.{name}"), &Value::Null).await;
        found(info.inspect(|info| self.version.observe(info)), &[code::STREAM_NOT_FOUND])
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

    /// The stream of this name, if it exists, or all of them. It fails if some cannot be reached.
    pub async fn every_stream(&self, name: Option<&str>) -> Result<Vec<StreamInfo>, Error> {
        match name {
            Some(name) => Ok(self.stream(name).await?.into_iter().collect()),
            None => self.list_streams().await?.whole("streams"),
        }
    }

    /// As [`Self::every_stream`], but those that a list cannot reach are only warned of.
    pub async fn streams(&self, name: Option<&str>) -> Result<Vec<StreamInfo>, Error> {
        if name.is_some() {
            return self.every_stream(name).await;
        }
        let listing = self.list_streams().await?;
        if let Err(error) = listing.check_whole("streams") {
            warn!("{error}");
        }
        Ok(listing.found)
    }

    pub async fn list_streams(&self) -> Result<Listing<StreamInfo>, Error> {
        self.list("STREAM.LIST", json!({})).await
    }

    /// All streams, or those that take some of `subject`.
    pub async fn stream_names(&self, subject: Option<&str>) -> Result<Vec<String>, Error> {
        self.list("STREAM.NAMES", json!({ "subject": subject })).await?.whole("streams")
    }

    /// How many messages a stream has on each subject that `filter` takes.
    pub async fn subjects(&self, stream: &str, filter: &str) -> Result<BTreeMap<String, u64>, Error> {
        const PAGE: usize = 100_000;
        let mut subjects = BTreeMap::new();
        loop {
            let request = json!({ "subjects_filter": filter, "offset": subjects.len() });
            let mut page = self.call::<StreamInfo>(&format!("STREAM.INFO.{stream}"), &request).await?.state.subjects;
            let (is_full, before) = (page.len() >= PAGE, subjects.len());
            subjects.append(&mut page);
            if !is_full || subjects.len() == before {
                return Ok(subjects);
            }
        }
    }

    pub async fn consumer_names(&self, stream: &str) -> Result<Vec<String>, Error> {
        self.list(&format!("CONSUMER.NAMES.{stream}"), json!({})).await?.whole(&format!("consumers of {stream}"))
    }

    /// It fails if some cannot be reached.
    pub async fn consumers(&self, stream: &str) -> Result<Vec<ConsumerInfo>, Error> {
        self.list_consumers(stream).await?.whole(&format!("consumers of {stream}"))
    }

    pub async fn list_consumers(&self, stream: &str) -> Result<Listing<ConsumerInfo>, Error> {
        self.list(&format!("CONSUMER.LIST.{stream}"), json!({})).await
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
                () if error.is(code::MAX_CONSUMERS) => return Err(Box::pin(self.consumer_limit(stream)).await),
                () => return Err(error),
            };
            // Left out, it takes the limit's value.
            config.as_object_mut().and_then(|config| config.remove(field)).ok_or(error)?;
        }
    }

    /// Finds which of the three limits on a stream's consumers is reached.
    async fn consumer_limit(&self, stream: &str) -> Error {
        let (info, account) = (self.stream(stream).await.ok().flatten().unwrap_or_default(), self.account().await.ok());
        let tier = account.as_ref().and_then(|account| account.tier(info.config.num_replicas));
        let of_account = tier.and_then(|tier| Some((tier, limit(tier.limits().max_consumers)?)));
        let of_stream = limit(info.config.max_consumers).filter(|max| of_account.is_none_or(|(_, other)| *max < other));
        let limit = match (of_stream, of_account) {
            (Some(max), _) => format!(
                "its max_consumers is {max}; raise that (`nats stream edit {stream} --max-consumers`, where the server allows it)"
            ),
            (None, Some((tier, max))) => format!("{tier} has a max_consumers of {max}; raise that"),
            (None, None) => format!(
                "it has {}; raise the server's default_max_consumers, or set the stream's or the account's max_consumers",
                info.state.consumer_count
            ),
        };
        Error::TooManyConsumers { stream: stream.to_owned(), limit }
    }

    pub async fn delete_consumer(&self, stream: &str, name: &str) -> Result<(), Error> {
        self.call::<serde::de::IgnoredAny>(&format!("CONSUMER.DELETE.{stream}.{name}"), &Value::Null).await.map(drop)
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
