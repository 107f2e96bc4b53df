//! The admin port of `run` and `watch`. Everything on it is read-only.

use std::io::ErrorKind;

use anyhow::anyhow;
use axum::extract::{Request, State};
use axum::http::header::{ALLOW, CONTENT_TYPE};
use axum::http::{Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;
use tracing::info;

use super::{ProcessTelemetry, Status};
use crate::config::{Setting, redacted};
use crate::util::http;

/// Listens at once, before NATS is reached, so that waiting for a server does not look like being dead.
pub async fn start(address: &str, telemetry: &ProcessTelemetry) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address).await.map_err(|error| {
        let remedy = match error.kind() {
            // The image sets the variable, so its user may never have seen it.
            ErrorKind::AddrInUse => {
                "another process has that port (in a pod, perhaps another container; OpenTelemetry's Prometheus \
                 exporter takes 9464 too). Set REDRIVE_ADMIN_ADDR to a free port, or to off"
            }
            _ => "set REDRIVE_ADMIN_ADDR to an address of this machine, or to off",
        };
        anyhow!("cannot listen on {}: {error}; {remedy}", redacted(Setting::AdminAddr, address))
    })?;
    info!(address = %listener.local_addr()?, "the admin port is open");
    let router = Router::new()
        // The process has one thread, so answering at all shows that its work is not stuck.
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .fallback((StatusCode::NOT_FOUND, "there are /healthz, /readyz, /metrics and /status\n"))
        .layer(middleware::from_fn(require_get))
        .with_state(telemetry.clone());
    tokio::spawn(http::serve(listener, router));
    Ok(())
}

/// Also for a path that has no route.
async fn require_get(request: Request, next: Next) -> Response {
    if [Method::GET, Method::HEAD].contains(request.method()) {
        return next.run(request).await;
    }
    (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET, HEAD")], "only GET is served\n").into_response()
}

async fn ready(State(telemetry): State<ProcessTelemetry>) -> (StatusCode, String) {
    let line = |status: Status| match (status.scope().names(), &status.unready) {
        ([stream, consumer], Some(why)) if telemetry.parts.len() > 1 => Some(format!("{stream}/{consumer}: {why}\n")),
        (_, why) => Some(format!("{}\n", why.as_ref()?)),
    };
    match telemetry.statuses().into_iter().filter_map(line).collect::<String>() {
        why if why.is_empty() => (StatusCode::OK, "ready\n".into()),
        why => (StatusCode::SERVICE_UNAVAILABLE, why),
    }
}

async fn status(State(telemetry): State<ProcessTelemetry>) -> Response {
    match &telemetry.statuses()[..] {
        [one] => Json(one).into_response(),
        several => Json(several).into_response(),
    }
}

async fn metrics(State(telemetry): State<ProcessTelemetry>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], telemetry.metrics().await.unwrap_or_default())
}
