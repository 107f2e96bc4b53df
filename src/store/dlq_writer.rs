//! Writes dead letters for `run` and `watch`, which never give up on one.

use std::sync::Arc;

use tracing::{error, info, warn};

use super::write::NoRoom;
use super::{Dlq, Put, Record, fingerprint};
use crate::message::{Message, json};
use crate::nats::{Error, UNTIL_DONE};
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
    pub async fn dead_letter(&self, record: &Record, message: &Message, same: impl Fn(&Record) -> bool) {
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
        if let Put::Stored(entry) = put {
            self.telemetry.lock().status.dead_letters += 1;
            self.telemetry.metrics.dead_lettered(&record.origin, record.reason);
            // The error is left out: an app's answer may quote the message's body.
            warn!(
                entry,
                stream = &*record.origin.stream,
                consumer = &*record.origin.consumer,
                sequence = record.origin.sequence,
                subject = text::harmless(text::clip(&json::text(&message.subject), 256)),
                reason = record.reason.name(),
                status = record.status,
                attempts = record.attempts,
                group = fingerprint(record.reason, record.status, &record.error),
                payload_missing = record.missing.as_deref(),
                "dead letter"
            );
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
