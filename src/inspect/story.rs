//! One message's state, as `inspect` tells it.

use serde::Serialize;

use crate::message::{Origin, Time, json};
use crate::store::{Entry, EntryKind, Parked, Sighting};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// The consumer has yet to deliver it.
    Pending,
    /// A sidecar or a worker has it, or the consumer will deliver it again.
    Unacknowledged,
    /// In the retry queue.
    Waiting,
    /// In the replay queue.
    Queued,
    Dead,
    Done,
    /// It is not for this consumer.
    Filtered,
    Unknown,
}

/// What is not known is `None`.
#[derive(Serialize)]
pub struct Story {
    pub state: State,
    /// The state in words.
    pub detail: String,
    pub id: Option<String>,
    pub stream: String,
    pub consumer: String,
    pub sequence: u64,
    pub subject: Option<String>,
    pub published: Option<Time>,
    /// Those that are over.
    pub attempts: Option<u32>,
    /// The last.
    pub error: Option<String>,
    pub due: Option<Time>,
    /// Its number in the DLQ or the retry queue.
    pub entry: Option<u64>,
    /// The action that removed its dead letter.
    pub removed_by: Option<u64>,
}

impl Story {
    pub(super) fn new(origin: &Origin, state: State, detail: String) -> Self {
        Self {
            state,
            detail,
            id: origin.published.map(|_| origin.id()),
            stream: origin.stream.to_string(),
            consumer: origin.consumer.to_string(),
            sequence: origin.sequence,
            subject: None,
            published: origin.published,
            attempts: None,
            error: None,
            due: None,
            entry: None,
            removed_by: None,
        }
    }

    fn of_entry(Entry { head, .. }: &Entry, state: State, detail: String) -> Self {
        let record = &head.record;
        let is_untried = record.is_from_its_stream() || record.parked == Some(Parked::Queue);
        Self {
            id: Some(record.origin.id()),
            subject: Some(json::text(&head.subject)).filter(|subject| !subject.is_empty()),
            attempts: Some(record.attempts),
            error: (!is_untried).then(|| record.cause()),
            ..Self::new(&record.origin, state, detail)
        }
    }

    pub(super) fn dead(entry: &Entry, removed_by: Option<u64>) -> Self {
        let (number, died) = (entry.number, entry.head.record.died.whole_seconds());
        let detail = match removed_by {
            None => format!("it died at {died}, and is entry {number} of the DLQ: `redrive dlq show {number}`"),
            Some(action) => {
                format!(
                    "it died at {died}, and was then removed. Unless it has been reprocessed since, `redrive dlq restore {action}` brings it back"
                )
            }
        };
        Self { entry: removed_by.is_none().then_some(number), removed_by, ..Self::of_entry(entry, State::Dead, detail) }
    }

    pub(super) fn waiting(entry: &Entry) -> Self {
        let record = &entry.head.record;
        let (detail, due) = match record.parked {
            Some(Parked::Queue) => ("it waits in the retry queue behind earlier messages of its key", None),
            _ => ("it waits in the retry queue", record.wait.map(|wait| wait.due)),
        };
        Self { due, entry: Some(entry.number), ..Self::of_entry(entry, State::Waiting, detail.into()) }
    }

    pub(super) fn queued(entry: &Entry) -> Self {
        let record = &entry.head.record;
        let why = match record.kind {
            _ if record.is_from_its_stream() => "to be reprocessed",
            EntryKind::Dead => "as the replay of a dead letter",
            EntryKind::Edited => "with a corrected body, while the original stays in the DLQ",
            EntryKind::Requeued => "as a retry that is due",
        };
        Self::of_entry(entry, State::Queued, format!("it is in the replay queue, {why}"))
    }

    /// A sidecar that has the message knows more than its streams.
    pub(super) fn with_sightings(mut self, sightings: &[Sighting]) -> Self {
        for sighting in sightings.iter().filter(|_| matches!(self.state, State::Unacknowledged | State::Queued)) {
            if let Sighting::Unfinished { attempt, error, due, is_with_app } = sighting {
                let over = attempt.map(|attempt| attempt.saturating_sub(1));
                self.attempts = self.attempts.max(over);
                self.error = if self.state == State::Queued && over == Some(0) { self.error } else { error.clone() };
                self.due = *due;
                self.detail += if *is_with_app { "; the app has it now" } else { "" };
            }
        }
        self
    }
}
