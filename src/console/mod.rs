//! `redrive console`: the doctor and the `dlq` commands, in a browser.
//!
//! The page is static, and everything in it comes from `/api/`, behind the [`Guard`].

mod actions;
mod assets;
mod backend;
mod error;
mod guard;
mod hiding;
mod info;
mod jobs;
mod middleware;
mod overview;
mod path_id;
mod plan_summary;
mod query;
mod reads;
mod router;

use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tracing::warn;

use crate::config::Config;
use crate::nats::JetStream;
use crate::util::http;
use backend::Backend;
use guard::Guard;
use overview::Overview;

#[derive(Clone, Copy, clap::Args)]
pub struct Limits {
    /// Refuse every change
    #[arg(long)]
    read_only: bool,
    /// Give out no body, header value, key or error text, and search in none
    #[arg(long)]
    hide_bodies: bool,
}

/// Returns the link to open, and the work of serving it.
pub async fn open(
    js: &JetStream,
    config: &Config,
    listen: &str,
    limits: Limits,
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
    let guard = Guard::new(&config.console, listen, limits.read_only);
    let link = guard.link(address);
    let (backend, overview) = (Arc::new(Backend::new(js, config, limits.hide_bodies)), Arc::new(Overview::default()));
    let router = router::new(guard, backend.clone(), overview.clone());
    Ok((link, async move {
        tokio::join!(http::serve(listener, router), overview.refresh(&backend));
    }))
}
