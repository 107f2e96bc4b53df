//! Reads `/varz` on a server's monitoring port.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::net::TcpStream;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(3);
const LARGEST: usize = 4 << 20;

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
        kinds.into_iter().filter_map(|(name, used, most)| {
            Some((name, self.jetstream["stats"][used].as_u64()?, self.jetstream["config"][most].as_u64()?))
        })
    }
}

pub async fn read(url: &Url) -> anyhow::Result<Varz> {
    let authority = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
    let path = format!("{}/varz", url.path().trim_end_matches('/').trim_end_matches("/varz"));
    let get = async {
        let stream = TokioIo::new(TcpStream::connect(&authority).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = hyper::Request::get(&path).header("host", &authority).body(Empty::<Bytes>::new())?;
        let response = sender.send_request(request).await?;
        ensure!(response.status().is_success(), "status {}", response.status());
        let body = Limited::new(response.into_body(), LARGEST).collect().await.map_err(|error| anyhow!(error))?;
        serde_json::from_slice(&body.to_bytes()).context("the answer is not a NATS server's")
    };
    let varz = tokio::time::timeout(TIMEOUT, get).await.unwrap_or_else(|_| Err(anyhow!("no answer in time")));
    varz.with_context(|| {
        format!("cannot read http://{authority}{path} (check --monitor-url, and http_port on the server)")
    })
}
