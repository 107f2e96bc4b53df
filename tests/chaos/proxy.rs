//! One client's way to the three nodes, which can be cut, delayed or made silent, or can lose the retry stream.

use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::deliveries::Interruption;
use crate::process::lock;
use crate::tap::Tap;
use crate::wire::{self, Frame};

/// How long a server goes on sending into a silent link whose client has left.
const HALF_OPEN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Open,
    Delayed(Duration),
    Cut,
    /// A connection that meets this stays silent for good, as after a firewall forgot it.
    Silent,
}

pub struct Link {
    pub name: String,
    pub urls: String,
    pub state: watch::Sender<State>,
    pub turn: tokio::sync::Mutex<()>,
    /// While set, no stream takes a write that is meant for the retry stream.
    pub diverts_retries: AtomicBool,
    tap: Arc<Mutex<Tap>>,
}

impl Link {
    pub async fn open(name: String, nodes: &[SocketAddr], tap: Arc<Mutex<Tap>>) -> Arc<Self> {
        let mut listeners = Vec::new();
        for _ in nodes {
            listeners.push(TcpListener::bind("127.0.0.1:0").await.unwrap());
        }
        let urls: Vec<_> = listeners.iter().map(|port| format!("nats://{}", port.local_addr().unwrap())).collect();
        let state = watch::Sender::new(State::Open);
        let link = Arc::new(Self {
            name,
            urls: urls.join(","),
            state,
            turn: Default::default(),
            diverts_retries: false.into(),
            tap,
        });
        for (listener, node) in listeners.into_iter().zip(nodes.to_vec()) {
            let link = link.clone();
            tokio::spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(link.clone().carry(client, node));
                }
            });
        }
        link
    }

    pub fn is_passable(&self) -> bool {
        matches!(*self.state.borrow(), State::Open | State::Delayed(_))
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream, node: SocketAddr) {
        let Ok(mut server) = TcpStream::connect(node).await else { return };
        let _ = (client.set_nodelay(true), server.set_nodelay(true));
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let mut states = self.state.subscribe();
        let broken =
            async { states.wait_for(|state| matches!(state, State::Cut | State::Silent)).await.map(|s| *s).ok() };
        let state = tokio::select! {
            biased;
            state = broken => state,
            () = self.pump(from_client, to_server, Tap::sent) => None,
            () = self.pump(from_server, to_client, Tap::received) => None,
        };
        lock(&self.tap).deliveries.interrupted(&self.name, Interruption::Disconnected);
        if state == Some(State::Silent) {
            let _ = tokio::io::copy(&mut client, &mut tokio::io::sink()).await;
            sleep(HALF_OPEN).await;
        }
    }

    async fn pump(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, note: fn(&mut Tap, &str, Frame)) {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let read = async move {
            let (mut chunk, mut unparsed) = (vec![0; 64 * 1024], BytesMut::new());
            while let Ok(size @ 1..) = from.read(&mut chunk).await {
                unparsed.extend_from_slice(&chunk[..size]);
                while let Some(frame) = wire::take(&mut unparsed) {
                    if !frame.subject.is_empty() {
                        note(&mut lock(&self.tap), &self.name, frame);
                    }
                }
                if self.diverts_retries.load(Relaxed) {
                    divert_retries(&mut chunk[..size]);
                }
                let due =
                    if let State::Delayed(delay) = *self.state.borrow() { Some(Instant::now() + delay) } else { None };
                if queue.send((due, chunk[..size].to_vec())).is_err() {
                    return;
                }
            }
        };
        let write = async move {
            while let Some((due, chunk)) = queued.recv().await {
                if let Some(due) = due {
                    sleep_until(due).await;
                }
                if to.write_all(&chunk).await.is_err() {
                    return;
                }
            }
        };
        tokio::join!(read, write);
    }
}

/// A write that straddles two reads gets through, as one might in any outage.
fn divert_retries(chunk: &mut [u8]) {
    const WRITE: &[u8] = b"PUB redrive.retry.";
    while let Some(at) = memchr::memmem::find(chunk, WRITE) {
        chunk[at..][..WRITE.len()].copy_from_slice(b"PUB nowhere.retry.");
    }
}
