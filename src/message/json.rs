//! A message's headers and body as JSON, the same in a batch, `dlq show` and an export.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::{Map, Value};

use super::Headers;

/// A body: `data` when it is UTF-8, otherwise `data_base64`.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Data<'a> {
    Data(&'a str),
    DataBase64(String),
}

impl<'a> From<&'a [u8]> for Data<'a> {
    fn from(body: &'a [u8]) -> Self {
        std::str::from_utf8(body).map_or_else(|_| Self::DataBase64(BASE64_STANDARD.encode(body)), Self::Data)
    }
}

/// Each header name with the list of its values.
pub fn headers(headers: &Headers) -> Map<String, Value> {
    let mut map = Map::new();
    for (name, value) in headers.fields() {
        if let Value::Array(values) = map.entry(text(name)).or_insert_with(|| Value::Array(Vec::new())) {
            values.push(text(value).into());
        }
    }
    map
}

/// Bytes as text, with whatever is not UTF-8 percent-encoded.
pub fn text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| percent_encoding::percent_encode_byte(*byte)));
    }
    text
}

/// Text with JSON's escapes undone, wherever they stand. It need not be JSON, or be whole.
pub fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let (mut units, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some((plain, escaped)) = rest.split_once('\\') {
        let named =
            escaped.get(..1).and_then(|name| Some((b"\"\\/\x08\x0c\n\r\t"[r#""\/bfnrt"#.find(name)?].into(), 1)));
        let numbered = || Some((u16::from_str_radix(escaped.strip_prefix('u')?.get(..4)?, 16).ok()?, 5));
        let (unit, length) = named.or_else(numbered).unwrap_or((b'\\'.into(), 0));
        units.extend(plain.encode_utf16().chain([unit]));
        rest = &escaped[length..];
    }
    (String::from_utf16_lossy(&units) + rest).into()
}

/// A body for people, as lines: JSON indented, other text as it is, and binary as hex.
pub fn readable_lines(bytes: &[u8]) -> Vec<String> {
    // More hex than this tells a reader nothing.
    const MAX_HEX: usize = 4096;
    match readable(bytes) {
        Some(text) => text.lines().map(str::to_owned).collect(),
        None => {
            let rest = (bytes.len() > MAX_HEX).then(|| format!("… and {} more bytes", bytes.len() - MAX_HEX));
            crate::util::text::hex_dump(&bytes[..bytes.len().min(MAX_HEX)]).chain(rest).collect()
        }
    }
}

/// `None` if it is binary.
pub fn readable(body: &[u8]) -> Option<String> {
    let text = std::str::from_utf8(body).ok()?;
    if text.contains(|c: char| c.is_control() && !"\t\r\n\x1b".contains(c)) {
        return None;
    }
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    Some(if is_json { indent(text) } else { text.to_owned() })
}

/// Only white space changes. A round trip through a parser would round large numbers and drop repeated keys.
fn indent(json: &str) -> String {
    const DEEPEST: usize = 32;
    let (mut out, mut depth, mut in_string, mut escaped) = (String::new(), 0usize, false, false);
    let new_line = |out: &mut String, depth: usize| out.extend(["\n", &"  ".repeat(depth.min(DEEPEST))]);
    let mut just_opened = false;
    for c in json.chars() {
        if in_string {
            in_string = escaped || c != '"';
            escaped = !escaped && c == '\\';
            out.push(c);
            continue;
        }
        if c.is_whitespace() {
            continue;
        }
        let closes = matches!(c, '}' | ']');
        depth = depth.saturating_sub(closes.into());
        if closes != just_opened {
            new_line(&mut out, depth);
        }
        out.push(c);
        just_opened = matches!(c, '{' | '[');
        depth += usize::from(just_opened);
        match c {
            '"' => in_string = true,
            ':' => out.push(' '),
            ',' => new_line(&mut out, depth),
            _ => {}
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_indented_without_changing_a_value() {
        let shown = readable(br#"{"id":12345678901234567890123,"a":[],"s":"{\\\",","b":[1.10]}"#).unwrap();
        assert_eq!(
            shown,
            "{\n  \"id\": 12345678901234567890123,\n  \"a\": [],\n  \"s\": \"{\\\\\\\",\",\n  \"b\": [\n    1.10\n  ]\n}"
        );
        assert_eq!(readable(b"\x00\x01"), None);
    }
}
