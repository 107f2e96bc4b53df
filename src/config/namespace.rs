//! The names of redrive's own streams and subjects.

use super::values::Parsed;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace(String);

impl Namespace {
    pub fn parse(text: &str) -> Parsed<Self> {
        if text.len() <= 64 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Ok(Self(text.to_owned()));
        }
        Err("a namespace has at most 64 letters, digits, - and _".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn dlq_stream(&self) -> String {
        self.stream("DLQ")
    }

    pub fn replay_stream(&self) -> String {
        self.stream("REPLAY")
    }

    pub fn retry_stream(&self) -> String {
        self.stream("RETRY")
    }

    pub fn order_stream(&self) -> String {
        self.stream("ORDER")
    }

    pub fn advisory_stream(&self) -> String {
        self.stream("ADVISORIES")
    }

    pub fn history_stream(&self) -> String {
        self.stream("HISTORY")
    }

    pub fn owns(&self, stream: &str) -> bool {
        let own = [
            self.dlq_stream(),
            self.replay_stream(),
            self.retry_stream(),
            self.order_stream(),
            self.advisory_stream(),
            self.history_stream(),
        ];
        own.iter().any(|own| own == stream)
    }

    pub fn subject(&self, rest: impl std::fmt::Display) -> String {
        format!("{}.{rest}", self.0)
    }

    fn stream(&self, suffix: &str) -> String {
        format!("{}_{suffix}", self.0.to_ascii_uppercase())
    }
}
