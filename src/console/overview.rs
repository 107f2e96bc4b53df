//! One row for each consumer. It is refreshed only while a page is asking for it.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use serde::Serialize;
use tokio::sync::watch;

use super::backend::Backend;
use super::error::{ApiError, ApiResult};
use crate::dlq::{Selection, groups};
use crate::doctor::{Diagnosis, RecentSamples, Severity};
use crate::telemetry::{Role, Status, service};

const INTERVAL: Duration = Duration::from_secs(2);
const WINDOW: Duration = Duration::from_secs(20);
const MAX_TREND_POINTS: usize = 60;
/// Refreshing stops this long after the last request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// Older figures are not shown.
const MAX_SAMPLE_AGE: Duration = Duration::from_secs(8);

type Name = (String, String);
type Sample = (Instant, Result<Vec<Row>, String>);

#[derive(Default)]
pub struct Overview {
    requested_at: watch::Sender<Option<Instant>>,
    sample: watch::Sender<Option<Sample>>,
    /// `None` until they have been counted.
    counts: watch::Sender<Option<BTreeMap<Name, Counts>>>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    dead_letters: u64,
    queued: u64,
}

#[derive(Clone, Serialize)]
pub struct Row {
    #[serde(flatten)]
    diagnosis: Diagnosis,
    severity: Severity,
    /// The backlog, oldest first. Rates need two samples.
    trend: VecDeque<u64>,
    sidecars: Vec<Status>,
    dead_letters: Option<u64>,
    queued: Option<u64>,
}

impl Overview {
    /// Worst first.
    pub async fn rows(&self) -> ApiResult<Vec<Row>> {
        self.requested_at.send_replace(Some(Instant::now()));
        let mut samples = self.sample.subscribe();
        let fresh = samples.wait_for(|sample| sample.as_ref().is_some_and(|(at, _)| at.elapsed() < MAX_SAMPLE_AGE));
        let fresh = tokio::time::timeout(MAX_SAMPLE_AGE, fresh).await.ok().and_then(|sample| sample.ok()?.clone());
        let rows = fresh.map_or(Err("JetStream does not answer".into()), |(_, rows)| rows);
        let mut rows = rows.map_err(|why| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why))?;

        let mut counted = self.counts.subscribe();
        let _ = tokio::time::timeout(Duration::from_millis(300), counted.wait_for(Option::is_some)).await.map(drop);
        let Some(mut counts) = counted.borrow().clone() else { return Ok(rows) };
        for row in &mut rows {
            let Counts { dead_letters, queued } = counts.remove(&name(&row.diagnosis)).unwrap_or_default();
            (row.dead_letters, row.queued) = (Some(dead_letters), Some(queued));
        }
        rows.extend(counts.into_iter().map(|((stream, consumer), Counts { dead_letters, queued })| Row {
            diagnosis: Diagnosis {
                verdict: format!("{stream}/{consumer} no longer exists."),
                stream,
                consumer,
                ..Diagnosis::default()
            },
            severity: Severity::Info,
            trend: VecDeque::new(),
            sidecars: Vec::new(),
            dead_letters: Some(dead_letters),
            queued: Some(queued),
        }));
        rows.sort_by_cached_key(|row| (std::cmp::Reverse((row.severity, row.dead_letters)), name(&row.diagnosis)));
        Ok(rows)
    }

    /// Runs until it is dropped.
    pub async fn refresh(&self, backend: &Backend) {
        tokio::join!(self.keep_sampling(backend), self.keep_counting(backend));
    }

    /// Returns at once if there was one lately.
    async fn wait_for_request(&self) {
        let is_recent = |last: &Option<Instant>| last.is_some_and(|last| last.elapsed() < IDLE_TIMEOUT);
        let _ = self.requested_at.subscribe().wait_for(is_recent).await;
    }

    async fn keep_sampling(&self, backend: &Backend) {
        let doctor = backend.doctor(backend.scope(), WINDOW);
        let (mut recent, mut trends) = (RecentSamples::default(), BTreeMap::<Name, VecDeque<u64>>::new());
        let mut last = Instant::now();
        loop {
            self.wait_for_request().await;
            if std::mem::replace(&mut last, Instant::now()).elapsed() > WINDOW {
                trends.clear();
            }
            let sidecars = service::gather(&backend.js().client, Role::Run).await.unwrap_or_default();
            let diagnoses = doctor.diagnose_recent(&mut recent, &sidecars).await;
            let mut earlier = std::mem::take(&mut trends);
            let row = |diagnosis: Diagnosis| {
                let name = name(&diagnosis);
                let mut trend = earlier.remove(&name).unwrap_or_default();
                trend.push_back(diagnosis.backlog.total());
                trend.drain(..trend.len().saturating_sub(MAX_TREND_POINTS));
                let serves = |status: &&Status| status.scope().includes(&name.0, &name.1);
                let sidecars = sidecars.iter().filter(serves).cloned().collect();
                trends.insert(name, trend.clone());
                Row { severity: diagnosis.severity(), diagnosis, trend, sidecars, dead_letters: None, queued: None }
            };
            let rows = diagnoses.map(|all| all.into_iter().map(row).collect()).map_err(|error| format!("{error:#}"));
            self.sample.send_replace(Some((Instant::now(), rows)));
            tokio::time::sleep_until((last + INTERVAL).into()).await;
        }
    }

    /// Counting reads the whole DLQ, so it is done only after a change, and for a fifth of the time at most.
    async fn keep_counting(&self, backend: &Backend) {
        let (js, dlq, replays) = (backend.js(), backend.dlq(), backend.replays());
        let mut counted = None;
        loop {
            self.wait_for_request().await;
            let start = Instant::now();
            let count = async {
                let (dlq_info, replays_info) = tokio::try_join!(js.stream(&dlq.stream), js.stream(&replays.stream))?;
                let state =
                    [dlq_info, replays_info].map(|info| info.map(|info| (info.state.messages, info.state.last_seq)));
                if counted == Some(state) {
                    return Ok(None);
                }
                let selection = Selection { scope: backend.scope().clone(), ..Selection::default() };
                anyhow::Ok(Some((state, groups::count(dlq, replays, &selection, |_| {}).await?)))
            };
            let count = count.await;
            if count.is_err() {
                // The last counts would pass for current ones.
                counted = None;
                self.counts.send_replace(None);
            }
            if let Ok(Some((state, groups))) = count {
                let mut counts = BTreeMap::<Name, Counts>::new();
                for group in groups {
                    let sum = counts.entry((group.stream, group.consumer)).or_default();
                    sum.dead_letters += group.count;
                    sum.queued += group.queued;
                }
                counted = Some(state);
                self.counts.send_replace(Some(counts));
            }
            tokio::time::sleep((4 * start.elapsed()).clamp(INTERVAL / 2, IDLE_TIMEOUT)).await;
        }
    }
}

fn name(diagnosis: &Diagnosis) -> Name {
    (diagnosis.stream.clone(), diagnosis.consumer.clone())
}
