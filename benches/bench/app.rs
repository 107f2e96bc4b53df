//! An app on a Unix socket that answers as it is told, and counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinHandle;

type Answer = dyn Fn(&HeaderMap) -> Option<StatusCode> + Send + Sync;

pub struct App {
    pub url: String,
    messages: Arc<AtomicU64>,
    accepting: JoinHandle<()>,
    _home: TempDir,
}

impl App {
    pub fn start(status: StatusCode) -> Result<Self> {
        Self::answering(move |_| Some(status))
    }

    /// A request that gets `None` hangs.
    pub fn answering(answer: impl Fn(&HeaderMap) -> Option<StatusCode> + Send + Sync + 'static) -> Result<Self> {
        let answer: Arc<Answer> = Arc::new(answer);
        let home = tempfile::tempdir()?;
        let path = home.path().join("app.sock");
        let listener = UnixListener::bind(&path)?;
        let messages = Arc::<AtomicU64>::default();
        let counter = messages.clone();
        let accepting = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, answer.clone(), counter.clone()));
            }
        });
        Ok(Self { url: format!("unix://{}", path.display()), messages, accepting, _home: home })
    }

    pub fn messages(&self) -> u64 {
        self.messages.load(Ordering::Relaxed)
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn serve(socket: UnixStream, answer: Arc<Answer>, messages: Arc<AtomicU64>) -> hyper::Result<()> {
    let (messages, answer) = (&*messages, &*answer);
    let answer = |request: Request<Incoming>| async move {
        let is_message = request.headers().contains_key("redrive-id");
        let Some(status) = answer(request.headers()) else { return std::future::pending().await };
        request.into_body().collect().await?;
        messages.fetch_add(is_message.into(), Ordering::Relaxed);
        let mut response = Response::new(Empty::<Bytes>::new());
        *response.status_mut() = status;
        hyper::Result::Ok(response)
    };
    http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(answer)).await
}
