//! What redrive knows about a stored message, apart from the message itself.

use crate::config::Scope;
use crate::message::{Key, Origin, Time};
use crate::policy::{Reason, RefusalCounts};

const NO_BODY: &str = "the answer had no body";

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
    /// Once a replay has failed: why the message died the first time.
    pub first_cause: Option<Cause>,
    /// For a message that waits, or has waited, in the retry queue. `died` is then when it moved there.
    pub wait: Option<Wait>,
    pub key: Option<Key>,
    /// It waits in the retry queue in the order of its key.
    pub parked: Option<Parked>,
    /// It died under strict order, so the later messages of its key wait for it.
    pub holds_key: bool,
    /// `reprocess` queued it, so the app may have accepted it once already.
    pub reprocess: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parked {
    /// It is its key's next, and waits until it is due.
    Head,
    /// It waits for earlier messages of its key.
    Queue,
}

impl Parked {
    pub fn name(self) -> &'static str {
        match self {
            Self::Head => "head",
            Self::Queue => "queue",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub reason: Reason,
    pub status: Option<u16>,
    pub error: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub due: Time,
    pub refusals: RefusalCounts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A dead letter, in the DLQ or queued for replay.
    Dead,
    /// In a replay queue only: a replay with a corrected body. The original stays in the DLQ.
    Edited,
    /// Not in the DLQ: a live message, which waits in the retry queue or is ready in a replay queue.
    Requeued,
}

impl Cause {
    /// The reason, the status and the error, in one line.
    pub fn summary(&self) -> String {
        let error = super::fingerprint::error_summary(&self.error);
        format!("{}: {}", self.reason.with_status(self.status), if error.is_empty() { NO_BODY } else { &error })
    }
}

impl Record {
    /// Of a first death, with its message.
    pub fn new(origin: Origin, Cause { reason, status, error }: Cause, attempts: u32) -> Self {
        Self {
            origin,
            died: Time::now(),
            reason,
            status,
            error,
            attempts,
            replays: 0,
            missing: None,
            kind: EntryKind::Dead,
            first_cause: None,
            wait: None,
            key: None,
            parked: None,
            holds_key: false,
            reprocess: false,
        }
    }

    pub fn scope(&self) -> Scope {
        Scope::one(&self.origin.stream, &self.origin.consumer)
    }

    /// It waits to be reprocessed, and has not died: its stream has the original.
    pub fn is_from_its_stream(&self) -> bool {
        self.reprocess && self.replays == 0
    }

    pub fn last_cause(&self) -> Cause {
        Cause { reason: self.reason, status: self.status, error: self.error.clone() }
    }

    pub fn group(&self) -> String {
        super::fingerprint(self.reason, self.status, &self.error)
    }

    /// The end of its subject. One subject holds one death, unless the stream was re-created.
    pub fn subject_end(&self) -> String {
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
            // Only a message that a sidecar had sent has a status.
            (summary, Reason::Terminated) if self.status.is_some() => {
                format!(
                    "removed from its stream while it waited; {}",
                    if summary.is_empty() { NO_BODY } else { &summary }
                )
            }
            (summary, _) if !summary.is_empty() => summary,
            (_, Reason::MaxDeliveries) => "no worker acknowledged it".into(),
            (_, Reason::Terminated) => "no reason was given".into(),
            _ => NO_BODY.into(),
        }
    }

    /// Stricter than [`Self::is_same_death`], whose guess would merge two entries that a DLQ held apart.
    pub fn is_same_entry(&self, stored: &Self) -> bool {
        self.origin.published == stored.origin.published
            && (self.origin.published.is_some() || self.died == stored.died)
    }

    /// Whether `stored`, which has the same subject, tells of the same death.
    pub fn is_same_death(&self, stored: &Self) -> bool {
        match (self.origin.published, stored.origin.published) {
            (Some(ours), Some(theirs)) => ours == theirs,
            (Some(published), None) => published <= stored.died,
            (None, _) => self.died == stored.died,
        }
    }
}
