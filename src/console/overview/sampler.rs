//! Keeps the doctor's samples coming, and remembers each consumer's backlog and rates.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::demand::Demand;
use super::row::Row;
use crate::config::Scope;
use crate::console::backend::{Backend, silent};
use crate::console::error::{ApiError, ApiResult};
use crate::doctor::{LOOKS_BACK, Recent, SidecarSamples};
use crate::message::Time;

const SAMPLE_EVERY: Duration = Duration::from_secs(2);
/// They are the first to know that an app is down.
const ASK_SIDECARS_EVERY: Duration = Duration::from_millis(500);
const IDLE_AFTER: Duration = Duration::from_secs(15 * 60);
const FIRST_SAMPLE_WAIT: Duration = Duration::from_secs(10);
const TREND_POINTS: usize = 60;

type Sample = ApiResult<(Time, Vec<Row>)>;

#[derive(Default)]
pub struct Sampler {
    /// `None` while it is idle, and until the first sample.
    latest: watch::Sender<Option<Sample>>,
    series: Mutex<HashMap<Scope, VecDeque<Point>>>,
}

/// Rates need two samples.
#[derive(Clone, Copy, Serialize)]
pub struct Point {
    time: Time,
    backlog: u64,
    arrivals: Option<f64>,
    acks: Option<f64>,
    given_up: Option<f64>,
}

impl Sampler {
    pub async fn latest(&self) -> Sample {
        let mut samples = self.latest.subscribe();
        let latest = timeout(FIRST_SAMPLE_WAIT, samples.wait_for(Option::is_some)).await;
        latest.ok().and_then(|latest| latest.ok()?.clone()).unwrap_or_else(|| Err(silent(FIRST_SAMPLE_WAIT)))
    }

    pub fn series(&self, consumer: &Scope) -> Vec<Point> {
        self.series.lock().get(consumer).into_iter().flatten().copied().collect()
    }

    /// After a gap it starts afresh, since acks that were not heard would pass for a stall.
    pub async fn run(&self, backend: &Backend, demand: &Demand) {
        loop {
            if !demand.is_within(IDLE_AFTER) {
                self.latest.send_replace(None);
            }
            demand.wait_until_within(IDLE_AFTER).await;
            let (sidecars, asked) = (SidecarSamples::new(backend.hides_bodies), Notify::new());
            let ended = tokio::select! {
                ended = keep_asking(backend, demand, &sidecars, &asked) => ended,
                never = self.keep_sampling(backend, &sidecars, &asked) => never,
            };
            self.latest.send_replace(ended.err().map(Err));
            sleep(ASK_SIDECARS_EVERY).await;
        }
    }

    /// It diagnoses each time that the sidecars have been `asked`.
    async fn keep_sampling(&self, backend: &Backend, sidecars: &SidecarSamples, asked: &Notify) -> ApiResult<()> {
        asked.notified().await;
        let mut recent = Recent::start(&backend.retries, &backend.scope, sidecars).await;
        loop {
            let (began, time) = (Instant::now(), Time::now());
            let (sampled, mut is_new) = (recent.sample().await.map_err(ApiError::from), true);
            while is_new || began.elapsed() + ASK_SIDECARS_EVERY / 2 < SAMPLE_EVERY {
                let rows = sampled.clone().map(|()| (time, self.rows(&recent, sidecars, time)));
                self.latest.send_replace(Some(rows));
                is_new = false;
                asked.notified().await;
            }
        }
    }

    fn rows(&self, recent: &Recent<'_>, sidecars: &SidecarSamples, time: Time) -> Vec<Row> {
        let mut rows: Vec<_> = recent.diagnose().into_iter().map(|diagnosis| Row::new(diagnosis, time)).collect();
        let mut all = self.series.lock();
        let mut earlier = std::mem::take(&mut *all);
        for row in &mut rows {
            let (scope, diagnosis) = (row.scope(), &row.diagnosis);
            let mut series = earlier.remove(&scope).unwrap_or_default();
            series.retain(|point| point.time != time && time.since(point.time) < LOOKS_BACK);
            let rates = (diagnosis.window > 0.0).then_some(diagnosis.rates);
            series.push_back(Point {
                time,
                backlog: diagnosis.backlog.total(),
                arrivals: rates.map(|rates| rates.arrivals),
                acks: rates.map(|rates| rates.acks),
                given_up: rates.map(|rates| rates.given_up),
            });
            row.trend = series.range(series.len().saturating_sub(TREND_POINTS)..).map(|point| point.backlog).collect();
            row.sidecars = sidecars.of(&scope).unwrap_or_default();
            all.insert(scope, series);
        }
        rows
    }
}

/// Ends when nobody looks any more, or with an error when NATS is away.
async fn keep_asking(backend: &Backend, demand: &Demand, sidecars: &SidecarSamples, asked: &Notify) -> ApiResult<()> {
    while demand.is_within(IDLE_AFTER) {
        let pause = sleep(ASK_SIDECARS_EVERY);
        sidecars.ask(&backend.js.client).await;
        // Sidecars behind a frozen server look like none, so the server has to answer after them.
        backend.ping().await?;
        asked.notify_one();
        pause.await;
    }
    Ok(())
}
