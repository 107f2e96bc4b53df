//! Samples in, findings out. `docs/doctor.md` explains each.

mod failures;
mod flow;
mod input;
mod keys;
mod retention;
mod retries;
mod server;
mod settings;
mod sidecars;
mod unread;

use super::consumer_samples::ConsumerSamples;
use super::finding::{Finding, Severity};
use super::measure::Measures;
use input::RuleInput;

/// `all_lag` is the number of the stream's consumers, if every one of them falls behind.
pub fn findings(samples: &ConsumerSamples, measures: Option<&Measures>, all_lag: Option<usize>) -> Vec<Finding> {
    let of_the_server = [server::replica_lag(samples), server::server_bound(samples, all_lag)];
    let (Some(measures), [(_, first), .., (_, last)]) = (measures, &samples.infos[..]) else {
        return of_the_server.into_iter().flatten().collect();
    };
    let stream = samples.stream_infos.last().map(|(_, stream)| stream);
    let input = RuleInput { samples, measures, first, last, config: &last.config, stream };
    let no_progress = input
        .paused()
        .or_else(|| input.app_is_unwell())
        .or_else(|| input.stalled())
        .or_else(|| input.no_workers())
        .or_else(|| input.failing());
    let blocked = input.blocked();
    let lags = measures.falls_behind() || no_progress.iter().chain(&blocked).any(|it| it.severity > Severity::Info);
    // Causes come before their symptoms, because the first of the worst becomes the verdict.
    let findings = [
        input.order_not_kept(),
        input.unread(),
        blocked,
        no_progress,
        input.stuck_keys(),
        input.overdue_retries(),
        input.over_fetching(),
        input.ack_wait_too_short(),
        input.endless_retry(),
        input.exhausting(),
    ];
    let rest = [input.retention_risk(lags), input.no_dlq()];
    findings
        .into_iter()
        .chain([input.some_fail().or_else(|| input.too_slow())])
        .chain(of_the_server)
        .chain(rest)
        .flatten()
        .chain(input.unsafe_config())
        .collect()
}
