//! The way to JetStream: a process's connections, and one call to the API. Each call is tried once; see `retry`.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::account::AccountInfo;
use super::capabilities::{Capabilities, ObservedVersion};
use super::connection::Expected;
use super::error::ApiError;
use super::leaf_reads::LeafReads;
use super::pull::Inboxes;
use super::{BRIEFLY, Client, Error, RawLink, UNTIL_ANSWERED, code, retry};
use crate::config;
use crate::message::{Headers, Message};
use crate::util::RetryPolicy;

#[derive(Clone)]
pub struct JetStream {
    pub client: Client,
    raw_link: Arc<OnceCell<RawLink>>,
    pull_inboxes: Arc<OnceLock<Inboxes>>,
    pub(super) leaf_reads: Arc<LeafReads>,
    prefix: Arc<str>,
    pub(super) version: ObservedVersion,
    /// The JetStream domain that answers; empty if it has no name, and `None` if this user may not ask.
    pub domain: Option<Arc<str>>,
    /// It is another account's, so the advisories in this one are not about it.
    pub imported: bool,
}

impl JetStream {
    /// For a command that someone is waiting for. It has one connection, until something needs the raw link.
    pub async fn connect(settings: &config::Nats) -> Result<Self, Error> {
        Self::new(settings, Client::connect(settings, "redrive").await?, None, BRIEFLY).await
    }

    /// For a command that keeps running, and has `name` in the server's list of connections. It waits until it has both.
    pub async fn connect_patiently(settings: &config::Nats, name: &str) -> Result<Self, Error> {
        // Neither is kept without the other, or two processes could each hold one of an account's last two places.
        let both = || async {
            let client = Client::connect(settings, name).await?;
            RawLink::connect(client.dialer()).await.map(|link| (client, link))
        };
        let (client, link) = super::connection::wait_for_server(both).await?;
        Self::new(settings, client, Some(link), UNTIL_ANSWERED).await
    }

    /// Checks that JetStream is there.
    async fn new(
        settings: &config::Nats,
        client: Client,
        raw_link: Option<RawLink>,
        policy: RetryPolicy,
    ) -> Result<Self, Error> {
        let mut js = Self {
            client,
            raw_link: Arc::new(OnceCell::new_with(raw_link)),
            pull_inboxes: Arc::default(),
            leaf_reads: Arc::default(),
            prefix: settings.api_prefix().into(),
            version: ObservedVersion::default(),
            domain: None,
            imported: settings.js_api_prefix.is_some(),
        };
        let ask = || async {
            match js.account().await {
                Err(Error::NoResponders(_)) if js.imported || settings.js_domain.is_some() => {
                    Err(Error::NoRemoteJetStream(js.prefix.to_string()))
                }
                Err(Error::NoResponders(_)) if js.client.server().cluster.is_none() => Err(Error::NoJetStream),
                Err(e) if e.is(code::NOT_ENABLED) || e.is(code::NOT_ENABLED_FOR_ACCOUNT) => Err(Error::NoJetStream),
                Err(Error::Denied { action: "publish to", .. }) => Ok(None),
                other => other.map(Some),
            }
        };
        let account = retry(policy, ask).await?;
        js.domain = account.map(|account| account.domain.into());
        Ok(js)
    }

    /// Opens it, the first time.
    pub async fn raw_link(&self) -> Result<&RawLink, Error> {
        self.raw_link.get_or_try_init(|| Box::pin(RawLink::connect(self.client.dialer()))).await
    }

    pub(super) fn pull_inboxes(&self, link: &RawLink) -> &Inboxes {
        self.pull_inboxes.get_or_init(|| Inboxes::subscribe(link))
    }

    /// Whether a leaf node may lie between: the server that is connected has no JetStream, or another domain's.
    pub(super) fn is_across_leaf(&self) -> bool {
        let asked = self.prefix.strip_prefix("$JS.").and_then(|rest| rest.strip_suffix(".API"));
        let (own, holder) = (self.client.domain(), self.domain.as_deref().or(asked));
        own.is_none_or(|own| holder.is_some_and(|holder| holder != &*own))
    }

    /// Fails unless each connection that was opened is up, and may pull from and acknowledge to each
    /// `<stream>.<consumer>` that `matters`.
    pub fn check_ready(&self, matters: &dyn Fn(&[u8]) -> bool) -> Result<(), Error> {
        self.client.check_ready(matters)?;
        self.raw_link.get().map_or(Ok(()), |link| link.connection().check_ready(matters))
    }

    /// What depends on the version is known once a stream has been looked up.
    pub fn capabilities(&self) -> Capabilities {
        self.version.capabilities(&self.client.server(), self.domain.as_deref(), self.imported)
    }

    pub async fn account(&self) -> Result<AccountInfo, Error> {
        self.call("INFO", &Value::Null).await
    }

    pub fn api_subject(&self, endpoint: &str) -> String {
        format!("{}.{endpoint}", self.prefix)
    }

    pub async fn call<T: DeserializeOwned>(&self, endpoint: &str, request: &Value) -> Result<T, Error> {
        decode(&self.call_undecoded(endpoint, request).await?.body)
    }

    /// The answer as it came, for [`decode`].
    pub(super) async fn call_undecoded(&self, endpoint: &str, request: &Value) -> Result<Message, Error> {
        self.client.request(&self.api_subject(endpoint), &Headers::default(), body(request), is_of_api).await
    }

    pub(super) async fn call_on_raw_link(
        &self,
        endpoint: &str,
        request: &Value,
        expected: Expected,
    ) -> Result<Message, Error> {
        let (link, subject) = (self.raw_link().await?, self.api_subject(endpoint));
        link.request(subject.as_bytes(), &Headers::default(), &body(request), expected).await
    }
}

fn body(request: &Value) -> Bytes {
    if request.is_null() { Bytes::new() } else { request.to_string().into() }
}

pub(super) fn has(answer: &Message, text: &str) -> bool {
    memchr::memmem::find(&answer.body, text.as_bytes()).is_some()
}

/// Any other JSON would pass for a stream or a consumer with no settings.
pub(super) fn is_of_api(answer: &Message) -> bool {
    has(answer, "\"io.nats.jetstream.") || has(answer, "\"err_code\"")
}

pub(super) fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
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
