//! The calls that show, start and stop jobs.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;

use super::{Job, Jobs};
use crate::console::error::ApiResult;
use crate::console::path_id::PathId;

pub async fn all(State(jobs): State<Arc<Jobs>>) -> Json<Vec<Job>> {
    Json(jobs.started())
}

pub async fn one(State(jobs): State<Arc<Jobs>>, PathId(id): PathId) -> ApiResult<Json<Job>> {
    jobs.get(&id).map(Json)
}

pub async fn start(State(jobs): State<Arc<Jobs>>, PathId(id): PathId) -> ApiResult<Json<Job>> {
    jobs.start(id).map(Json)
}

pub async fn stop(State(jobs): State<Arc<Jobs>>, PathId(id): PathId) -> ApiResult<Json<Job>> {
    jobs.stop(&id).map(Json)
}
