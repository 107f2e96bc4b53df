//! From a message to an HTTP request.

use std::borrow::Cow;
use std::io::Write;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Uri};
use percent_encoding::percent_encode;

use super::cloudevents;
use super::header_values::{NOT_IN_PATH, NOT_IN_VALUE, TOO_MANY, needs_encoding, value};
use super::publishers_headers::{self, Originals};
use crate::app::envelope::Envelope;
use crate::config::{self, AppAddress};
use crate::message::Received;

pub type Request = hyper::Request<Full<Bytes>>;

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
            AppAddress::Tcp(authority) | AppAddress::PlainTcp(authority) => authority,
        };
        Ok(Self {
            path: settings.path.clone(),
            uri: if settings.path.contains("{subject}") { None } else { Some(settings.path.parse()?) },
            host: settings.host.as_deref().unwrap_or(host).parse()?,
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
        let Received { origin, message, .. } = &*envelope.received;
        let mut request = self.request(Method::POST, self.uri(&message.subject)?, message.body.clone());
        let (headers, mut originals) = (request.headers_mut(), Originals::new());
        add_own(headers, envelope, &mut originals);
        publishers_headers::add(headers, message.headers.fields(), self.authorization.is_some(), &mut originals)?;
        if self.cloudevents {
            cloudevents::move_content_type(headers);
        }
        if !headers.contains_key(CONTENT_TYPE) {
            let kind = self.content_type.clone().unwrap_or_else(|| guess_type(&message.body));
            headers.try_insert(CONTENT_TYPE, kind).map_err(|_| TOO_MANY)?;
        }
        if self.cloudevents {
            cloudevents::describe_as_event(headers, origin, message);
        }
        publishers_headers::tell_of_encoding(headers, &originals)?;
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
        headers.insert("redrive-stream", value(origin.stream.as_bytes(), NOT_IN_VALUE));
        headers.insert("redrive-consumer", value(origin.consumer.as_bytes(), NOT_IN_VALUE));
        if let Some(parent) = &first.batch_trace {
            headers.insert("traceparent", value(parent.as_bytes(), NOT_IN_VALUE));
        }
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
}

/// Their values share one buffer, which spares an allocation for each.
fn add_own<'a>(headers: &mut HeaderMap, envelope: &'a Envelope, originals: &mut Originals<'a>) {
    let (Received { origin, message, key }, mut digits) = (&*envelope.received, itoa::Buffer::new());
    let texts = [
        (const { HeaderName::from_static("redrive-subject") }, Some(&message.subject[..])),
        (const { HeaderName::from_static("redrive-stream") }, Some(origin.stream.as_bytes())),
        (const { HeaderName::from_static("redrive-consumer") }, Some(origin.consumer.as_bytes())),
        (const { HeaderName::from_static("redrive-key") }, key.as_ref().map(|key| key.as_bytes())),
        (const { HeaderName::from_static("redrive-reprocess") }, envelope.reprocess.then_some(&b"true"[..])),
    ];
    let numbers = [
        (const { HeaderName::from_static("redrive-sequence") }, origin.sequence),
        (const { HeaderName::from_static("redrive-attempt") }, envelope.attempt.into()),
        (const { HeaderName::from_static("redrive-max-attempts") }, envelope.max_attempts.unwrap_or(0).into()),
        (const { HeaderName::from_static("redrive-replays") }, envelope.replays.into()),
    ];
    let mut buffer = Vec::with_capacity(256);
    let mut add = |name: HeaderName, write: &mut dyn FnMut(&mut Vec<u8>)| {
        let start = buffer.len();
        write(&mut buffer);
        (name, start..buffer.len())
    };
    let id = add(const { HeaderName::from_static("redrive-id") }, &mut |out| origin.write_id(out));
    let texts = texts.map(|(name, text)| {
        let text = text?;
        originals.extend(needs_encoding(text).then(|| (name.clone(), text)));
        Some(add(name, &mut |out| {
            percent_encode(text, NOT_IN_VALUE).for_each(|piece| out.extend_from_slice(piece.as_bytes()))
        }))
    });
    let published = add(const { HeaderName::from_static("redrive-published") }, &mut |out| {
        let _ = write!(out, "{}", origin.published.unwrap_or_default());
    });
    let numbers =
        numbers.map(|(name, number)| add(name, &mut |out| out.extend_from_slice(digits.format(number).as_bytes())));
    let buffer = Bytes::from(buffer);
    for (name, range) in [id, published].into_iter().chain(texts.into_iter().flatten()).chain(numbers) {
        headers
            .insert(name, HeaderValue::from_maybe_shared(buffer.slice(range)).unwrap_or(HeaderValue::from_static("")));
    }
}

fn guess_type(body: &[u8]) -> HeaderValue {
    let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    HeaderValue::from_static(match text.trim_ascii_start().first() {
        Some(b'{' | b'[') => "application/json",
        _ => "application/octet-stream",
    })
}
