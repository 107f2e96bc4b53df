//! Bytes as the values of HTTP headers.

use std::borrow::Cow;

use hyper::header::HeaderValue;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

/// Control characters; and, as in every set, all beyond ASCII.
pub const NOT_IN_VALUE: &AsciiSet = &CONTROLS.remove(b'\t');
pub const NOT_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
pub const TOO_MANY: &str = "the message has more headers than HTTP allows";

pub fn value(bytes: &[u8], encoded: &'static AsciiSet) -> HeaderValue {
    HeaderValue::from_str(&Cow::from(percent_encode(bytes, encoded))).unwrap_or(HeaderValue::from_static(""))
}

pub fn needs_encoding(bytes: &[u8]) -> bool {
    bytes.iter().any(|byte| !(b' '..=b'~').contains(byte) && *byte != b'\t')
}
