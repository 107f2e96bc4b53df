//! What tells one consumer's message from every other.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const UNSAFE_IN_ID: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Where a message came from.
///
/// Sequences start again when a stream is re-created, so the time at which the
/// server stored the message is part of its identity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub stream: Arc<str>,
    pub consumer: Arc<str>,
    pub sequence: u64,
    /// Unknown only when the message was gone before redrive could read it.
    pub published: Option<Time>,
}

impl Origin {
    /// The app's idempotency key.
    pub fn id(&self) -> String {
        let mut id = Vec::with_capacity(64);
        self.write_id(&mut id);
        String::from_utf8(id).unwrap_or_default()
    }

    /// Appends the id, which is plain ASCII.
    pub fn write_id(&self, out: &mut Vec<u8>) {
        for name in [&self.stream, &self.consumer] {
            utf8_percent_encode(name, UNSAFE_IN_ID).for_each(|piece| out.extend_from_slice(piece.as_bytes()));
            out.push(b'.');
        }
        let mut digits = itoa::Buffer::new();
        out.extend_from_slice(digits.format(self.sequence).as_bytes());
        out.push(b'.');
        out.extend_from_slice(digits.format(self.published.map_or(0, Time::nanos)).as_bytes());
    }
}

/// A moment as JetStream counts it, in nanoseconds since 1970. As text it is RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    pub fn now() -> Self {
        jiff::Timestamp::now().into()
    }

    pub fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    pub fn nanos(self) -> i64 {
        self.0
    }

    /// How long after `earlier` this is; zero if it is not after.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }

    /// A time as people give it: how long ago, RFC 3339, or a date with or without a time of day, in UTC.
    pub fn parse_loosely(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let ago = humantime::parse_duration(&text.to_ascii_lowercase())
            .ok()
            .map(|ago| Self(Self::now().0.saturating_sub(i64::try_from(ago.as_nanos()).unwrap_or(i64::MAX))));
        let civil = || Some(jiff::tz::TimeZone::UTC.to_timestamp(text.parse().ok()?).ok()?.into());
        ago.or_else(|| text.parse().ok())
            .or_else(civil)
            .ok_or_else(|| "give 2h, 2026-03-01 or 2026-03-01T09:30:00Z".into())
    }

    /// The same moment without its fraction of a second, for people to read.
    pub fn whole_seconds(self) -> Self {
        Self(self.0 - self.0 % 1_000_000_000)
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Any i64 of nanoseconds is within jiff's range.
        jiff::Timestamp::from_nanosecond(self.0.into()).unwrap_or_default().fmt(f)
    }
}

impl FromStr for Time {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<jiff::Timestamp>().map(Self::from)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        jiff::Timestamp::deserialize(deserializer).map(Self::from)
    }
}
