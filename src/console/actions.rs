//! The POST handlers: they plan, start and stop jobs.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::{Extension, Json};
use bytes::Bytes;
use serde_json::Value;

use super::backend::Backend;
use super::error::ApiResult;
use super::jobs::{Job, Jobs};
use super::path_id::PathId;
use super::plan_summary::PlanSummary;
use super::query::Query;
use crate::config::Invalid;
use crate::dlq::{Plan, Removal, Selection};
use crate::replay::republish::Audience;
use crate::replay::{Correction, Destination, Options, Replay, Source};

const MAX_BODY: usize = 8 << 20;

pub async fn plan_replay(
    State(backend): State<Arc<Backend>>,
    State(jobs): State<Arc<Jobs>>,
    Extension(query): Extension<Query>,
    body: Body,
) -> ApiResult<Json<Job>> {
    let data = read_correction(body).await?;
    let (selection, republish) = (query.selection()?, query.republish()?);
    if data.is_some() && selection.entries.len() != 1 {
        Err(Invalid::one("a corrected body is for exactly one entry"))?;
    }
    let destination = if republish { Destination::OriginalSubject } else { Destination::ReplayQueue };
    let mut audience = Audience::of(&destination);
    let plan = Plan::make(backend.dlq(), &selection, |entry| {
        audience.iter_mut().for_each(|audience| audience.add(entry));
        true
    });
    let plan = plan.await?;
    let flags = [(republish, " --republish"), (data.is_some(), " --data FILE")]
        .map(|(given, flag)| if given { flag } else { "" });
    let summary = PlanSummary::new(&plan, command("replay", &query, &selection) + &flags.concat());
    let options = Options { destination, correction: data.map(Correction::Body), ..Options::default() };
    let replay = Replay::prepare(backend.dlq(), backend.replays(), (Source::Dlq, plan), options).await?;
    let audience = match audience {
        Some(audience) => Some(audience.reach(backend.js()).await?),
        None => None,
    };
    jobs.add(Job::replay(summary, replay, audience)).map(Json)
}

pub async fn plan_delete(
    State(backend): State<Arc<Backend>>,
    State(jobs): State<Arc<Jobs>>,
    Extension(query): Extension<Query>,
) -> ApiResult<Json<Job>> {
    let selection = query.selection()?;
    let plan = Plan::make(backend.dlq(), &selection, |_| true).await?;
    let summary = PlanSummary::new(&plan, command("rm", &query, &selection));
    jobs.add(Job::delete(summary, Removal::prepare(backend.dlq(), plan, false).await?)).map(Json)
}

pub async fn start(State(jobs): State<Arc<Jobs>>, PathId(id): PathId) -> ApiResult<Json<Job>> {
    jobs.start(id).map(Json)
}

pub async fn stop(State(jobs): State<Arc<Jobs>>, PathId(id): PathId) -> ApiResult<Json<Job>> {
    jobs.stop(&id).map(Json)
}

/// A body of `{"data": "…"}` corrects the one selected entry. Unlike `Json`, this takes any content type.
async fn read_correction(body: Body) -> Result<Option<Bytes>, Invalid> {
    let body = to_bytes(body, MAX_BODY)
        .await
        .map_err(|_| Invalid::one("the request was cut short or is over 8 MiB; use `dlq replay --data`"))?;
    match serde_json::from_slice::<Value>(&body).as_ref().map(|body| &body["data"]) {
        _ if body.is_empty() => Ok(None),
        Ok(Value::String(data)) => Ok(Some(data.clone().into())),
        _ => Err(Invalid::one(r#"the request's body must be empty, or {"data": "text"}"#)),
    }
}

fn command(verb: &str, query: &Query, selection: &Selection) -> String {
    format!("redrive dlq {verb}{}{}", query.arguments(), if selection.is_narrowed() { "" } else { " --all" })
}
