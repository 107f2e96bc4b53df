//! A failing answer as text that a person can read.

use encoding_rs::{Encoding, UTF_8};
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, LOCATION};

use crate::app::answer::error_text;

/// `body` is as much of it as was kept.
pub fn error(status: u16, headers: &HeaderMap, body: &[u8]) -> String {
    let header = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let said = match header(CONTENT_ENCODING).filter(|name| !name.eq_ignore_ascii_case("identity") && !body.is_empty())
    {
        Some(name) => format!("(the body is compressed with {name}, which redrive did not ask for)").into(),
        None => {
            let kind = header(CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
            let charset = kind.split(';').find_map(|part| part.trim().strip_prefix("charset="));
            charset
                .and_then(|name| Encoding::for_label(name.trim_matches('"').as_bytes()))
                .unwrap_or(UTF_8)
                .decode(body)
                .0
        }
    };
    error_text(redirect(status, headers).map_or(said.to_string(), |redirect| format!("{redirect}\n{said}")).as_bytes())
}

pub fn redirect(status: u16, headers: &HeaderMap) -> Option<String> {
    let target = String::from_utf8_lossy(headers.get(LOCATION).filter(|_| (300..400).contains(&status))?.as_bytes());
    let target = crate::util::text::clip(target.split('?').next().unwrap_or_default(), 256);
    Some(format!("a redirect to {target}, which redrive does not follow; post there, or let the app take this request"))
}
