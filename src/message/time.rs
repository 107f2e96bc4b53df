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

    /// A time as people give it: how long ago, a date in UTC, or a date and a time of day with its zone.
    pub fn parse_loosely(text: &str) -> Result<Self, String> {
        const FORMS: &str = "give 2h (ago), 2026-03-01 (UTC) or 2026-03-01T09:30:00Z";
        let text = text.trim();
        if let Ok(time) = text.parse() {
            return Ok(time);
        }
        if let Ok(civil) = text.parse::<jiff::civil::DateTime>() {
            // jiff would also pass over a zone's name, in brackets.
            if !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
                return Err("a time of day needs its zone; end it with Z for UTC, or an offset such as +01:00".into());
            }
            return jiff::tz::TimeZone::UTC.to_timestamp(civil).map(Self::from).map_err(|_| FORMS.into());
        }
        // Without a unit it is no duration. Even `0` may stand for 1970, or for no limit, as well as for now.
        if !text.ends_with(char::is_alphabetic) || text.contains([':', '/']) {
            return Err(FORMS.into());
        }
        let ago = crate::util::text::parse_duration(text).map_err(|why| format!("{why}; {FORMS}"))?;
        Ok(Self(Self::now().0.saturating_sub(i64::try_from(ago.as_nanos()).unwrap_or(i64::MAX))))
    }

    /// Why these bounds of a selection take every entry or none, whatever the DLQ holds.
    pub fn pointless_bounds(since: Option<Self>, until: Option<Self>) -> Option<&'static str> {
        match (since, until) {
            (Some(since), Some(until)) if since >= until => {
                Some("since is not before until, so no entry is between them; swap them")
            }
            (Some(since), _) if since.is_clearly_future() => {
                Some("since is in the future, so no entry is that new; check it")
            }
            (None, Some(until)) if until.is_clearly_future() => {
                Some("until is in the future, so it leaves no entry out; check it, or leave it out")
            }
            _ => None,
        }
    }

    pub fn has_come(self) -> bool {
        self <= Self::now()
    }

    /// By more than clocks usually differ.
    pub fn is_clearly_future(self) -> bool {
        self.since(Self::now()) > Duration::from_secs(60)
    }

    /// The same moment without its fraction of a second, for people to read.
    pub fn whole_seconds(self) -> Self {
        Self(self.0 - self.0 % 1_000_000_000)
    }
}

impl std::ops::Add<Duration> for Time {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self::from_nanos(self.nanos().saturating_add(i64::try_from(later.as_nanos()).unwrap_or(i64::MAX)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_one_reading_or_is_refused() {
        for text in ["2026-03-01", "20260301", "2026-03-01 00:00Z", "2026-03-01T01:00:00+01:00\r"] {
            assert_eq!(Time::parse_loosely(text).unwrap().to_string(), "2026-03-01T00:00:00Z");
        }
        for (text, remedy) in [
            ("2026-03-01 09:30", "zone"),
            ("2026-03-01T09:30[Europe/Berlin]", "offset"),
            ("2026-03-01[Asia/Tokyo]", "offset"),
            ("01/02/2026", "2026-03-01"),
            ("01-02-26", "2026-03-01"),
            ("1772357400", "2026-03-01"),
            ("1701011012", "2026-03-01"),
            ("0", "2h"),
            ("-2h", "no sign"),
            ("1M", "30d"),
        ] {
            assert!(Time::parse_loosely(text).unwrap_err().contains(remedy), "{text}");
        }
    }
}
