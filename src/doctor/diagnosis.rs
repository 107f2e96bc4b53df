//! What the doctor concludes about one consumer.

use serde::{Deserialize, Serialize};

use super::consumer_samples::ConsumerSamples;
use super::finding::{Finding, Severity};
use super::measure::{Backlog, Measures, Rates, Times};
use super::rules;
use super::verification::{Verification, VerifyResult};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diagnosis {
    pub stream: String,
    pub consumer: String,
    pub verdict: String,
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
}

impl Diagnosis {
    pub fn severity(&self) -> Severity {
        self.findings.iter().map(|finding| finding.severity).max().unwrap_or(Severity::Info)
    }

    /// No finding is above info, and a fix that was verified is proven.
    pub fn is_fine(&self) -> bool {
        self.severity() == Severity::Info
            && self.verify.as_ref().is_none_or(|verify| verify.verdict == VerifyResult::Proven)
    }
}

/// Diagnoses the consumers of one stream, which are compared with each other.
pub fn diagnose(consumers: &[ConsumerSamples]) -> Vec<Diagnosis> {
    let measures: Vec<Option<Measures>> = consumers.iter().map(Measures::of).collect();
    let all_lag = measures.len() > 1 && measures.iter().all(|one| one.as_ref().is_some_and(Measures::falls_behind));
    let one = |(samples, measures): (&ConsumerSamples, Option<Measures>)| {
        let mut findings = rules::findings(samples, measures.as_ref(), all_lag.then_some(consumers.len()));
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        let verdict = match findings.first().filter(|finding| finding.severity > Severity::Info) {
            Some(worst) => worst.headline.clone(),
            None => measures.as_ref().map_or("could not be measured".into(), Measures::healthy_headline),
        };
        let Measures { rates, times, .. } = measures.unwrap_or_default();
        Diagnosis {
            verdict: format!("{}/{} {verdict}.", samples.stream, samples.consumer),
            stream: samples.stream.clone(),
            consumer: samples.consumer.clone(),
            backlog: Backlog::of(samples),
            rates,
            times,
            findings,
            skipped: samples.skipped.clone(),
            verify: None,
        }
    };
    consumers.iter().zip(measures).map(one).collect()
}
