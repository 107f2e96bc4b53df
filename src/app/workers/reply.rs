//! A worker's answer to one line.

use std::borrow::Cow;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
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
    /// It marks a line of the worker's own log, which may name an id and a status too.
    #[serde(alias = "levelname", alias = "severity")]
    level: Option<IgnoredAny>,
}

impl<'a> Reply<'a> {
    /// `None` for any other line. The error is for one that seems meant as an answer, and says why it is none.
    pub fn parse(line: &'a str) -> Result<Option<Self>, &'static str> {
        let line = line.trim_start_matches('\u{feff}').trim_ascii_start();
        let why = match line.starts_with('{').then(|| serde_json::from_str::<Self>(line)) {
            Some(Ok(reply)) if reply.level.is_some() => return Ok(None),
            Some(Ok(reply)) if (200..600).contains(&reply.status) => return Ok(Some(reply)),
            Some(Ok(_)) => "its status is not from 200 to 599",
            Some(Err(error)) if error.is_eof() => "it ends too soon, or is longer than 1 MiB",
            Some(Err(error)) if error.is_data() => "its id must be a string, and its status a number",
            _ => "it is not a JSON object, alone on its line",
        };
        let has = |name: &str| ['"', '\''].iter().any(|quote| line.contains(&format!("{quote}{name}{quote}")));
        if has("id") && has("status") && !["level", "levelname", "severity"].into_iter().any(has) {
            Err(why)
        } else {
            Ok(None)
        }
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
            assert_eq!(Reply::parse(line).unwrap().unwrap().id, "a");
        }
        for line in ["", "200", r#"["a",200]"#, r#"{"id":"a"}"#, r#"{"level":"info","id":"a","status":200}"#] {
            assert!(Reply::parse(line).unwrap().is_none(), "{line}");
        }
        assert!(Reply::parse(r#"{"severity":"INFO","id":"7","status":"paid"}"#).unwrap().is_none());
        for (line, why) in [
            (r#"{"id":"a","status":"200"}"#, "a number"),
            (r#"{"id":"a","status":0}"#, "200 to 599"),
            (r#"{"id":"a","status":422,"error":"cut"#, "1 MiB"),
            (r#"working...{"id":"a","status":200}"#, "alone"),
            ("{'id': 'a', 'status': 200}", "JSON"),
        ] {
            assert!(Reply::parse(line).err().unwrap().contains(why), "{line}");
        }
    }
}
