//! A worker's answer to one line.

use std::borrow::Cow;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::app::answer::{Answer, Meanings, error_of_json};

#[derive(Deserialize)]
pub struct Reply<'a> {
    #[serde(borrow)]
    pub id: Cow<'a, str>,
    status: u16,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    retry_after: Option<Value>,
}

impl<'a> Reply<'a> {
    /// `None` for any other line. A worker's own log may be JSON too, and name the id.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start();
        let reply: Self = line.starts_with(b"{").then(|| serde_json::from_slice(line).ok())??;
        (200..600).contains(&reply.status).then_some(reply)
    }

    pub fn answer(&self, meanings: &Meanings) -> Answer {
        if self.status < 300 {
            return meanings.answer(self.status, None, String::new());
        }
        let seconds =
            self.retry_after.as_ref().and_then(|value| value.as_f64().or_else(|| value.as_str()?.parse().ok()));
        let after = seconds.and_then(|seconds: f64| Duration::try_from_secs_f64(seconds.min(u32::MAX.into())).ok());
        meanings.answer(self.status, after, error_of_json(self.error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_id_with_a_status_is_an_answer() {
        for line in [
            r#"{"id":"a","status":200}"#,
            "\u{feff} {\"status\":503,\"id\":\"\\u0061\",\"retry_after\":[],\"error\":null}\r",
        ] {
            assert_eq!(Reply::parse(line.as_bytes()).unwrap().id, "a");
        }
        for line in
            ["", "200", r#"["a",200]"#, r#"{"id":"a"}"#, r#"{"id":"a","status":"ok"}"#, r#"{"id":"a","status":0}"#]
        {
            assert!(Reply::parse(line.as_bytes()).is_none(), "{line}");
        }
    }
}
