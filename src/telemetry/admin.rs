//! The admin port of `run` and `watch`. Everything on it is read-only.

use std::io::ErrorKind;
use std::time::Duration;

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

use super::{Status, Telemetry};
use crate::config::{Setting, redacted};
use crate::util::http;

/// A scrape must not wait for a server that is away.
const SERVER_TIMEOUT: Duration = Duration::from_secs(1);

/// Listens at once, before NATS is reached, so that waiting for a server does not look like being dead.
pub async fn start(address: &str, telemetry: &Telemetry, dlq: String) -> anyhow::Result<()> {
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
        .route("/metrics", get(|State(telemetry)| metrics(telemetry, dlq)))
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

async fn ready(State(telemetry): State<Telemetry>) -> (StatusCode, String) {
    match telemetry.status().unready {
        None => (StatusCode::OK, "ready\n".into()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

async fn status(State(telemetry): State<Telemetry>) -> Json<Status> {
    Json(telemetry.status())
}

async fn metrics(telemetry: Telemetry, dlq: String) -> impl IntoResponse {
    let js = telemetry.lock().js.clone();
    let info = async { tokio::time::timeout(SERVER_TIMEOUT, js?.stream(&dlq)).await.ok()?.ok() };
    let backlogs = async {
        match telemetry.status().unready {
            None => telemetry.backlogs.read(SERVER_TIMEOUT).await,
            Some(_) => Vec::new(),
        }
    };
    let (info, backlogs) = tokio::join!(info, backlogs);
    let text = telemetry.metrics.render(&telemetry.status(), info.map(Option::unwrap_or_default).as_ref(), &backlogs);
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.unwrap_or_default())
}
