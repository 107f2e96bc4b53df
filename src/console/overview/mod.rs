//! One row for each consumer: the doctor's diagnosis, and how many dead letters it has.

mod counter;
mod demand;
mod row;
mod sampler;

use std::cmp::Reverse;

use serde::Serialize;

use super::backend::Backend;
use super::error::{ApiError, ApiResult};
use crate::config::Scope;
use crate::doctor::Diagnosis;
use counter::{Counter, Counts};
use demand::Demand;
pub use row::Row;
use sampler::{Point, Sampler};

#[derive(Default)]
pub struct Overview {
    demand: Demand,
    sampler: Sampler,
    counter: Counter,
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
