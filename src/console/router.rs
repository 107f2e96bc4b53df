//! The routes, and the order of the checks: Host and Origin, token, read-only, query, connection to NATS.

use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRef, State};
use axum::handler::Handler;
use axum::http::{Method, Uri};
use axum::middleware::{map_request_with_state, map_response, map_response_with_state};
use axum::routing::{MethodRouter, any};

use super::backend::Backend;
use super::error::{ApiError, ApiResult};
use super::guard::Guard;
use super::jobs::{Jobs, handlers};
use super::overview::Overview;
use super::reads::{consumers, downloads, entries, stories};
use super::{actions, assets, hiding, info, middleware};

/// A handler takes only the parts that it needs.
#[derive(Clone)]
struct SharedState {
    guard: Arc<Guard>,
    backend: Arc<Backend>,
    overview: Arc<Overview>,
    jobs: Arc<Jobs>,
}

/// A layer covers the routes above it, and runs before the layers above it.
/// `{id}` does not match an empty last segment, so that has a route of its own.
pub fn new(guard: Guard, backend: Arc<Backend>, overview: Arc<Overview>) -> Router {
    let state = SharedState { guard: Arc::new(guard), backend, overview, jobs: Arc::default() };
    Router::new()
        .route("/api/consumers", get(consumers::all))
        .route("/api/consumer", get(consumers::one))
        .route("/api/doctor", get(consumers::doctor))
        .route("/api/keys", get(consumers::keys))
        .route("/api/stats", get(entries::stats))
        .route("/api/count", get(entries::count))
        .route("/api/entries", get(entries::page))
        .route("/api/entries/", get(entries::one))
        .route("/api/entries/{id}", get(entries::one))
        .route("/api/entries/{id}/body", get(downloads::body))
        .route("/api/export/plan", get(downloads::plan_export))
        .route("/api/export", get(downloads::export))
        .route("/api/inspect", get(stories::inspect))
        .route("/api/history", get(stories::history))
        .route("/api/replay", post(actions::plan_replay))
        .route("/api/delete", post(actions::plan_delete))
        .route("/api/cancel", post(actions::plan_cancel))
        .route("/api/retry-now", post(actions::plan_retry_now))
        .route("/api/give-up", post(actions::plan_give_up))
        .route("/api/restore", post(actions::plan_restore))
        .route("/api/jobs/{id}/start", post(handlers::start))
        .route("/api/jobs/{id}/export", get(downloads::planned_export))
        .route("/api/jobs/{id}/delete", post(actions::plan_delete_exported))
        .route_layer(map_request_with_state(state.clone(), middleware::check_connected))
        .route("/api/info", get(info::get))
        .route("/api/jobs", get(handlers::all))
        .route("/api/jobs/", get(handlers::one))
        .route("/api/jobs/{id}", get(handlers::one))
        .route("/api/jobs/{id}/stop", post(handlers::stop))
        .route("/api/", any(no_such_route))
        .route("/api/{*rest}", any(no_such_route))
        .route_layer(map_response_with_state(state.clone(), hiding::hide_texts))
        .route_layer(map_request_with_state(state.clone(), middleware::parse_query))
        .route_layer(map_request_with_state(state.clone(), middleware::authorize))
        .fallback(assets::serve)
        .layer(map_request_with_state(state.clone(), middleware::check_site))
        .layer(map_response(middleware::add_security_headers))
        .with_state(state)
}

/// Any other method gets a 404. With axum's own `get` it would be a 405, and a HEAD would run the handler.
fn get<T: 'static>(handler: impl Handler<T, SharedState>) -> MethodRouter<SharedState> {
    any(no_such_route).head(no_such_route).get(handler)
}

fn post<T: 'static>(handler: impl Handler<T, SharedState>) -> MethodRouter<SharedState> {
    any(no_such_route).post(handler)
}

async fn no_such_route(State(backend): State<Arc<Backend>>, method: Method, uri: Uri) -> ApiResult<()> {
    backend.check_connected()?;
    Err(ApiError::not_found(format!("there is no {method} {}", uri.path())))
}

impl FromRef<SharedState> for Arc<Guard> {
    fn from_ref(state: &SharedState) -> Self {
        state.guard.clone()
    }
}

impl FromRef<SharedState> for Arc<Backend> {
    fn from_ref(state: &SharedState) -> Self {
        state.backend.clone()
    }
}

impl FromRef<SharedState> for Arc<Overview> {
    fn from_ref(state: &SharedState) -> Self {
        state.overview.clone()
    }
}

impl FromRef<SharedState> for Arc<Jobs> {
    fn from_ref(state: &SharedState) -> Self {
        state.jobs.clone()
    }
}
