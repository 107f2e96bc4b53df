//! The application behind the sidecar: it records requests and answers as told.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Method};
use hyper_util::rt::TokioIo;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::port::Port;
use super::reply::{Kind, Raw, Reply};
use super::wait::eventually;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub at: Instant,
    /// How many requests have had this body, this one included.
    pub nth: usize,
}

impl Request {
    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        match self.headers.get(name) {
            Some(value) => value.to_str().unwrap(),
            None => panic!("no {name} in {:?}", self.headers),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub connections: usize,
    pub in_flight: usize,
    pub max_in_flight: usize,
    /// How much of the endless replies the peer let through.
    pub endless_bytes: usize,
}

type Script = Box<dyn FnMut(&Request) -> Reply + Send>;
type Shared = Arc<Mutex<State>>;

struct State {
    script: Script,
    requests: Vec<Request>,
    counts: Counts,
}

enum Address {
    Unix(TempDir),
    Tcp(Port),
}

/// Answers 200 to everything until [`App::answer`] says otherwise.
pub struct App {
    address: Address,
    state: Shared,
    listener: JoinSet<()>,
}

impl App {
    pub async fn unix() -> Self {
        Self::new(Address::Unix(tempfile::tempdir().unwrap())).await
    }

    pub async fn tcp() -> Self {
        Self::new(Address::Tcp(Port::reserve())).await
    }

    async fn new(address: Address) -> Self {
        let state = Arc::new(Mutex::new(State {
            script: Box::new(|_| Reply::ok()),
            requests: Vec::new(),
            counts: Counts::default(),
        }));
        let mut app = Self { address, state, listener: JoinSet::new() };
        app.start().await;
        app
    }

    /// The value for `REDRIVE_APP`.
    pub fn url(&self) -> String {
        match &self.address {
            Address::Unix(dir) => format!("unix://{}/app.sock", dir.path().display()),
            Address::Tcp(port) => format!("http://{}", port.address),
        }
    }

    /// Replaces the script, for requests from now on.
    pub fn answer(&self, script: impl FnMut(&Request) -> Reply + Send + 'static) {
        self.state.lock().unwrap().script = Box::new(script);
    }

    /// Listens again after [`App::stop`], at the same address.
    pub async fn start(&mut self) {
        let state = self.state.clone();
        let mut connections = JoinSet::new();
        match &self.address {
            Address::Unix(dir) => {
                let path = dir.path().join("app.sock");
                let _ = std::fs::remove_file(&path);
                let listener = UnixListener::bind(path).unwrap();
                self.listener.spawn(async move {
                    while let Ok((socket, _)) = listener.accept().await {
                        connections.spawn(serve(socket, state.clone()));
                    }
                });
            }
            Address::Tcp(port) => {
                let listener = TcpListener::bind(port.address).await.unwrap();
                self.listener.spawn(async move {
                    while let Ok((socket, _)) = listener.accept().await {
                        connections.spawn(serve(socket, state.clone()));
                    }
                });
            }
        }
    }

    /// Stops listening and drops every connection, as a crash would.
    pub async fn stop(&mut self) {
        self.listener.shutdown().await;
    }

    pub fn counts(&self) -> Counts {
        self.state.lock().unwrap().counts
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// The `Redrive-Attempt` of each request that had this body.
    pub fn attempts(&self, body: &str) -> Vec<u64> {
        let requests = self.requests();
        let same = requests.iter().filter(|request| request.body == body);
        same.map(|request| request.header("redrive-attempt").parse().unwrap()).collect()
    }

    /// Waits until at least `count` requests have arrived, and returns them all.
    pub async fn wait_for_requests(&self, count: usize) -> Vec<Request> {
        let what = format!("the app to get {count} requests");
        eventually(&what, async || self.requests().len() >= count).await;
        self.requests()
    }
}

async fn serve(mut socket: impl AsyncRead + AsyncWrite + Unpin, state: Shared) {
    state.lock().unwrap().counts.connections += 1;
    let (take_over, mut raw) = mpsc::unbounded_channel();
    let service = service_fn(|request| {
        let (state, take_over) = (state.clone(), take_over.clone());
        async move {
            let (reply, _in_flight) = record(request, state).await?;
            match reply.due().await {
                Kind::Http(response) => Ok::<_, hyper::Error>(response),
                Kind::Raw(raw) => {
                    let _ = take_over.send(raw);
                    std::future::pending().await
                }
            }
        }
    });
    let raw = tokio::select! {
        _ = http1::Builder::new().serve_connection(TokioIo::new(&mut socket), service) => return,
        Some(raw) = raw.recv() => raw,
    };
    let _ = write_raw(socket, raw, state).await;
}

async fn record(request: hyper::Request<Incoming>, shared: Shared) -> hyper::Result<(Reply, InFlight)> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let mut state = shared.lock().unwrap();
    let request = Request {
        method: head.method,
        path: head.uri.to_string(),
        headers: head.headers,
        at: Instant::now(),
        nth: 1 + state.requests.iter().filter(|old| old.body == body).count(),
        body,
    };
    let reply = (state.script)(&request);
    state.requests.push(request);
    let counts = &mut state.counts;
    counts.in_flight += 1;
    counts.max_in_flight = counts.max_in_flight.max(counts.in_flight);
    Ok((reply, InFlight(shared.clone())))
}

async fn write_raw(mut socket: impl AsyncWrite + Unpin, raw: Raw, state: Shared) -> std::io::Result<()> {
    socket.write_all(&raw.start).await?;
    let Some((chunk, pause)) = raw.repeat else {
        return Ok(());
    };
    loop {
        socket.write_all(&chunk).await?;
        state.lock().unwrap().counts.endless_bytes += chunk.len();
        tokio::time::sleep(pause).await;
    }
}

/// Counts a request until it is answered or abandoned.
struct InFlight(Shared);

impl Drop for InFlight {
    fn drop(&mut self) {
        if let Ok(mut state) = self.0.lock() {
            state.counts.in_flight -= 1;
        }
    }
}
