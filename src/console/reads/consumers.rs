//! How consumers are doing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::{Extension, Json};
use serde::Serialize;

use crate::console::backend::Backend;
use crate::console::error::ApiResult;
use crate::console::overview::{Detail, Overview, Row};
use crate::console::query::Query;
use crate::dlq::{Entries, Selection};
use crate::doctor::{Diagnosis, Doctor};
use crate::telemetry::{Role, StuckKey, service};

const MAX_WINDOW: Duration = Duration::from_secs(60);
/// So many of a consumer's retries are read, to count those of its stuck keys.
const MAX_COUNTED: u64 = 20_000;

#[derive(Serialize)]
pub struct StuckKeys {
    /// The oldest first. A sidecar names only its oldest.
    keys: Vec<KeyRow>,
    /// The most that one sidecar has.
    count: u64,
    /// More may wait than is told.
    partly_counted: bool,
}

#[derive(Serialize)]
struct KeyRow {
    #[serde(flatten)]
    stuck: StuckKey,
    explanation: &'static str,
    /// In the retry queue.
    waiting: u64,
}

pub async fn all(State(overview): State<Arc<Overview>>) -> ApiResult<Json<Vec<Row>>> {
    overview.rows().await.map(Json)
}

pub async fn one(State(overview): State<Arc<Overview>>, Extension(query): Extension<Query>) -> ApiResult<Json<Detail>> {
    overview.detail(&query.consumer()?).await.map(Json)
}

pub async fn doctor(
    State(backend): State<Arc<Backend>>,
    Extension(query): Extension<Query>,
) -> ApiResult<Json<Vec<Diagnosis>>> {
    let (scope, window) = (&query.selection()?.scope, query.window()?.unwrap_or(MAX_WINDOW).min(MAX_WINDOW));
    let doctor = Doctor { retries: &backend.retries, scope, window, monitor: None, hides_texts: backend.hides_bodies };
    Ok(Json(doctor.run().await?))
}

pub async fn keys(
    State(backend): State<Arc<Backend>>,
    Extension(query): Extension<Query>,
) -> ApiResult<Json<StuckKeys>> {
    let scope = query.consumer()?;
    let mut sidecars = service::gather(&backend.js.client, Role::Run).await?;
    sidecars.retain(|sidecar| sidecar.scope() == scope);
    let count = sidecars.iter().map(|sidecar| sidecar.stuck_key_count).max().unwrap_or(0);
    let mut rows = HashMap::new();
    for stuck in sidecars.into_iter().flat_map(|sidecar| sidecar.stuck_keys) {
        rows.entry(stuck.key.clone()).or_insert(KeyRow { explanation: stuck.reason.explanation(), stuck, waiting: 0 });
    }
    let mut read = 0;
    if !rows.is_empty() {
        let selection = Selection { scope, limit: Some(MAX_COUNTED), ..Selection::default() };
        let mut waiting = Entries::open(&backend.retries, &selection, false).await?;
        while let Some(entry) = waiting.next().await? {
            read += 1;
            if let Some(row) = entry.head.record.key.and_then(|key| rows.get_mut(&key.to_string())) {
                row.waiting += 1;
            }
        }
    }
    let mut keys = Vec::from_iter(rows.into_values());
    keys.sort_by_key(|row| row.stuck.since);
    Ok(Json(StuckKeys { keys, count, partly_counted: read == MAX_COUNTED }))
}
