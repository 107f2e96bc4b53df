//! The GET handlers, which change nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tracing::info;

use super::backend::Backend;
use super::error::{ApiError, ApiResult};
use super::guard::Guard;
use super::jobs::{Job, Jobs};
use super::overview::{Overview, Row};
use super::path_id::PathId;
use super::plan_summary::PlanSummary;
use super::query::Query;
use crate::dlq::groups::{self, Group};
use crate::dlq::view::{EntrySummary, FullEntry};
use crate::dlq::{Entries, Export, Plan, Selection};
use crate::message::{Message, json};
use crate::store::Entry;
use crate::util::text;

const PAGE_SIZE: u64 = 50;
const MAX_GROUPS: usize = 200;
const MAX_BUCKETS: usize = 2000;
const MAX_WINDOW: Duration = Duration::from_secs(60);

#[derive(Serialize)]
pub struct Info {
    version: &'static str,
    read_only: bool,
    running: Vec<Job>,
}

#[derive(Serialize)]
pub struct Stats {
    groups: Vec<Group>,
    /// Those left out of `groups` included.
    group_count: usize,
    /// Dead letters by time: pairs of Unix seconds and a count.
    deaths: Vec<(i64, u64)>,
}

#[derive(Serialize)]
pub struct Page {
    /// Each is a [`PageEntry`], serialized as it is read so that the stored messages are not all held at once.
    entries: Vec<Box<RawValue>>,
    /// The `after` of the page that follows.
    next: Option<u64>,
}

#[derive(Serialize)]
struct PageEntry<'a> {
    #[serde(flatten)]
    listed: EntrySummary<'a>,
    label: String,
}

#[derive(Serialize)]
struct EntryDetail<'a> {
    #[serde(flatten)]
    whole: FullEntry<'a>,
    label: String,
    error_shown: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_error_shown: Option<String>,
    body_shown: String,
}

pub async fn info(State(guard): State<Arc<Guard>>, State(jobs): State<Arc<Jobs>>) -> Json<Info> {
    Json(Info { version: env!("CARGO_PKG_VERSION"), read_only: guard.is_read_only(), running: jobs.running() })
}

pub async fn job(State(jobs): State<Arc<Jobs>>, PathId(id): PathId) -> ApiResult<Json<Job>> {
    jobs.get(&id).map(Json)
}

pub async fn consumers(State(overview): State<Arc<Overview>>) -> ApiResult<Json<Vec<Row>>> {
    overview.rows().await.map(Json)
}

pub async fn doctor(State(backend): State<Arc<Backend>>, Extension(query): Extension<Query>) -> ApiResult<Response> {
    let window = query.window()?.unwrap_or(MAX_WINDOW).min(MAX_WINDOW);
    Ok(Json(backend.doctor(&query.selection()?.scope, window).run().await?).into_response())
}

pub async fn stats(State(backend): State<Arc<Backend>>, Extension(query): Extension<Query>) -> ApiResult<Json<Stats>> {
    let (mut deaths, mut step) = (BTreeMap::<i64, u64>::new(), 1);
    let mut groups = groups::count(backend.dlq(), backend.replays(), &query.selection()?, |entry| {
        *deaths.entry(entry.head.record.died.nanos() / 1_000_000_000 / step * step).or_default() += 1;
        while deaths.len() > MAX_BUCKETS {
            step *= 2;
            for (time, count) in std::mem::take(&mut deaths) {
                *deaths.entry(time / step * step).or_default() += count;
            }
        }
    })
    .await?;
    let group_count = groups.len();
    groups.truncate(MAX_GROUPS);
    Ok(Json(Stats { groups, group_count, deaths: Vec::from_iter(deaths) }))
}

pub async fn entries(
    State(backend): State<Arc<Backend>>,
    Extension(mut query): Extension<Query>,
) -> ApiResult<Json<Page>> {
    let after = query.take_after()?;
    let selection = query.selection()?;
    let limit = selection.limit.map_or(PAGE_SIZE + 1, |limit| limit.min(PAGE_SIZE + 1));
    let mut selected =
        Entries::open(backend.dlq(), &Selection { after, limit: Some(limit), ..selection }, false).await?;
    let (mut entries, mut last) = (Vec::new(), after);
    while let Some(entry) = selected.next().await? {
        if entries.len() as u64 == PAGE_SIZE {
            return Ok(Json(Page { entries, next: Some(last) }));
        }
        entries
            .push(to_raw_value(&PageEntry { listed: EntrySummary::from(&entry), label: entry.head.record.label() })?);
        last = entry.number;
    }
    Ok(Json(Page { entries, next: None }))
}

pub async fn entry(State(backend): State<Arc<Backend>>, PathId(number): PathId) -> ApiResult<Response> {
    let (entry, message) = load(&backend, &number).await?;
    let record = &entry.head.record;
    let shown = |error: &str| json::readable_lines(error.as_bytes()).join("\n");
    let detail = EntryDetail {
        whole: FullEntry::new(&entry, &message),
        label: record.label(),
        error_shown: shown(&record.error),
        first_error_shown: record.first_cause.as_ref().map(|first| shown(&first.error)),
        body_shown: json::readable_lines(&message.body).join("\n"),
    };
    Ok(Json(detail).into_response())
}

pub async fn entry_body(State(backend): State<Arc<Backend>>, PathId(number): PathId) -> ApiResult<Response> {
    let (entry, message) = load(&backend, &number).await?;
    if entry.head.record.missing.is_some() {
        Err(anyhow!("entry {number} has no body"))?;
    }
    info!(command = format!("redrive dlq show {} --raw", entry.number), "console: download");
    Ok(([(CONTENT_TYPE, "application/octet-stream")], message.body).into_response())
}

pub async fn plan_export(
    State(backend): State<Arc<Backend>>,
    Extension(query): Extension<Query>,
) -> ApiResult<Json<PlanSummary>> {
    let selection = query.selection()?;
    let plan = Plan::make(backend.dlq(), &selection, |_| true).await?;
    let command = format!("redrive dlq export{} > dead-letters.jsonl", query.arguments());
    Ok(Json(PlanSummary::new(&plan, command)))
}

pub async fn export(State(backend): State<Arc<Backend>>, Extension(query): Extension<Query>) -> ApiResult<Response> {
    let export = Export::open(backend.dlq(), &query.selection()?).await?;
    info!(command = text::harmless(&format!("redrive dlq export{}", query.arguments())), "console: export");
    let lines = futures_util::stream::try_unfold(export, |mut export| async {
        let Some((entry, message)) = export.next().await? else { return Ok(None) };
        let line = text::harmless_json(serde_json::to_string(&FullEntry::new(&entry, &message))?) + "\n";
        anyhow::Ok(Some((line, export)))
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

/// An entry outside the console's scope is not found.
async fn load(backend: &Backend, number: &str) -> ApiResult<(Entry, Message)> {
    let loaded = match number.parse::<std::num::NonZeroU64>() {
        Ok(number) => backend.dlq().load(number.get(), None).await?,
        Err(_) => None,
    };
    let in_scope = loaded.filter(|(entry, _)| {
        backend.scope().includes(&entry.head.record.origin.stream, &entry.head.record.origin.consumer)
    });
    in_scope
        .ok_or_else(|| ApiError::not_found(format!("there is no entry {number}; it may have been replayed or deleted")))
}
