//! Connections to the app.
//!
//! A connection has no task of its own. The request that holds it drives it,
//! which saves two wake-ups a message, and closes it the moment it is dropped.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;

use super::early_answer::ReadsOn;
use super::request::Request;
use crate::app::descriptors::{Counted, Descriptors};
use crate::app::socket::{self, Socket};
use crate::config::AppAddress;

/// Bounds an answer's headers, and what a connection buffers.
const BUFFER: usize = 128 * 1024;

pub struct Pool {
    pub address: AppAddress,
    idle: Mutex<Vec<Connection>>,
    descriptors: Descriptors,
    counted: Counted,
}

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// `None` once the connection has closed.
    driver: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
    _counted: Counted,
}

pub enum NoConnection {
    /// Of file descriptors, here.
    Shortage,
    Failed(io::Error),
}

impl Pool {
    pub fn new(address: AppAddress, descriptors: &Descriptors) -> Self {
        Self { address, idle: Mutex::default(), descriptors: descriptors.clone(), counted: descriptors.add_pool() }
    }

    /// In a shortage of descriptors, closes idle connections, and tells how many there may be in all.
    pub fn trim(&self, now: Instant) -> Option<usize> {
        let (max, mut idle) = (self.descriptors.max_connections(now)?, self.idle.lock());
        // There may be more pools than descriptors, so one that has no work keeps none.
        let kept = if self.counted.connections() == idle.len() { 0 } else { max };
        let surplus = self.counted.connections().saturating_sub(kept).min(idle.len());
        idle.drain(..surplus);
        Some(max)
    }

    /// The connection used last, which is the least likely to have timed out.
    pub fn take(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.pop()).find_map(|mut connection| connection.is_open().then_some(connection))
    }

    pub fn idle_connections(&self) -> usize {
        self.idle.lock().len()
    }

    pub fn close_idle(&self) {
        self.idle.lock().clear();
    }

    pub fn put(&self, connection: Connection) {
        self.idle.lock().push(connection);
    }

    /// A failure closes the idle connections: the app is gone, or their descriptors are needed.
    pub async fn connect(&self) -> Result<Connection, NoConnection> {
        let counted = self.counted.clone();
        async { Connection::over(socket::connect(&self.address).await?, counted).await }.await.map_err(|error| {
            let why =
                if self.descriptors.explain(&error) { NoConnection::Shortage } else { NoConnection::Failed(error) };
            self.close_idle();
            why
        })
    }
}

impl Connection {
    async fn over(stream: Box<dyn Socket>, counted: Counted) -> io::Result<Self> {
        let mut builder = Builder::new();
        builder.title_case_headers(true).max_buf_size(BUFFER);
        let (sender, driver) = builder.handshake(TokioIo::new(ReadsOn(stream))).await.map_err(io::Error::other)?;
        Ok(Self { sender, driver: Some(Box::pin(driver)), _counted: counted })
    }

    pub fn send(&mut self, request: Request) -> impl Future<Output = hyper::Result<hyper::Response<Incoming>>> {
        let response = self.sender.send_request(request);
        self.drive(response)
    }

    /// Moves the connection's bytes until `work` is done.
    pub async fn drive<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        std::future::poll_fn(|context| {
            if let Poll::Ready(result) = work.as_mut().poll(context) {
                return Poll::Ready(result);
            }
            self.poll(context);
            work.as_mut().poll(context)
        })
        .await
    }

    fn is_open(&mut self) -> bool {
        self.poll(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }

    fn poll(&mut self, context: &mut Context<'_>) {
        if self.driver.as_mut().is_some_and(|driver| driver.as_mut().poll(context).is_ready()) {
            self.driver = None;
        }
    }
}
