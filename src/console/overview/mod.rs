//! One row for each consumer: the doctor's diagnosis, and how many dead letters it has.

mod counter;
mod sampler;

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::watch;

use super::backend::Backend;
use super::error::{ApiError, ApiResult};
use crate::config::Scope;
use crate::doctor::{Diagnosis, Severity};
use crate::message::Time;
use crate::telemetry::Status;
use counter::{Counter, Counts};
use sampler::{Point, Sampler};

#[derive(Default)]
pub struct Overview {
    demand: Demand,
    sampler: Sampler,
    counter: Counter,
}

#[derive(Clone, Serialize)]
pub struct Row {
    #[serde(flatten)]
    diagnosis: Diagnosis,
    severity: Severity,
    /// When its figures were read.
    sampled: Time,
    /// The backlog of the last two minutes, oldest first.
    trend: Vec<u64>,
    sidecars: Vec<Status>,
    dead_letters: Option<u64>,
    queued: Option<u64>,
}

#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    row: Row,
    /// Oldest first.
    series: Vec<Point>,
}

impl Overview {
    /// Worst first.
    pub async fn rows(&self) -> ApiResult<Vec<Row>> {
        self.demand.renew();
        let (sampled, mut rows) = self.sampler.latest().await?;
        let Some(mut counts) = self.counter.latest().await else { return Ok(rows) };
        let counted = |row: &mut Row, Counts { dead_letters, queued }| {
            (row.dead_letters, row.queued) = (Some(dead_letters), Some(queued));
        };
        for row in &mut rows {
            counted(row, counts.remove(&row.scope()).unwrap_or_default());
        }
        for (scope, counts) in counts {
            let [stream, consumer] = scope.names().map(str::to_owned);
            let verdict = format!("{stream}/{consumer} no longer exists.");
            let mut row = Row::new(Diagnosis::without_samples(stream, consumer, verdict), sampled);
            counted(&mut row, counts);
            rows.push(row);
        }
        rows.sort_by_cached_key(|row| (row.diagnosis.worst_first(), Reverse(row.dead_letters), row.scope()));
        Ok(rows)
    }

    pub async fn detail(&self, consumer: &Scope) -> ApiResult<Detail> {
        let row = self.rows().await?.into_iter().find(|row| row.scope() == *consumer);
        let row =
            row.ok_or_else(|| ApiError::not_found(format!("there is no {consumer}; names are case-sensitive")))?;
        Ok(Detail { row, series: self.sampler.series(consumer) })
    }

    /// Runs until it is dropped.
    pub async fn refresh(&self, backend: &Backend) {
        tokio::join!(self.sampler.run(backend, &self.demand), self.counter.run(backend, &self.demand));
    }
}

impl Row {
    fn new(diagnosis: Diagnosis, sampled: Time) -> Self {
        let (severity, trend, sidecars) = (diagnosis.severity(), Vec::new(), Vec::new());
        Self { diagnosis, severity, sampled, trend, sidecars, dead_letters: None, queued: None }
    }

    fn scope(&self) -> Scope {
        Scope::one(&self.diagnosis.stream, &self.diagnosis.consumer)
    }
}

/// When a page last asked, or else when the console started. A console that nobody looks at spares the server.
struct Demand(watch::Sender<Instant>);

impl Default for Demand {
    fn default() -> Self {
        Self(watch::Sender::new(Instant::now()))
    }
}

impl Demand {
    fn renew(&self) {
        self.0.send_replace(Instant::now());
    }

    fn is_within(&self, time: Duration) -> bool {
        self.0.borrow().elapsed() < time
    }

    async fn wait_until_within(&self, time: Duration) {
        let _ = self.0.subscribe().wait_for(|last| last.elapsed() < time).await;
    }
}
