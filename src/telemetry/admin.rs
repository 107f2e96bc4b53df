//! The admin port of `run` and `watch`. Everything on it is read-only.

use std::time::Duration;

use anyhow::Context;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Method, StatusCode};
use tokio::net::TcpListener;
use tracing::info;

use crate::telemetry::Telemetry;
use crate::util::http::{self, Request, Response};

const TEXT: &str = "text/plain; charset=utf-8";
/// A scrape must not wait for a server that is away.
const DLQ_PATIENCE: Duration = Duration::from_secs(1);

/// Listens at once, before NATS is reached, so that waiting for a server does not look like being dead.
pub async fn start(address: &str, telemetry: &Telemetry, dlq: String) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; check REDRIVE_ADMIN_ADDR"))?;
    info!(address = %listener.local_addr()?, "the admin port is open");
    let telemetry = telemetry.clone();
    tokio::spawn(http::serve(listener, move |request| answer(request, telemetry.clone(), dlq.clone())));
    Ok(())
}

async fn answer(request: Request, telemetry: Telemetry, dlq: String) -> Response {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut refusal = http::response(StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET is served\n");
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    match request.uri().path() {
        // The process has one thread, so answering at all shows that its work is not stuck.
        "/healthz" => http::response(StatusCode::OK, TEXT, "ok\n"),
        "/readyz" => match telemetry.status().unready {
            None => http::response(StatusCode::OK, TEXT, "ready\n"),
            Some(why) => http::response(StatusCode::SERVICE_UNAVAILABLE, TEXT, why + "\n"),
        },
        "/status" => http::response(
            StatusCode::OK,
            "application/json",
            serde_json::to_vec(&telemetry.status()).unwrap_or_default(),
        ),
        "/metrics" => {
            let js = telemetry.lock().js.clone();
            let info = match js {
                Some(js) => tokio::time::timeout(DLQ_PATIENCE, js.stream(&dlq)).await.ok().and_then(Result::ok),
                None => None,
            };
            let text = telemetry.metrics.render(&telemetry.status(), info.map(Option::unwrap_or_default).as_ref());
            http::response(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text.unwrap_or_default())
        }
        _ => http::response(StatusCode::NOT_FOUND, TEXT, "there are /healthz, /readyz, /metrics and /status\n"),
    }
}
