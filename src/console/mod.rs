//! `redrive console`: the doctor and the `dlq` commands, in a browser.
//!
//! The page is static, and everything in it comes from `/api/`, behind the [`Guard`].

mod actions;
mod guard;
mod overview;
mod query;
mod reads;

use std::sync::Arc;

use anyhow::Context;
use hyper::header::HeaderValue;
use hyper::{Method, StatusCode};
use serde::Serialize;
use serde_json::json;
use tokio::net::TcpListener;
use tracing::warn;

use crate::config::{Config, Invalid};
use crate::nats::{self, JetStream};
use crate::store::{Dlq, ReplayStream};
use crate::util::http::{self, Request, Response};
use actions::Jobs;
use guard::Guard;
use overview::Overview;
use query::Query;

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: &[(&str, &str, &str)] = &[
    ("/", HTML, include_str!("assets/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/actions.js", SCRIPT, include_str!("assets/actions.js")),
    ("/api.js", SCRIPT, include_str!("assets/api.js")),
    ("/consumer.js", SCRIPT, include_str!("assets/consumer.js")),
    ("/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/entries.js", SCRIPT, include_str!("assets/entries.js")),
    ("/entry.js", SCRIPT, include_str!("assets/entry.js")),
    ("/main.js", SCRIPT, include_str!("assets/main.js")),
    ("/overview.js", SCRIPT, include_str!("assets/overview.js")),
];
/// With trusted types required and none allowed, no script can turn a message's text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub struct Console {
    config: Config,
    js: JetStream,
    dlq: Dlq,
    replays: ReplayStream,
    read_only: bool,
    guard: Guard,
    overview: Overview,
    jobs: Jobs,
}

/// An error that has a status of its own.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Refusal(StatusCode, String);

impl Console {
    /// Returns the link to open, and the work of serving it.
    pub async fn open(
        js: &JetStream,
        config: &Config,
        listen: &str,
        read_only: bool,
    ) -> anyhow::Result<(String, impl Future<Output = ()> + use<>)> {
        let listener = TcpListener::bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen}; choose another with --listen"))?;
        let address = listener.local_addr()?;
        if !address.ip().is_loopback() {
            warn!(
                "the console listens on {address}, beyond loopback, and speaks plain HTTP: put it behind a proxy with TLS, or the token and the messages cross the network in the clear"
            );
        }
        let console = Arc::new(Self {
            guard: Guard::new(&config.console, listen),
            config: config.clone(),
            js: js.clone(),
            dlq: Dlq::new(js, &config.streams),
            replays: ReplayStream::new(js, &config.streams),
            read_only,
            overview: Overview::default(),
            jobs: Jobs::default(),
        });
        let link = console.guard.link(address);
        let serving = console.clone();
        Ok((link, async move {
            let serve = http::serve(listener, move |request| serving.clone().answer(request));
            tokio::join!(serve, console.keep_sampling(), console.keep_counting());
        }))
    }

    async fn answer(self: Arc<Self>, request: Request) -> Response {
        let mut response = self.route(request).await.unwrap_or_else(|error| {
            let status = match (error.downcast_ref::<Refusal>(), error.downcast_ref::<nats::Error>()) {
                (Some(Refusal(status, _)), _) => *status,
                (_, Some(error)) if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
                _ if error.is::<Invalid>() => StatusCode::BAD_REQUEST,
                _ => StatusCode::UNPROCESSABLE_ENTITY,
            };
            http::response(status, "application/json", json!({ "error": format!("{error:#}") }).to_string())
        });
        for (name, value) in HEADERS {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }

    async fn route(self: &Arc<Self>, request: Request) -> anyhow::Result<Response> {
        self.guard.check_site(request.headers())?;
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let Some(call) = path.strip_prefix("/api/") else {
            let asset = ASSETS.iter().find(|(name, ..)| *name == path && method == Method::GET);
            let (_, content_type, body) =
                asset.ok_or_else(|| Refusal(StatusCode::NOT_FOUND, "there is no such page".into()))?;
            return Ok(http::response(StatusCode::OK, content_type, *body));
        };
        self.guard.check_token(request.headers())?;
        if method != Method::GET && self.read_only {
            return Err(Refusal(StatusCode::FORBIDDEN, "this console is read-only".into()).into());
        }
        let query = Query::parse(request.uri().query().unwrap_or_default(), &self.config.scope)?;
        match (method.as_str(), &call.split('/').collect::<Vec<_>>()[..]) {
            ("GET", ["info"]) => ok(
                &json!({ "version": env!("CARGO_PKG_VERSION"), "read_only": self.read_only, "running": self.jobs.running() }),
            ),
            ("GET", ["jobs", id]) => ok(&self.jobs.report(id)?),
            ("POST", ["jobs", id, "stop"]) => ok(&self.jobs.stop(id)?),
            _ if !self.js.client.link().borrow().up => Err(nats::Error::Disconnected.into()),
            ("GET", ["consumers"]) => ok(&self.consumers().await?),
            ("GET", ["doctor"]) => self.doctor(&query).await,
            ("GET", ["stats"]) => self.stats(&query).await,
            ("GET", ["entries"]) => self.entries(query).await,
            ("GET", ["entries", number]) => self.entry(number, false).await,
            ("GET", ["entries", number, "body"]) => self.entry(number, true).await,
            ("GET", ["export", "plan"]) => self.plan_export(&query).await,
            ("GET", ["export"]) => self.export(&query).await,
            ("POST", ["replay"]) => self.plan_replay(&query, request.into_body()).await,
            ("POST", ["delete"]) => self.plan_delete(&query).await,
            ("POST", ["jobs", id, "start"]) => ok(&self.start(id)?),
            _ => Err(Refusal(StatusCode::NOT_FOUND, format!("there is no {method} {path}")).into()),
        }
    }
}

fn ok(value: &impl Serialize) -> anyhow::Result<Response> {
    Ok(http::response(StatusCode::OK, "application/json", serde_json::to_vec(value)?))
}
