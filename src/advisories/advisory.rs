//! The server's notices that a consumer has given up on a message.

use serde::Deserialize;

use crate::config::Scope;
use crate::message::{Message, Time, subject};
use crate::nats::ConsumerEvent;
use crate::policy::Reason;
use crate::util::text;

/// Real ones have a few hundred bytes, plus the reason that a worker gave.
const LONGEST_REASON: usize = 1024;
const LONGEST_DOMAIN: usize = 255;
/// The server's own, from 2.10: when it sees the removal, and when it finds the message missing later.
const REMOVAL_REASONS: [&str; 2] = ["Unacknowledged message was deleted", "Message deleted by stream limits"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AdvisoryKind {
    MaxDeliveries,
    Terminated,
}

impl AdvisoryKind {
    pub const ALL: [Self; 2] = [Self::MaxDeliveries, Self::Terminated];

    pub fn subject(self, scope: &Scope) -> String {
        match self {
            Self::MaxDeliveries => ConsumerEvent::MaxDeliveries.subject(scope),
            Self::Terminated => ConsumerEvent::Terminated.subject(scope),
        }
    }

    pub fn reason(self) -> Reason {
        match self {
            Self::MaxDeliveries => Reason::MaxDeliveries,
            Self::Terminated => Reason::Terminated,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Advisory {
    pub kind: AdvisoryKind,
    pub stream: String,
    pub consumer: String,
    pub sequence: u64,
    pub deliveries: u32,
    /// When the server sent it. It does not say when the message was published.
    pub time: Time,
    pub reason: String,
    pub domain: String,
}

impl Advisory {
    pub fn scope(&self) -> Scope {
        Scope::one(&self.stream, &self.consumer)
    }

    /// Whether it says that the stream dropped the message, and no worker terminated it.
    pub fn tells_of_removal(&self) -> bool {
        self.kind == AdvisoryKind::Terminated
            && (self.deliveries == 0 || REMOVAL_REASONS.contains(&self.reason.as_str()))
    }

    pub fn parse(message: &Message) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Body {
            #[serde(rename = "type")]
            schema: String,
            timestamp: Time,
            stream: String,
            consumer: String,
            stream_seq: std::num::NonZeroU64,
            #[serde(default)]
            deliveries: u64,
            #[serde(default)]
            reason: String,
            #[serde(default)]
            domain: String,
        }
        let body: Body = serde_json::from_slice(&message.body)
            .map_err(|error| format!("it is not an advisory ({:?} error)", error.classify()))?;
        let kind = match body.schema.as_str() {
            "io.nats.jetstream.advisory.v1.max_deliver" => AdvisoryKind::MaxDeliveries,
            "io.nats.jetstream.advisory.v1.terminated" => AdvisoryKind::Terminated,
            _ => return Err("it is of an unknown type".into()),
        };
        // Permissions are by subject, so only the subject shows whom the sender may speak for.
        let named = subject::is_name(&body.stream) && subject::is_name(&body.consumer);
        if !named || message.subject != kind.subject(&Scope::one(&body.stream, &body.consumer)) {
            return Err("its subject and its content disagree".into());
        }
        // A time beyond what JetStream can count is clamped, and would be later than every message.
        if !(1..i64::MAX).contains(&body.timestamp.nanos()) || body.domain.len() > LONGEST_DOMAIN {
            return Err("its time or its domain is impossible".into());
        }
        Ok(Self {
            kind,
            stream: body.stream,
            consumer: body.consumer,
            sequence: body.stream_seq.get(),
            deliveries: u32::try_from(body.deliveries).unwrap_or(u32::MAX),
            time: body.timestamp,
            reason: text::clip(&body.reason, LONGEST_REASON).to_owned(),
            domain: body.domain,
        })
    }
}
