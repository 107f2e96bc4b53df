//! Moments, as the server gives them and as people do.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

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
        let ago = crate::util::text::parse_duration(&text.to_ascii_lowercase())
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
