//! One consumer, as the page is told.

use serde::Serialize;

use crate::config::Scope;
use crate::doctor::{Diagnosis, Severity};
use crate::message::Time;
use crate::telemetry::Status;

#[derive(Clone, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub(super) diagnosis: Diagnosis,
    severity: Severity,
    /// When its figures were read.
    sampled: Time,
    /// The backlog of the last two minutes, oldest first.
    pub(super) trend: Vec<u64>,
    pub(super) sidecars: Vec<Status>,
    pub(super) dead_letters: Option<u64>,
    pub(super) queued: Option<u64>,
}

impl Row {
    pub(super) fn new(diagnosis: Diagnosis, sampled: Time) -> Self {
        let (severity, trend, sidecars) = (diagnosis.severity(), Vec::new(), Vec::new());
        Self { diagnosis, severity, sampled, trend, sidecars, dead_letters: None, queued: None }
    }

    pub(super) fn scope(&self) -> Scope {
        Scope::one(&self.diagnosis.stream, &self.diagnosis.consumer)
    }
}
