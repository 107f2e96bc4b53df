//! A small HTTP server for the admin port and the console, and one GET.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, Full, Limited};
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const HEAD_TIME: Duration = Duration::from_secs(10);
const LARGEST_HEAD: usize = 64 * 1024;
/// One more, and the oldest is closed, so that idle clients cannot lock out a health check.
const MAX_CONNECTIONS: usize = 128;
const GET_TIME: Duration = Duration::from_secs(3);
const LARGEST_ANSWER: usize = 4 << 20;

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<UnsyncBoxBody<Bytes, anyhow::Error>>;

pub fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Answers requests until it is dropped.
pub async fn serve<F>(listener: TcpListener, answer: impl Fn(Request) -> F + Clone + Send + 'static)
where
    F: Future<Output = Response> + Send + 'static,
{
    let (mut tasks, mut open) = (JoinSet::new(), VecDeque::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let answer = answer.clone();
        let service = hyper::service::service_fn(move |request| {
            futures_util::FutureExt::map(answer(request), Ok::<_, Infallible>)
        });
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(LARGEST_HEAD);
        while tasks.try_join_next().is_some() {}
        open.retain(|task: &tokio::task::AbortHandle| !task.is_finished());
        open.push_back(tasks.spawn(builder.serve_connection(TokioIo::new(stream), service)));
        if open.len() > MAX_CONNECTIONS {
            open.pop_front().inspect(|oldest| oldest.abort());
        }
    }
}

pub async fn get(authority: &str, path: &str) -> anyhow::Result<(StatusCode, Bytes)> {
    let get = async {
        let stream = TokioIo::new(TcpStream::connect(authority).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = hyper::Request::get(path).header("host", authority).body(Empty::<Bytes>::new())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok((
            head.status,
            Limited::new(body, LARGEST_ANSWER).collect().await.map_err(|error| anyhow!(error))?.to_bytes(),
        ))
    };
    tokio::time::timeout(GET_TIME, get).await.unwrap_or_else(|_| Err(anyhow!("no answer in time")))
}
