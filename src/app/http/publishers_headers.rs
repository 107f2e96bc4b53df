//! A message's own headers in a request, where a publisher must have no say in how it is framed or answered.

use std::borrow::Cow;
use std::collections::BTreeSet;

use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::header_values::{NOT_IN_VALUE, TOO_MANY, needs_encoding, value};

#[rustfmt::skip]
const RESERVED: &[&str] = &[
    // They frame a request, or steer its connection.
    "connection", "content-length", "expect", "host", "http2-settings", "keep-alive", "proxy-authorization",
    "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade",
    // They choose the form of the answer, or its status.
    "accept", "accept-charset", "accept-encoding", "if-match", "if-modified-since", "if-none-match", "if-range",
    "if-unmodified-since", "prefer", "range",
    // They make servers route it elsewhere, redirect it, or refuse it.
    "forwarded", "script-name", "x-forwarded-host", "x-forwarded-proto", "x-forwarded-protocol", "x-forwarded-ssl",
    "x-http-method", "x-http-method-override", "x-method-override",
];
/// A header that may not pass under its own name reaches the app behind this.
const RENAMED_PREFIX: &str = "redrive-original-";
/// Every common server takes headers of this size, so no copy is added that would take a request beyond it.
const SAFE_SIZE: usize = 7 << 10;
const NOT_IN_EXACT: &AsciiSet = &NOT_IN_VALUE.add(b'%');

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

/// Each header's name, with a value as it was before any encoding.
pub type Originals<'a> = Vec<(HeaderName, &'a [u8])>;

pub fn add<'a>(
    headers: &mut HeaderMap,
    fields: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    has_token: bool,
    originals: &mut Originals<'a>,
) -> Result<(), String> {
    for (name, text) in fields {
        let mut name = Cow::from(percent_encode(name, NOT_IN_NAME)).to_ascii_lowercase();
        // CGI-style servers read `_` as `-`, so `Redrive_Id` would pose as ours too.
        let plain = name.replace('_', "-");
        let taken = RESERVED.contains(&plain.as_str())
            || plain.starts_with("redrive-")
            || (plain == "authorization" && has_token)
            || (plain == "content-type" && (name != plain || headers.contains_key(CONTENT_TYPE)));
        if taken || name.is_empty() {
            name.insert_str(0, RENAMED_PREFIX);
        }
        let name = header_name(name)?;
        originals.push((name.clone(), text));
        headers.try_append(name, value(text, NOT_IN_VALUE)).map_err(|_| TOO_MANY)?;
    }
    Ok(())
}

/// Names the headers in which something was encoded. Where one also has a `%` of its own, its values are given again
/// with that encoded too.
pub fn tell_of_encoding(headers: &mut HeaderMap, originals: &Originals<'_>) -> Result<(), String> {
    let names_with = |test: fn(&[u8]) -> bool| -> BTreeSet<&str> {
        originals.iter().filter(|(_, text)| test(text)).map(|(name, _)| name.as_str()).collect()
    };
    let encoded = names_with(needs_encoding);
    if encoded.is_empty() {
        return Ok(());
    }
    let ambiguous = &encoded & &names_with(|text| text.contains(&b'%'));
    let copies = originals.iter().filter(|(name, _)| ambiguous.contains(name.as_str()));
    let copies =
        Vec::from_iter(copies.map(|(name, text)| (format!("redrive-exact-{name}"), value(text, NOT_IN_EXACT))));
    let sizes = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4);
    if sizes.chain(copies.iter().map(|(name, value)| name.len() + value.len() + 4)).sum::<usize>() <= SAFE_SIZE {
        for (name, value) in copies {
            headers.try_append(header_name(name)?, value).map_err(|_| TOO_MANY)?;
        }
    } else if !ambiguous.is_empty() {
        list(headers, "redrive-inexact", ambiguous)?;
    }
    list(headers, "redrive-encoded", encoded)
}

fn list(headers: &mut HeaderMap, name: &'static str, names: BTreeSet<&str>) -> Result<(), String> {
    let list = HeaderValue::try_from(Vec::from_iter(names).join(", ")).map_err(|error| error.to_string())?;
    headers.try_insert(name, list).map(drop).map_err(|_| TOO_MANY.into())
}

fn header_name(name: String) -> Result<HeaderName, String> {
    HeaderName::try_from(name).map_err(|_| "a header's name is longer than HTTP allows".into())
}
