//! Whole messages, as files.

use std::sync::Arc;

use anyhow::anyhow;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::stream;
use tracing::info;

use super::entries::load;
use crate::console::backend::Backend;
use crate::console::error::ApiResult;
use crate::console::jobs::{Job, Jobs};
use crate::console::path_id::PathId;
use crate::console::plan_summary::PlanSummary;
use crate::console::query::Query;
use crate::dlq::view::FullEntry;
use crate::dlq::{Export, Plan};
use crate::util::text;

const JSON_LINES: &str = "application/x-ndjson";

pub async fn body(State(backend): State<Arc<Backend>>, PathId(number): PathId) -> ApiResult<Response> {
    backend.check_shows_bodies("a download")?;
    let (entry, message) = load(&backend, &number).await?;
    if entry.head.record.missing.is_some() {
        Err(anyhow!("entry {number} has no body"))?;
    }
    info!(command = format!("redrive dlq show {} --raw", entry.number), "console: download");
    Ok(([(CONTENT_TYPE, "application/octet-stream")], message.body).into_response())
}

pub async fn plan_export(
    State(backend): State<Arc<Backend>>,
    State(jobs): State<Arc<Jobs>>,
    Extension(query): Extension<Query>,
) -> ApiResult<Json<Job>> {
    backend.check_shows_bodies("an export")?;
    let plan = Plan::make(&backend.dlq, &query.selection()?, |_| true).await?;
    let summary = PlanSummary::new(&plan, format!("redrive dlq export{} > dead-letters.jsonl", query.arguments()));
    Ok(Json(jobs.add(Job::export(summary, &backend.dlq, plan))))
}

/// Starts a planned export, and gives its file.
pub async fn planned_export(State(jobs): State<Arc<Jobs>>, PathId(id): PathId) -> ApiResult<Response> {
    let mut lines = jobs.get(&id)?.exporting()?.take_file()?;
    jobs.start(id)?;
    let lines = stream::poll_fn(move |context| lines.poll_recv(context));
    Ok(([(CONTENT_TYPE, JSON_LINES)], Body::from_stream(lines)).into_response())
}

/// Whatever matches now.
pub async fn export(State(backend): State<Arc<Backend>>, Extension(query): Extension<Query>) -> ApiResult<Response> {
    backend.check_shows_bodies("an export")?;
    let export = Export::open(&backend.dlq, &query.selection()?).await?;
    info!(command = text::harmless(&format!("redrive dlq export{}", query.arguments())), "console: export");
    let lines = stream::try_unfold(export, |mut export| async {
        let Some((entry, message)) = export.next().await? else { return Ok(None) };
        anyhow::Ok(Some((FullEntry::new(&entry, &message).line()?, export)))
    });
    Ok(([(CONTENT_TYPE, JSON_LINES)], Body::from_stream(lines)).into_response())
}
