//! Which consumers a command is about.

/// Unset means all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scope {
    pub stream: Option<String>,
    pub consumer: Option<String>,
}

impl Scope {
    pub fn one(stream: &str, consumer: &str) -> Self {
        Self { stream: Some(stream.to_owned()), consumer: Some(consumer.to_owned()) }
    }

    /// `<stream>.<consumer>`, with `*` for whichever is unset.
    pub fn tokens(&self) -> String {
        format!("{}.{}", self.stream.as_deref().unwrap_or("*"), self.consumer.as_deref().unwrap_or("*"))
    }

    /// The stream and the consumer, each empty if it is unset.
    pub fn names(&self) -> [&str; 2] {
        [&self.stream, &self.consumer].map(|name| name.as_deref().unwrap_or_default())
    }

    /// Whether all that `other` takes is within this.
    pub fn covers(&self, other: &Self) -> bool {
        let [stream, consumer] = other.names();
        self.includes(stream, consumer)
    }

    pub fn includes(&self, stream: &str, consumer: &str) -> bool {
        self.stream.as_ref().is_none_or(|name| name == stream)
            && self.consumer.as_ref().is_none_or(|name| name == consumer)
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.stream, &self.consumer) {
            (Some(stream), Some(consumer)) => write!(f, "consumer {consumer} of stream {stream}"),
            (Some(stream), None) => write!(f, "any consumer of stream {stream}"),
            (None, Some(consumer)) => write!(f, "consumer {consumer} of any stream"),
            (None, None) => f.write_str("any stream or consumer"),
        }
    }
}
