//! Why a consumer lags, and what to change.
//!
//! `observe` and `tap` gather a [`Chart`] for each consumer, without pulling a message.
//! `measure` turns a chart into rates and `rules` turns those into findings; both are pure.

mod chart;
mod finding;
mod measure;
mod monitor;
mod observe;
mod rules;
mod tap;
pub mod verify;
mod ward;

use serde::{Deserialize, Serialize};

use chart::Chart;
pub use finding::{Finding, Severity, Treatment};
use measure::Measures;
pub use measure::{Backlog, Rates, Times};
pub use observe::{Doctor, RecentSamples};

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
    pub verify: Option<verify::Verification>,
}

impl Diagnosis {
    pub fn severity(&self) -> Severity {
        self.findings.iter().map(|finding| finding.severity).max().unwrap_or(Severity::Info)
    }
}

/// Diagnoses the consumers of one stream, which are judged together.
fn diagnose(charts: &[Chart]) -> Vec<Diagnosis> {
    let measures: Vec<Option<Measures>> = charts.iter().map(Measures::of).collect();
    let all_lag = measures.len() > 1 && measures.iter().all(|one| one.as_ref().is_some_and(Measures::falls_behind));
    let one = |(chart, measures): (&Chart, Option<Measures>)| {
        let mut findings = rules::examine(chart, measures.as_ref(), all_lag.then_some(charts.len()));
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        let verdict = match findings.first().filter(|finding| finding.severity > Severity::Info) {
            Some(worst) => worst.headline.clone(),
            None => measures.as_ref().map_or("could not be measured".into(), Measures::in_good_health),
        };
        let Measures { rates, times, .. } = measures.unwrap_or_default();
        let backlog = chart.samples.last().map(|(_, info)| Backlog::from(info)).unwrap_or_default();
        Diagnosis {
            verdict: format!("{}/{} {verdict}.", chart.stream, chart.consumer),
            stream: chart.stream.clone(),
            consumer: chart.consumer.clone(),
            backlog,
            rates,
            times,
            findings,
            skipped: chart.skipped.clone(),
            verify: None,
        }
    };
    charts.iter().zip(measures).map(one).collect()
}
