//! Samples in, findings out. `docs/doctor.md` explains each.

mod flow;
mod retention;
mod retries;
mod server;
mod settings;

use super::chart::Chart;
use super::measure::Measures;
use super::{Finding, Severity, Treatment};
use crate::nats::info::{ConsumerConfig, ConsumerInfo, StreamInfo};
use crate::util::text::shell_word;

/// One consumer, as the rules see it.
struct Case<'a> {
    chart: &'a Chart,
    measures: &'a Measures,
    first: &'a ConsumerInfo,
    last: &'a ConsumerInfo,
    config: &'a ConsumerConfig,
    stream: Option<&'a StreamInfo>,
}

/// `all_lag` is the number of the stream's consumers, if every one of them falls behind.
pub fn examine(chart: &Chart, measures: Option<&Measures>, all_lag: Option<usize>) -> Vec<Finding> {
    let of_the_server = [server::replica_lag(chart), server::server_bound(chart, all_lag)];
    let (Some(measures), [(_, first), .., (_, last)]) = (measures, &chart.samples[..]) else {
        return of_the_server.into_iter().flatten().collect();
    };
    let stream = chart.stream_samples.last().map(|(_, stream)| stream);
    let case = Case { chart, measures, first, last, config: &last.config, stream };
    let standstill = case.paused().or_else(|| case.stalled()).or_else(|| case.no_workers()).or_else(|| case.failing());
    let lags = measures.falls_behind() || standstill.as_ref().is_some_and(|finding| finding.severity > Severity::Info);
    // Causes come before their symptoms, because the first of the worst becomes the verdict.
    let findings =
        [standstill, case.over_fetching(), case.ack_wait_too_short(), case.endless_retry(), case.exhausting()];
    let rest = [case.retention_risk(lags), case.no_dlq()];
    findings
        .into_iter()
        .chain([case.too_slow()])
        .chain(of_the_server)
        .chain(rest)
        .flatten()
        .chain(case.unsafe_config())
        .collect()
}

impl Case<'_> {
    fn infos(&self) -> impl Iterator<Item = &ConsumerInfo> {
        self.chart.samples.iter().map(|(_, info)| info)
    }

    fn ack_wait(&self) -> f64 {
        self.config.shortest_ack_wait().as_secs_f64()
    }

    fn has_sidecar(&self) -> bool {
        !self.chart.sidecars.is_empty()
    }

    /// The stream and the consumer, as arguments.
    fn names(&self) -> String {
        format!("{} {}", shell_word(&self.chart.stream), shell_word(&self.chart.consumer))
    }

    fn treated(&self, finding: Finding, treatment: Treatment) -> Finding {
        let command = treatment.command(&self.chart.stream, &self.chart.consumer);
        Finding { treatment, ..finding.with_command(command) }
    }
}
