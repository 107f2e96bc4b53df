//! What the app's answer means.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// What came of handing one message to the app.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Accepted,
    Rejected,
    NotNow {
        after: Option<Duration>,
    },
    Failed {
        after: Option<Duration>,
    },
    TimedOut,
    /// The connection broke after the request was sent.
    Lost,
    /// Nothing was sent.
    Unreachable,
    /// No request could be made of this message.
    Undeliverable,
}

impl Outcome {
    /// A wait of zero is ignored, or a short outage would spend every attempt.
    pub fn retry_after(self) -> Option<Duration> {
        match self {
            Self::NotNow { after } | Self::Failed { after } => after.filter(|after| !after.is_zero()),
            _ => None,
        }
    }
}

/// The statuses that have a meaning of their own.
#[derive(Clone, Debug, Default)]
pub struct Statuses {
    pub busy: Vec<u16>,
    pub rejecting: Vec<u16>,
}

impl Statuses {
    pub fn outcome(&self, status: u16, after: Option<Duration>) -> Outcome {
        match status {
            200..=299 => Outcome::Accepted,
            _ if self.busy.contains(&status) => Outcome::NotNow { after },
            _ if self.rejecting.contains(&status) => Outcome::Rejected,
            _ => Outcome::Failed { after },
        }
    }
}

/// Why a message died.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Rejected,
    Failed,
    Timeout,
    Crashed,
    MaxDeliveries,
    Terminated,
    Undeliverable,
}

impl Reason {
    pub const ALL: [Self; 7] = [
        Self::Rejected,
        Self::Failed,
        Self::Timeout,
        Self::Crashed,
        Self::MaxDeliveries,
        Self::Terminated,
        Self::Undeliverable,
    ];

    pub fn with_status(self, status: Option<u16>) -> String {
        status.map_or_else(|| self.name().to_owned(), |status| format!("{} {status}", self.name()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Failed => "failed",
            Self::Timeout => "timeout",
            Self::Crashed => "crashed",
            Self::MaxDeliveries => "max-deliveries",
            Self::Terminated => "terminated",
            Self::Undeliverable => "undeliverable",
        }
    }
}

impl std::str::FromStr for Reason {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|reason| reason.name() == text);
        found.ok_or_else(|| format!("a reason is one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// A `Retry-After` value, as seconds or a date. Nonsense, and a date that has passed, are `None`.
pub fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let value = value.trim();
    if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(value.parse().unwrap_or(u32::MAX).into()));
    }
    httpdate::parse_http_date(value).ok()?.duration_since(now).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_or_ignored() {
        let now = httpdate::parse_http_date("Fri, 25 Dec 2026 12:00:00 GMT").unwrap();
        let seconds = |value| retry_after(value, now).map(|wait| wait.as_secs());
        assert_eq!(seconds(" 7 "), Some(7));
        assert_eq!(seconds("Fri, 25 Dec 2026 12:01:00 GMT"), Some(60));
        assert_eq!(seconds("99999999999999999999999"), Some(u32::MAX.into()));
        for nonsense in ["", "-1", "soon", "1e9", "Fri, 25 Dec 2026 11:00:00 GMT"] {
            assert_eq!(seconds(nonsense), None, "{nonsense}");
        }
    }
}
