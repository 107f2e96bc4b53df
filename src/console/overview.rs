//! Every consumer at a glance. It is sampled only while somebody looks.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use serde::Serialize;
use tokio::sync::watch;

use super::{Console, Refusal};
use crate::dlq::{Selection, groups};
use crate::doctor::{Diagnosis, Doctor, RecentSamples, Severity};
use crate::telemetry::{Role, Status, service};

const EVERY: Duration = Duration::from_secs(2);
const WINDOW: Duration = Duration::from_secs(20);
const TREND: usize = 60;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);
/// Older figures are not shown.
const STALE: Duration = Duration::from_secs(8);

type Name = (String, String);
type Sample = (Instant, Result<Vec<Row>, String>);

#[derive(Default)]
pub struct Overview {
    looked_at: watch::Sender<Option<Instant>>,
    sample: watch::Sender<Option<Sample>>,
    /// Each consumer's dead letters and queued replays; `None` until they have been counted.
    counts: watch::Sender<Option<BTreeMap<Name, (u64, u64)>>>,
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
    async fn wanted(&self) {
        let _ =
            self.looked_at.subscribe().wait_for(|last| last.is_some_and(|last| last.elapsed() < FORGOTTEN_AFTER)).await;
    }
}

impl Console {
    /// Worst first.
    pub(super) async fn consumers(&self) -> anyhow::Result<Vec<Row>> {
        let overview = &self.overview;
        overview.looked_at.send_replace(Some(Instant::now()));
        let mut samples = overview.sample.subscribe();
        let fresh = samples.wait_for(|sample| sample.as_ref().is_some_and(|(at, _)| at.elapsed() < STALE));
        let fresh = tokio::time::timeout(STALE, fresh).await.ok().and_then(|sample| sample.ok()?.clone());
        let rows = fresh.map_or(Err("JetStream does not answer".into()), |(_, rows)| rows);
        let mut rows = rows.map_err(|why| Refusal(StatusCode::SERVICE_UNAVAILABLE, why))?;

        let mut counted = overview.counts.subscribe();
        let _ = tokio::time::timeout(Duration::from_millis(300), counted.wait_for(Option::is_some)).await.map(drop);
        let Some(mut counts) = counted.borrow().clone() else { return Ok(rows) };
        for row in &mut rows {
            let (dead, queued) = counts.remove(&name(&row.diagnosis)).unwrap_or_default();
            (row.dead_letters, row.queued) = (Some(dead), Some(queued));
        }
        rows.extend(counts.into_iter().map(|((stream, consumer), (dead, queued))| Row {
            diagnosis: Diagnosis {
                verdict: format!("{stream}/{consumer} no longer exists."),
                stream,
                consumer,
                ..Diagnosis::default()
            },
            severity: Severity::Info,
            trend: VecDeque::new(),
            sidecars: Vec::new(),
            dead_letters: Some(dead),
            queued: Some(queued),
        }));
        rows.sort_by_cached_key(|row| (std::cmp::Reverse((row.severity, row.dead_letters)), name(&row.diagnosis)));
        Ok(rows)
    }

    pub(super) async fn keep_sampling(&self) {
        let (scope, namespace) = (&self.config.scope, &self.config.streams.namespace);
        let doctor = Doctor { js: &self.js, namespace, scope, window: WINDOW, monitor: None };
        let (mut recent, mut trends) = (RecentSamples::default(), BTreeMap::<Name, VecDeque<u64>>::new());
        let mut last = Instant::now();
        loop {
            self.overview.wanted().await;
            if std::mem::replace(&mut last, Instant::now()).elapsed() > WINDOW {
                trends.clear();
            }
            let sidecars = service::gather(&self.js.client, Role::Run).await.unwrap_or_default();
            let diagnoses = doctor.diagnose_recent(&mut recent, &sidecars).await;
            let mut earlier = std::mem::take(&mut trends);
            let row = |diagnosis: Diagnosis| {
                let name = name(&diagnosis);
                let mut trend = earlier.remove(&name).unwrap_or_default();
                trend.push_back(diagnosis.backlog.pending + diagnosis.backlog.unacknowledged);
                trend.drain(..trend.len().saturating_sub(TREND));
                let serves = |status: &&Status| status.scope().includes(&name.0, &name.1);
                let sidecars = sidecars.iter().filter(serves).cloned().collect();
                trends.insert(name, trend.clone());
                Row { severity: diagnosis.severity(), diagnosis, trend, sidecars, dead_letters: None, queued: None }
            };
            let rows = diagnoses.map(|all| all.into_iter().map(row).collect()).map_err(|error| format!("{error:#}"));
            self.overview.sample.send_replace(Some((Instant::now(), rows)));
            tokio::time::sleep_until((last + EVERY).into()).await;
        }
    }

    /// Counting reads the whole DLQ, so it is done only after a change, and for a fifth of the time at most.
    pub(super) async fn keep_counting(&self) {
        let mut counted = None;
        loop {
            self.overview.wanted().await;
            let start = Instant::now();
            let count = async {
                let (dlq, replays) =
                    tokio::try_join!(self.js.stream(&self.dlq.stream), self.js.stream(&self.replays.stream))?;
                let state = [dlq, replays].map(|info| info.map(|info| (info.state.messages, info.state.last_seq)));
                if counted == Some(state) {
                    return Ok(None);
                }
                let selection = Selection { scope: self.config.scope.clone(), ..Selection::default() };
                anyhow::Ok(Some((state, groups::count(&self.dlq, &self.replays, &selection, |_| {}).await?)))
            };
            let count = count.await;
            if count.is_err() {
                // The last counts would pass for current ones.
                counted = None;
                self.overview.counts.send_replace(None);
            }
            if let Ok(Some((state, groups))) = count {
                let mut counts = BTreeMap::<Name, (u64, u64)>::new();
                for group in groups {
                    let (dead, queued) = counts.entry((group.stream, group.consumer)).or_default();
                    (*dead, *queued) = (*dead + group.count, *queued + group.queued);
                }
                counted = Some(state);
                self.overview.counts.send_replace(Some(counts));
            }
            tokio::time::sleep((4 * start.elapsed()).clamp(EVERY / 2, FORGOTTEN_AFTER)).await;
        }
    }
}

fn name(diagnosis: &Diagnosis) -> Name {
    (diagnosis.stream.clone(), diagnosis.consumer.clone())
}
