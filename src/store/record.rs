//! What redrive knows about a stored message, apart from the message itself.

use crate::message::{Origin, Time};
use crate::policy::Reason;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub origin: Origin,
    pub died: Time,
    pub reason: Reason,
    pub status: Option<u16>,
    pub error: String,
    pub attempts: u32,
    /// How many replays had failed when it died.
    pub replays: u32,
    /// Why there is no message to go with this record.
    pub missing: Option<String>,
    pub kind: EntryKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A dead letter, in the DLQ or queued for replay.
    Dead,
    /// In a replay queue only: a replay with a corrected body. The original stays in the DLQ.
    Edited,
    /// In a replay queue only: a live message whose sidecar stopped during its last delivery.
    Requeued,
}

impl Record {
    /// The end of its subject. One subject holds one death, unless the stream was re-created.
    pub fn key(&self) -> String {
        let Origin { stream, consumer, sequence, .. } = &self.origin;
        match self.kind {
            EntryKind::Requeued => format!("{stream}.{consumer}.{sequence}.live"),
            _ => format!("{stream}.{consumer}.{sequence}.{}", self.replays),
        }
    }

    /// As in `failed 500`.
    pub fn reason_and_status(&self) -> String {
        self.reason.with_status(self.status)
    }

    /// The reason, the status and the label.
    pub fn cause(&self) -> String {
        format!("{}: {}", self.reason_and_status(), self.label())
    }

    /// The cause, in one line.
    pub fn label(&self) -> String {
        match (super::fingerprint::error_summary(&self.error), self.reason) {
            (summary, _) if !summary.is_empty() => summary,
            (_, Reason::MaxDeliveries) => "no worker acknowledged it".into(),
            (_, Reason::Terminated) => "no reason was given".into(),
            _ => "the answer had no body".into(),
        }
    }

    /// Whether `stored`, which has the same key, tells of the same death.
    pub fn is_same_death(&self, stored: &Self) -> bool {
        match (self.origin.published, stored.origin.published) {
            (Some(ours), Some(theirs)) => ours == theirs,
            (Some(published), None) => published <= stored.died,
            (None, _) => self.died == stored.died,
        }
    }
}
