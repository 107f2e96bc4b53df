//! The accept loop for a [`Router`].
//!
//! `axum::serve` has no settings: it would wait for a request's head for ever, and take any number of connections.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};

const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD: usize = 64 * 1024;
/// One more, and the oldest is closed, so that idle clients cannot lock out a health check.
const MAX_CONNECTIONS: usize = 128;

/// Answers requests until it is dropped.
pub async fn serve(listener: TcpListener, router: Router) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD);
    let (mut tasks, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        open.retain(|task| !task.is_finished());
        let service = TowerToHyperService::new(router.clone());
        open.push_back(tasks.spawn(builder.serve_connection(TokioIo::new(stream), service)));
        if open.len() > MAX_CONNECTIONS {
            open.pop_front().inspect(|oldest| oldest.abort());
        }
    }
}
