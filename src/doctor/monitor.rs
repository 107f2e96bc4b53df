//! Reads `/varz` on a server's monitoring port.

use anyhow::{Context, ensure};
use serde::Deserialize;
use url::Url;

#[derive(Deserialize)]
pub struct Varz {
    /// In per cent of one core.
    pub cpu: f64,
    pub cores: f64,
    pub mem: u64,
    pub slow_consumers: u64,
    #[serde(default)]
    jetstream: serde_json::Value,
}

impl Varz {
    pub fn storage(&self) -> impl Iterator<Item = (&'static str, u64, u64)> {
        let kinds = [
            ("the server's file store", "storage", "max_storage"),
            ("the server's memory store", "memory", "max_memory"),
        ];
        kinds.into_iter().filter_map(|(name, used, max)| {
            Some((name, self.jetstream["stats"][used].as_u64()?, self.jetstream["config"][max].as_u64()?))
        })
    }
}

pub async fn read(url: &Url) -> anyhow::Result<Varz> {
    let authority = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
    let path = format!("{}/varz", url.path().trim_end_matches('/').trim_end_matches("/varz"));
    let varz = crate::util::http::get(&authority, &path).await.and_then(|(status, body)| {
        ensure!(status.is_success(), "status {status}");
        serde_json::from_slice(&body).context("the answer is not a NATS server's")
    });
    varz.with_context(|| {
        format!("cannot read http://{authority}{path} (check --monitor-url, and http_port on the server)")
    })
}
