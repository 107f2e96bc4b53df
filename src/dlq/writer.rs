//! Writes dead letters for `run` and `watch`, which never give up on one.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{error, info, warn};

use super::{Put, Record, Shelf, group};
use crate::jetstream::Error;
use crate::logging::Reminder;
use crate::message::{Message, json};
use crate::text;
use crate::vitals::Vitals;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LAST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Writer {
    pub dlq: Shelf,
    vitals: Vitals,
    blocked: Arc<Mutex<Reminder>>,
    troubled: Arc<Mutex<Reminder>>,
}

impl Writer {
    pub fn new(dlq: Shelf, vitals: &Vitals) -> Self {
        Self { dlq, vitals: vitals.clone(), blocked: Arc::default(), troubled: Arc::default() }
    }

    /// Returns once the DLQ has this death. `same` picks an entry that tells of it already.
    pub async fn bury(&self, record: &Record, message: &Message, same: impl Fn(&Record) -> bool) {
        let mut pause = FIRST_PAUSE;
        let put = loop {
            match self.dlq.put_unless(record, message, None, &same).await {
                Ok(put) => break put,
                Err(error) if self.blocked.lock().is_due() => self.report(&error),
                Err(_) => {}
            }
            self.vitals.metrics.dlq_write_failures.inc();
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LAST_PAUSE);
        };
        if pause > FIRST_PAUSE && self.blocked.lock().clear() {
            info!("the DLQ takes entries again");
        }
        if let Put::Stored(entry) = put {
            self.vitals.lock().status.dead_letters += 1;
            self.vitals.metrics.died(record.reason);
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
                group = group::name(record.reason, record.status, &record.error),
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

    /// Repeats a call until it succeeds, and says now and then that it cannot `purpose`.
    pub async fn persist<T, E: Display, F>(&self, purpose: &str, mut call: impl FnMut() -> F) -> T
    where
        F: Future<Output = Result<T, E>>,
    {
        let mut pause = FIRST_PAUSE;
        loop {
            match call().await {
                Ok(value) => return value,
                Err(error) if self.troubled.lock().is_due() => {
                    warn!("cannot {purpose}: {error:#}; trying again");
                }
                Err(_) => {}
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LAST_PAUSE);
        }
    }
}
