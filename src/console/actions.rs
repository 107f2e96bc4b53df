//! The POST handlers, which plan a job.

use std::sync::Arc;

use anyhow::anyhow;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::{Extension, Json};
use serde_json::Value;

use super::backend::Backend;
use super::error::ApiResult;
use super::jobs::{Job, Jobs};
use super::path_id::PathId;
use super::plan_summary::PlanSummary;
use super::query::Query;
use crate::config::Invalid;
use crate::dlq::retries::{Action, Mover};
use crate::dlq::{Plan, Removal, Restore, Selection};
use crate::replay::republish::Audience;
use crate::replay::{self, Correction, Destination, Options, Replay, Source};
use crate::util::text::shell_word;

const MAX_BODY: usize = 8 << 20;

pub async fn plan_replay(
    State(backend): State<Arc<Backend>>,
    State(jobs): State<Arc<Jobs>>,
    Extension(query): Extension<Query>,
    body: Body,
) -> ApiResult<Json<Job>> {
    let correction = read_correction(&backend, body).await?;
    let (selection, republish) = (query.selection()?, query.republish()?);
    let flag = match &correction {
        Some(Correction::Body(_)) if selection.entries.len() != 1 => {
            Err(Invalid::one("a corrected body is for exactly one entry"))?
        }
        Some(Correction::Body(_)) => " --data FILE".into(),
        Some(Correction::Transform(transform)) => format!(" --transform={}", shell_word(&transform.expression)),
        None => String::new(),
    };
    let destination = if republish { Destination::OriginalSubject } else { Destination::ReplayQueue };
    let mut audience = Audience::of(&destination);
    let plan = Plan::make(&backend.dlq, &selection, |entry| {
        audience.iter_mut().for_each(|audience| audience.add(entry));
        true
    });
    let plan = plan.await?;
    let command = command("dlq replay", &query, &selection) + if republish { " --republish" } else { "" } + &flag;
    let summary = PlanSummary::new(&plan, command);
    let preview = match &correction {
        Some(transform @ Correction::Transform(_)) => transform.preview(&backend.dlq, &plan).await?,
        _ => Vec::new(),
    };
    let options = Options { destination, correction, ..Options::default() };
    let replay = Replay::prepare(&backend.dlq, &backend.replays, (Source::Dlq, plan), options).await?;
    let audience = match audience {
        Some(audience) => Some(audience.reach(&backend.js).await?),
        None => None,
    };
    Ok(Json(jobs.add(Job::replay(summary, replay, audience, preview))))
}

pub async fn plan_delete(
    State(backend): State<Arc<Backend>>,
    State(jobs): State<Arc<Jobs>>,
    Extension(query): Extension<Query>,
) -> ApiResult<Json<Job>> {
    let selection = query.selection()?;
    let plan = Plan::make(&backend.dlq, &selection, |_| true).await?;
    delete(&backend, &jobs, plan, command("dlq rm", &query, &selection)).await
}

pub async fn plan_delete_exported(
    State(backend): State<Arc<Backend>>,
    State(jobs): State<Arc<Jobs>>,
    PathId(id): PathId,
) -> ApiResult<Json<Job>> {
    let plan = jobs.get(&id)?.exporting()?.written()?;
    delete(&backend, &jobs, plan, "redrive dlq rm $(jq .entry dead-letters.jsonl)".into()).await
}

async fn delete(backend: &Backend, jobs: &Jobs, plan: Plan, command: String) -> ApiResult<Json<Job>> {
    let summary = PlanSummary::new(&plan, command);
    Ok(Json(jobs.add(Job::delete(summary, Removal::prepare(&backend.dlq, plan, false).await?))))
}

pub async fn plan_cancel(
    State(backend): State<Arc<Backend>>,
    State(jobs): State<Arc<Jobs>>,
    Extension(query): Extension<Query>,
) -> ApiResult<Json<Job>> {
    let selection = query.selection()?;
    let plan = Plan::make(&backend.replays, &selection, replay::is_cancellable).await?;
    // The command takes no numbers, so there is none for ticked entries.
    let command = selection.entries.is_empty().then(|| format!("redrive dlq replay --cancel{}", query.arguments()));
    let summary = PlanSummary::new(&plan, command.unwrap_or_default());
    Ok(Json(jobs.add(Job::cancel(summary, (backend.dlq.clone(), backend.replays.clone(), plan)))))
}

pub async fn plan_retry_now(
    backend: State<Arc<Backend>>,
    jobs: State<Arc<Jobs>>,
    query: Extension<Query>,
) -> ApiResult<Json<Job>> {
    plan_retry(&backend, &jobs, &query, Action::Now).await
}

pub async fn plan_give_up(
    backend: State<Arc<Backend>>,
    jobs: State<Arc<Jobs>>,
    query: Extension<Query>,
) -> ApiResult<Json<Job>> {
    plan_retry(&backend, &jobs, &query, Action::GiveUp).await
}

async fn plan_retry(backend: &Backend, jobs: &Jobs, query: &Query, action: Action) -> ApiResult<Json<Job>> {
    let (selection, mut parked) = (query.selection()?, 0);
    let plan = Plan::make(&backend.retries, &selection, |entry| {
        parked += u64::from(entry.head.record.parked.is_some());
        true
    });
    let plan = plan.await?;
    let summary = PlanSummary::new(&plan, command(action.command(), query, &selection));
    let mover = Mover { retries: backend.retries.clone(), replays: backend.replays.clone(), dlq: backend.dlq.clone() };
    Ok(Json(jobs.add(Job::retry(summary, (mover, action, plan), parked))))
}

pub async fn plan_restore(
    State(backend): State<Arc<Backend>>,
    State(jobs): State<Arc<Jobs>>,
    Extension(query): Extension<Query>,
) -> ApiResult<Json<Job>> {
    let number = query.action()?;
    let restore = Restore::prepare(&backend.dlq, number).await?;
    if !backend.scope.covers(&restore.action.started.scope()) {
        Err(anyhow!("action {number} reached beyond {}, which is all that this console may change", backend.scope))?;
    }
    let summary = PlanSummary::new(&restore.plan, format!("redrive dlq restore {number}"));
    Ok(Json(jobs.add(Job::restore(summary, restore))))
}

/// `{"data": "…"}` corrects the one selected entry, and `{"transform": "…"}` each. Unlike `Json`, this takes any
/// content type.
async fn read_correction(backend: &Backend, body: Body) -> ApiResult<Option<Correction>> {
    let body = to_bytes(body, MAX_BODY)
        .await
        .map_err(|_| Invalid::one("the request was cut short or is over 8 MiB; use `dlq replay --data`"))?;
    if body.is_empty() {
        return Ok(None);
    }
    backend.check_shows_bodies("a correction")?;
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    Ok(Some(match (&body["data"], &body["transform"]) {
        (Value::String(data), Value::Null) => Correction::Body(data.clone().into()),
        (Value::Null, Value::String(expression)) => Correction::transform(expression).await?,
        _ => Err(Invalid::one(r#"the request's body must be empty, {"data": "text"} or {"transform": "jq"}"#))?,
    }))
}

fn command(verb: &str, query: &Query, selection: &Selection) -> String {
    format!("redrive {verb}{}{}", query.arguments(), if selection.is_narrowed() { "" } else { " --all" })
}
