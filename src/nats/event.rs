//! The subjects on which the server tells of a consumer.

use crate::config::Scope;

#[derive(Clone, Copy)]
pub enum ConsumerEvent {
    MaxDeliveries,
    Terminated,
    Deleted,
    AckSample,
}

impl ConsumerEvent {
    /// `<stream>.<consumer>` follows.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::MaxDeliveries => "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.",
            Self::Terminated => "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.",
            Self::Deleted => "$JS.EVENT.ADVISORY.CONSUMER.DELETED.",
            Self::AckSample => "$JS.EVENT.METRIC.CONSUMER.ACK.",
        }
    }

    pub fn subject(self, scope: &Scope) -> String {
        format!("{}{}", self.prefix(), scope.tokens())
    }
}
