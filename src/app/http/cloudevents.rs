//! The binary mode of CloudEvents' HTTP binding.

use hyper::header::{CONTENT_TYPE, HeaderMap};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::header_values::{NOT_IN_PATH, value};
use crate::message::{Message, Origin};

/// Over NATS this attribute is a header of its own. Over HTTP it is `Content-Type`, and must not be sent beside that.
pub fn move_content_type(headers: &mut HeaderMap) {
    if let Some(kind) = headers.remove("ce-datacontenttype") {
        let _ = headers.try_insert(CONTENT_TYPE, kind);
    }
}

/// A message that is an event already keeps its own attributes.
pub fn describe_as_event(headers: &mut HeaderMap, origin: &Origin, message: &Message) {
    const NOT_IN_ATTRIBUTE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
    let is_structured = headers
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().to_ascii_lowercase().starts_with(b"application/cloudevents"));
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
            let _ = entry.or_try_insert_with(|| value(text, NOT_IN_ATTRIBUTE));
        }
    }
}
