//! Writes dead letters for `run` and `watch`, which never give up on one.

use std::sync::Arc;

use tracing::{error, info, warn};

use super::write::NoRoom;
use super::{Dlq, Entry, Put, Record};
use crate::message::{Message, json};
use crate::nats::{BRIEFLY, Error, Retrier, UNTIL_DONE, retry};
use crate::telemetry::{Blocked, Telemetry};
use crate::util::LogThrottle;
use crate::util::text;

#[derive(Clone)]
pub struct DlqWriter {
    pub dlq: Dlq,
    telemetry: Telemetry,
    blocked: Arc<LogThrottle>,
}

impl DlqWriter {
    pub fn new(dlq: Dlq, telemetry: &Telemetry) -> Self {
        Self { dlq, telemetry: telemetry.clone(), blocked: Arc::default() }
    }

    /// Returns once the DLQ has this death. `same` picks an entry that tells of it already.
    pub async fn dead_letter(&self, record: &Record, message: &Message, same: impl Fn(&Record) -> bool) -> Put {
        let mut unwritten = None;
        let failed = |error: &anyhow::Error| {
            unwritten.get_or_insert_with(|| Unwritten::new(&self.telemetry)).failed(error);
            self.telemetry.metrics.dlq_write_failures.inc();
            if self.blocked.is_due() {
                self.report(error);
            }
        };
        let put = UNTIL_DONE.until_ok(|| self.dlq.put_unless(record, message, None, &same), failed).await;
        if unwritten.is_some() && self.blocked.clear() {
            info!("the DLQ takes entries again");
        }
        self.count(put, record, message);
        put
    }

    /// As [`Self::dead_letter`], for a message that may have died before, as when its consumer is rewound.
    /// `is_new` tells whether this is another death than that of an older entry. One of another cause replaces it.
    pub async fn dead_letter_or_update(&self, record: &Record, message: &Message, is_new: impl Fn(&Record) -> bool) {
        if let Put::AlreadyThere(_) = self.dead_letter(record, message, |stored| record.is_same_death(stored)).await {
            Box::pin(self.update(record, message, is_new)).await;
        }
    }

    /// The DLQ has the message, so this does not wait for room. An app's answer is not replaced by the lack of one.
    async fn update(&self, record: &Record, message: &Message, is_new: impl Fn(&Record) -> bool) {
        let mut older = retry(BRIEFLY, || self.dlq.find_all(record)).await.unwrap_or_default();
        older.retain(|entry| entry.head.record.died < record.died && is_new(&entry.head.record));
        let Some(Entry { number, head, .. }) = older.last() else { return };
        let says_more = head.group != record.group() && (record.status.is_some() || head.record.status.is_none());
        let first_cause = head.record.first_cause.clone().or(Some(head.record.last_cause()));
        let record = &Record { first_cause, holds_key: record.holds_key || head.record.holds_key, ..record.clone() };
        let is_as_new = |stored: &Record| record.is_same_death(stored) && stored.died >= record.died;
        if says_more && let Ok(put) = retry(BRIEFLY, || self.dlq.put_unless(record, message, None, is_as_new)).await {
            self.count(put, record, message);
            for entry in &older {
                Retrier::default().until_done("remove an outdated dead letter", || self.dlq.remove(entry)).await;
            }
        } else {
            log(*number, record, message, "a dead letter died again; its entry stays as it was");
        }
    }

    fn count(&self, put: Put, record: &Record, message: &Message) {
        if let Put::Stored(entry) = put {
            self.telemetry.lock().status.dead_letters += 1;
            self.telemetry.metrics.dead_lettered(&record.origin, record.reason);
            log(entry, record, message, "dead letter");
        }
    }

    fn report(&self, error: &anyhow::Error) {
        let stream = &self.dlq.stream;
        let remedy = match error.downcast_ref::<Error>() {
            Some(Error::NoResponders(subject)) if self.dlq.js.imported => {
                format!("; import a service that covers {subject}")
            }
            _ => String::new(),
        };
        error!(
            "cannot write to the DLQ {stream}: {error:#}{remedy}. Dead letters wait until it takes them, and a sidecar stops work as they pile up"
        );
    }
}

/// The error is left out: an app's answer may quote the message's body.
fn log(entry: u64, record: &Record, message: &Message, what: &str) {
    warn!(
        entry,
        stream = &*record.origin.stream,
        consumer = &*record.origin.consumer,
        sequence = record.origin.sequence,
        subject = text::harmless(text::clip(&json::text(&message.subject), 256)),
        reason = record.reason.name(),
        status = record.status,
        attempts = record.attempts,
        group = record.group(),
        payload_missing = record.missing.as_deref(),
        "{what}"
    );
}

/// Shows in the status, until it is dropped.
struct Unwritten<'a>(&'a Telemetry);

impl<'a> Unwritten<'a> {
    fn new(telemetry: &'a Telemetry) -> Self {
        telemetry.lock().unwritten.0 += 1;
        Self(telemetry)
    }

    fn failed(&self, error: &anyhow::Error) {
        let is_denied = matches!(error.downcast_ref(), Some(Error::Denied { .. }));
        let blocked = error.is::<NoRoom>().then_some(Blocked::DlqFull).or(is_denied.then_some(Blocked::Denied));
        self.0.lock().unwritten.1 = blocked.map(|blocked| (blocked, format!("{error:#}")));
    }
}

impl Drop for Unwritten<'_> {
    fn drop(&mut self) {
        self.0.lock().unwritten.0 -= 1;
    }
}
