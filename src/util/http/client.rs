//! One GET, with a timeout and a limit on the response.

use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::StatusCode;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BODY: usize = 4 << 20;

pub async fn get(authority: &str, path: &str) -> anyhow::Result<(StatusCode, Bytes)> {
    let get = async {
        let stream = TokioIo::new(TcpStream::connect(authority).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = hyper::Request::get(path).header("host", authority).body(Empty::<Bytes>::new())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok((head.status, Limited::new(body, MAX_BODY).collect().await.map_err(|error| anyhow!(error))?.to_bytes()))
    };
    tokio::time::timeout(TIMEOUT, get).await.unwrap_or_else(|_| Err(anyhow!("no answer in time")))
}
