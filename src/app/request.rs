//! From a message to an HTTP request.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Uri};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

use crate::config::{self, AppAddress};
use crate::message::{Message, Origin, Received};

/// Headers that frame a request or steer a connection. A publisher has no say in those.
const FRAMING: &[&str] = &[
    "connection",
    "content-length",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// A header that may not pass under its own name reaches the app behind this.
const RENAMED_PREFIX: &str = "redrive-original-";
const TOO_MANY: &str = "the message has more headers than HTTP allows";

const NOT_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'!')
    .remove(b'#')
    .remove(b'$')
    .remove(b'%')
    .remove(b'&')
    .remove(b'\'')
    .remove(b'*')
    .remove(b'+')
    .remove(b'-')
    .remove(b'.')
    .remove(b'^')
    .remove(b'_')
    .remove(b'`')
    .remove(b'|')
    .remove(b'~');
const NOT_IN_VALUE: &AsciiSet = &CONTROLS.remove(b'\t');
const NOT_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub type Request = hyper::Request<Full<Bytes>>;

/// A message, with what the app is told about it.
#[derive(Clone, Debug)]
pub struct Envelope {
    pub received: Arc<Received>,
    pub attempt: u32,
    pub max_attempts: Option<u32>,
    pub replays: u32,
}

/// What all requests have in common.
pub struct Template {
    path: String,
    /// The path, unless it depends on the subject.
    uri: Option<Uri>,
    host: HeaderValue,
    authorization: Option<HeaderValue>,
    content_type: Option<HeaderValue>,
    cloudevents: bool,
}

impl Template {
    pub fn new(settings: &config::App, address: &AppAddress) -> anyhow::Result<Self> {
        let host = match address {
            AppAddress::Unix(_) => "localhost",
            AppAddress::Tcp(authority) => authority,
        };
        Ok(Self {
            path: settings.path.clone(),
            uri: if settings.path.contains("{subject}") { None } else { Some(settings.path.parse()?) },
            host: host.parse()?,
            cloudevents: settings.cloudevents,
            authorization: settings
                .token
                .as_ref()
                .map(|token| format!("Bearer {}", token.expose()).parse())
                .transpose()?,
            content_type: settings.content_type.as_deref().map(str::parse).transpose()?,
        })
    }

    pub fn get(&self, path: &str) -> Result<Request, String> {
        Ok(self.request(Method::GET, path.parse().map_err(|_| "the path is not valid")?, Bytes::new()))
    }

    pub fn post(&self, envelope: &Envelope) -> Result<Request, String> {
        let Received { origin, message, key } = &*envelope.received;
        let mut request = self.request(Method::POST, self.uri(&message.subject)?, message.body.clone());
        let headers = request.headers_mut();
        headers.insert(const { HeaderName::from_static("redrive-id") }, owned(origin.id()));
        headers.insert(const { HeaderName::from_static("redrive-subject") }, value(&message.subject));
        headers.insert(const { HeaderName::from_static("redrive-stream") }, value(origin.stream.as_bytes()));
        headers.insert(const { HeaderName::from_static("redrive-consumer") }, value(origin.consumer.as_bytes()));
        headers.insert(const { HeaderName::from_static("redrive-sequence") }, origin.sequence.into());
        headers.insert(
            const { HeaderName::from_static("redrive-published") },
            owned(origin.published.unwrap_or_default().to_string()),
        );
        headers.insert(const { HeaderName::from_static("redrive-attempt") }, envelope.attempt.into());
        headers.insert(
            const { HeaderName::from_static("redrive-max-attempts") },
            envelope.max_attempts.unwrap_or(0).into(),
        );
        headers.insert(const { HeaderName::from_static("redrive-replays") }, envelope.replays.into());
        if let Some(key) = key {
            headers.insert(const { HeaderName::from_static("redrive-key") }, value(key.as_bytes()));
        }
        self.add_publishers(headers, message)?;
        if !headers.contains_key(CONTENT_TYPE) {
            let kind = self.content_type.clone().unwrap_or_else(|| guess_type(&message.body));
            headers.try_insert(CONTENT_TYPE, kind).map_err(|_| TOO_MANY)?;
        }
        if self.cloudevents {
            describe_as_event(headers, origin, message);
        }
        // Some servers refuse a POST without a length, and hyper leaves out a length of zero.
        if message.body.is_empty() {
            headers.try_insert(hyper::header::CONTENT_LENGTH, 0.into()).map_err(|_| TOO_MANY)?;
        }
        Ok(request)
    }

    pub fn post_batch(&self, first: &Envelope, body: Bytes) -> Result<Request, String> {
        let Received { origin, message, .. } = &*first.received;
        let mut request = self.request(Method::POST, self.uri(&message.subject)?, body);
        let headers = request.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("redrive-stream", value(origin.stream.as_bytes()));
        headers.insert("redrive-consumer", value(origin.consumer.as_bytes()));
        Ok(request)
    }

    fn uri(&self, subject: &[u8]) -> Result<Uri, String> {
        if let Some(uri) = &self.uri {
            return Ok(uri.clone());
        }
        let path = self.path.replace("{subject}", &Cow::from(percent_encode(subject, NOT_IN_PATH)));
        path.parse().map_err(|_| "the subject is too long for REDRIVE_APP_PATH; take {subject} out of the path".into())
    }

    fn request(&self, method: Method, uri: Uri, body: Bytes) -> Request {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = method;
        *request.uri_mut() = uri;
        let headers = request.headers_mut();
        headers.reserve(12);
        headers.insert(HOST, self.host.clone());
        if let Some(authorization) = &self.authorization {
            headers.insert(AUTHORIZATION, authorization.clone());
        }
        request
    }

    fn add_publishers(&self, headers: &mut HeaderMap, message: &Message) -> Result<(), String> {
        for (name, text) in message.headers.fields() {
            let mut name = Cow::from(percent_encode(name, NOT_IN_NAME)).to_ascii_lowercase();
            // CGI-style servers read `_` as `-`, so `Redrive_Id` would pose as ours too.
            let plain = name.replace('_', "-");
            let taken = FRAMING.contains(&plain.as_str())
                || plain.starts_with("redrive-")
                || (plain == "authorization" && self.authorization.is_some())
                || (plain == "content-type" && (name != plain || headers.contains_key(CONTENT_TYPE)));
            if taken || name.is_empty() {
                name.insert_str(0, RENAMED_PREFIX);
            }
            let name = HeaderName::try_from(name).map_err(|_| "a header's name is longer than HTTP allows")?;
            headers.try_append(name, value(text)).map_err(|_| TOO_MANY)?;
        }
        Ok(())
    }
}

/// A message that is an event already keeps its own attributes.
fn describe_as_event(headers: &mut HeaderMap, origin: &Origin, message: &Message) {
    const NOT_IN_ATTRIBUTE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
    let is_structured =
        headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/cloudevents"));
    let is_binary = ["ce-specversion", "ce-id", "ce-source", "ce-type"].iter().all(|name| headers.contains_key(*name));
    if is_structured || is_binary {
        return;
    }
    let source = format!("/jetstream/{}", percent_encode(origin.stream.as_bytes(), NOT_IN_PATH));
    let (id, time) = (origin.id(), origin.published.unwrap_or_default().to_string());
    let attributes: [(&str, &[u8]); 6] = [
        ("ce-specversion", b"1.0"),
        ("ce-id", id.as_bytes()),
        ("ce-source", source.as_bytes()),
        ("ce-type", &message.subject),
        ("ce-subject", &message.subject),
        ("ce-time", time.as_bytes()),
    ];
    for (name, text) in attributes {
        if let Ok(entry) = headers.try_entry(name) {
            let _ = entry.or_try_insert_with(|| value(Cow::from(percent_encode(text, NOT_IN_ATTRIBUTE)).as_bytes()));
        }
    }
}

/// Percent-encodes control characters and everything beyond ASCII.
fn value(bytes: &[u8]) -> HeaderValue {
    HeaderValue::from_str(&Cow::from(percent_encode(bytes, NOT_IN_VALUE))).unwrap_or(HeaderValue::from_static(""))
}

fn owned(ascii: String) -> HeaderValue {
    HeaderValue::try_from(ascii).unwrap_or(HeaderValue::from_static(""))
}

fn guess_type(body: &[u8]) -> HeaderValue {
    HeaderValue::from_static(match body.trim_ascii_start().first() {
        Some(b'{' | b'[') => "application/json",
        _ => "application/octet-stream",
    })
}
