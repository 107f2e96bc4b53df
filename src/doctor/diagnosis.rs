//! What the doctor concludes about one consumer.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::consumer_samples::ConsumerSamples;
use super::finding::{Finding, FindingId, Severity, scope_flags};
use super::headline;
use super::measure::{Backlog, Measures, Rates, Times};
use super::rules;
use super::verification::{Verification, VerifyResult};
use crate::config::Scope;
use crate::util::text::count;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diagnosis {
    pub stream: String,
    pub consumer: String,
    pub verdict: String,
    #[serde(skip_deserializing)]
    pub health: Health,
    /// The seconds that its samples span.
    #[serde(skip_deserializing)]
    pub window: f64,
    pub backlog: Backlog,
    pub rates: Rates,
    #[serde(skip_deserializing)]
    pub times: Times,
    #[serde(skip_deserializing)]
    pub findings: Vec<Finding>,
    /// Checks that could not be made, and why.
    #[serde(skip_deserializing)]
    pub skipped: Vec<String>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verification>,
    /// It is unsure, or idle, or its workers hold a message for much of the window.
    #[serde(skip)]
    pub(super) needs_longer_window: bool,
    /// Nothing was finished with success.
    #[serde(skip)]
    pub(super) finished_none: bool,
    #[serde(skip)]
    pub(super) has_sidecar: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    /// Nothing is wrong yet, but nothing works on what is left of it.
    #[default]
    Inactive,
    /// No fault has shown, and none has been ruled out.
    Measuring,
    Warning,
    Critical,
}

impl Diagnosis {
    pub fn without_samples(stream: String, consumer: String, verdict: String) -> Self {
        Self { stream, consumer, verdict, ..Self::default() }
    }

    pub fn severity(&self) -> Severity {
        self.findings.iter().map(|finding| finding.severity).max().unwrap_or(Severity::Info)
    }

    /// No finding is above info, and a fix that was verified is proven.
    pub fn is_fine(&self) -> bool {
        self.severity() == Severity::Info
            && self.verify.as_ref().is_none_or(|verify| verify.verdict == VerifyResult::Proven)
    }

    /// A key to sort by. Among healthy consumers, a backlog that comes and goes says nothing.
    pub fn worst_first(&self) -> Reverse<(Health, u64)> {
        Reverse((self.health, if self.health == Health::Ok { 0 } else { self.backlog.total() }))
    }
}

/// Diagnoses the consumers of one stream, which are compared with each other.
pub fn diagnose(consumers: &[ConsumerSamples]) -> Vec<Diagnosis> {
    let measures: Vec<Option<Measures>> = consumers.iter().map(Measures::of).collect();
    let all_lag = measures.len() > 1 && measures.iter().all(|one| one.as_ref().is_some_and(Measures::falls_behind));
    let one = |(samples, measures): (&ConsumerSamples, Option<Measures>)| {
        let mut findings = rules::findings(samples, measures.as_ref(), all_lag.then_some(consumers.len()));
        findings.sort_by_key(|finding| Reverse(finding.severity));
        let doubt = headline::doubt(samples, measures.as_ref());
        let measures = measures.unwrap_or_default();
        let Backlog { retries_waiting, queued, .. } = measures.backlog;
        let (health, verdict) = match (findings.first(), doubt) {
            (Some(worst), _) if worst.severity == Severity::Critical => (Health::Critical, worst.headline.clone()),
            (Some(worst), _) if worst.severity == Severity::Warning => (Health::Warning, worst.headline.clone()),
            (_, Some(doubt)) => (Health::Measuring, format!("cannot be judged yet: {doubt}")),
            _ if samples.sidecars.is_empty() && retries_waiting.unwrap_or(0) + queued > 0 => {
                (Health::Inactive, format!("{}, and no sidecar", headline::healthy(&measures)))
            }
            _ => (Health::Ok, headline::healthy(&measures)),
        };
        let is_slow = measures.acked < 3.0 && measures.backlog.pending > 0 && samples.was_delivered_lately();
        let finished_none = measures.finished_none(samples);
        Diagnosis {
            verdict: format!("{}/{} {verdict}.", samples.stream, samples.consumer),
            stream: samples.stream.clone(),
            consumer: samples.consumer.clone(),
            health,
            window: (measures.window * 10.0).round() / 10.0,
            backlog: Backlog::of(samples),
            rates: measures.rates,
            times: measures.times,
            findings,
            skipped: samples.skipped.clone(),
            verify: None,
            needs_longer_window: health == Health::Measuring
                || measures.holds_long()
                || is_slow
                || (health < Health::Measuring && finished_none),
            finished_none,
            has_sidecar: !samples.sidecars.is_empty(),
        }
    };
    consumers.iter().zip(measures).map(one).collect()
}

/// For a consumer that is gone, while so many of its messages are `waiting` in the retry queue.
pub fn of_deleted(scope: &Scope, waiting: u64) -> Diagnosis {
    let [stream, consumer] = scope.names();
    let headline = format!("no longer exists, and has {} in the retry queue", count(waiting, "message", "messages"));
    let evidence = "Only its own sidecars would send them, and they cannot start without it.".into();
    let advice = "Create it again and start its sidecar, or move them to the DLQ.";
    let command = format!("redrive retry give-up --all {}", scope_flags(scope));
    Diagnosis {
        verdict: format!("{stream}/{consumer} {headline}."),
        stream: stream.into(),
        consumer: consumer.into(),
        health: Health::Critical,
        backlog: Backlog { retries_waiting: Some(waiting), ..Backlog::default() },
        findings: vec![
            Finding::new(FindingId::Unread, Severity::Critical, headline, evidence, advice).with_command(command),
        ],
        ..Diagnosis::default()
    }
}
