//! The handle that callers share: publish, subscribe, request.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::AbortHandle;
use tracing::warn;

use super::connect::{Dialer, Patience};
use super::protocol::{self, Frame, ServerInfo};
use crate::config;
use crate::jetstream::Error;
use crate::message::{Headers, Message, subject};

/// The subscription that takes the answers to all requests.
const REPLIES: u64 = 0;

/// The state of the connection.
#[derive(Clone, Debug, Default)]
pub struct Link {
    pub up: bool,
    /// How many times it has come up.
    pub epoch: u64,
    pub server: ServerInfo,
}

#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    _task: Arc<Task>,
}

/// Closes the connection when the last handle goes.
struct Task(AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

type Sink = Box<dyn FnMut(Frame) + Send>;
type Waiter = (Bytes, oneshot::Sender<Result<Message, Error>>);

pub(super) struct Shared {
    inbox: String,
    timeout: Duration,
    next_id: AtomicU64,
    outbox: Mutex<Outbox>,
    routes: Mutex<Routes>,
    pub(super) writable: Notify,
    link: watch::Sender<Link>,
}

#[derive(Default)]
struct Outbox {
    bytes: BytesMut,
    /// `None` while the link is down.
    max_payload: Option<usize>,
}

#[derive(Default)]
struct Routes {
    sinks: HashMap<u64, (String, Sink)>,
    waiters: HashMap<u64, Waiter>,
    /// What the server has refused on this connection.
    denied: HashMap<String, Error>,
    /// Set when no answer can reach this client at all.
    deaf: Option<Error>,
}

impl Client {
    /// Connects, and from then on reconnects for ever.
    pub async fn connect(settings: &config::Nats, name: &str, patience: Patience) -> Result<Self, Error> {
        let mut dialer = Dialer::new(settings.clone(), name);
        let connection = dialer.first(patience).await?;
        let shared = Arc::new(Shared {
            inbox: format!("{}.{}", settings.inbox_prefix, crate::unique_token()),
            timeout: settings.timeout,
            next_id: AtomicU64::new(REPLIES + 1),
            outbox: Mutex::default(),
            routes: Mutex::default(),
            writable: Notify::new(),
            link: watch::Sender::default(),
        });
        shared.connected(&connection.info);
        let task = tokio::spawn(super::link::maintain(shared.clone(), dialer, connection));
        Ok(Self { shared, _task: Arc::new(Task(task.abort_handle())) })
    }

    pub fn link(&self) -> watch::Receiver<Link> {
        self.shared.link.subscribe()
    }

    pub fn server(&self) -> ServerInfo {
        self.shared.link.borrow().server.clone()
    }

    pub fn max_payload(&self) -> usize {
        self.shared.link.borrow().server.max_payload
    }

    /// Fails if the server has refused a subscription, or a plain publish, on this subject.
    pub fn allowed(&self, subject: &str) -> Result<(), Error> {
        self.shared.routes.lock().denied.get(subject).cloned().map_or(Ok(()), Err)
    }

    /// A subject that only this client knows.
    pub fn new_inbox(&self) -> String {
        format!("{}.s{}", self.shared.inbox, self.shared.next_id())
    }

    /// Queues a message. Only an answer proves that it arrived.
    pub fn publish(&self, subject: &[u8], reply: &[u8], headers: &Headers, body: &[u8]) -> Result<(), Error> {
        let mut outbox = self.shared.outbox.lock();
        let limit = outbox.max_payload.ok_or(Error::Disconnected)?;
        // One byte too many, and the server would close the connection.
        let size = headers.as_bytes().len() + body.len();
        if size > limit {
            return Err(Error::TooLarge { size, limit });
        }
        if outbox.bytes.is_empty() {
            self.shared.writable.notify_one();
        }
        protocol::publish(&mut outbox.bytes, subject, reply, headers.as_bytes(), body);
        Ok(())
    }

    pub async fn request(&self, subject: &[u8], headers: &Headers, body: &[u8]) -> Result<Message, Error> {
        let id = self.shared.next_id();
        let (sender, answer) = oneshot::channel();
        {
            let mut routes = self.shared.routes.lock();
            if let Some(error) = &routes.deaf {
                return Err(error.clone());
            }
            routes.waiters.insert(id, (Bytes::copy_from_slice(subject), sender));
        }
        let _waiting = Waiting(&self.shared, id);
        self.publish(subject, format!("{}.r.{id}", self.shared.inbox).as_bytes(), headers, body)?;
        let name = || String::from_utf8_lossy(subject).into_owned();
        let answer = tokio::time::timeout(self.shared.timeout, answer).await.map_err(|_| Error::Timeout(name()))?;
        let answer = answer.map_err(|_| Error::Disconnected)??;
        match answer.headers.status() {
            Some((503, _)) if answer.body.is_empty() => Err(Error::NoResponders(name())),
            _ => Ok(answer),
        }
    }

    /// Calls `sink` with each message, across reconnects, until the result is dropped.
    /// It runs on the connection's task, so it must only hand the message on.
    pub fn subscribe(&self, subject: &str, sink: impl FnMut(Frame) + Send + 'static) -> Subscription {
        let sid = self.shared.next_id();
        self.shared.routes.lock().sinks.insert(sid, (subject.to_owned(), Box::new(sink)));
        self.shared.send(|out| protocol::subscribe(out, subject, sid));
        Subscription { shared: self.shared.clone(), sid }
    }
}

struct Waiting<'a>(&'a Shared, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.routes.lock().waiters.remove(&self.1);
    }
}

pub struct Subscription {
    shared: Arc<Shared>,
    sid: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.shared.routes.lock().sinks.remove(&self.sid);
        self.shared.send(|out| protocol::unsubscribe(out, self.sid));
    }
}

/// The connection task's side.
impl Shared {
    fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    fn send(&self, write: impl FnOnce(&mut BytesMut)) {
        let mut outbox = self.outbox.lock();
        if outbox.max_payload.is_some() {
            write(&mut outbox.bytes);
            self.writable.notify_one();
        }
    }

    pub(super) fn send_raw(&self, bytes: &[u8]) {
        self.send(|out| out.put_slice(bytes));
    }

    /// Swaps everything queued for the writer's empty buffer.
    pub(super) fn take_queued(&self, spare: &mut BytesMut) {
        std::mem::swap(&mut self.outbox.lock().bytes, spare);
    }

    pub(super) fn connected(&self, server: &ServerInfo) {
        *self.outbox.lock() = Outbox { bytes: BytesMut::new(), max_payload: Some(server.max_payload) };
        let routes = self.routes.lock();
        self.send(|out| {
            protocol::subscribe(out, &format!("{}.r.*", self.inbox), REPLIES);
            for (sid, (subject, _)) in &routes.sinks {
                protocol::subscribe(out, subject, *sid);
            }
        });
        self.link.send_modify(|link| *link = Link { up: true, epoch: link.epoch + 1, server: server.clone() });
    }

    pub(super) fn disconnected(&self) {
        *self.outbox.lock() = Outbox::default();
        let mut routes = self.routes.lock();
        routes.waiters.clear();
        routes.denied.clear();
        routes.deaf = None;
        self.link.send_modify(|link| link.up = false);
    }

    pub(super) fn deliver(&self, sid: u64, frame: Frame) {
        let mut routes = self.routes.lock();
        if sid == REPLIES {
            let id = frame.message.subject.rsplit(|byte| *byte == b'.').next().and_then(protocol::decimal);
            if let Some((_, waiter)) = id.and_then(|id| routes.waiters.remove(&id)) {
                let _ = waiter.send(Ok(frame.message));
            }
        } else if let Some((_, sink)) = routes.sinks.get_mut(&sid) {
            sink(frame);
        }
    }

    /// Turns a permissions violation into an error for the requests that would otherwise time out.
    pub(super) fn denied(&self, violation: &str) {
        const MOST_REPORTS: usize = 32;
        let name = violation.split('"').nth(1).unwrap_or_default();
        let subscribing = violation.contains("Subscription");
        let deaf = subscribing && subject::covers(&format!("{}.r.*", self.inbox), name.as_bytes());
        let subject = match self.inbox.rsplit_once('.').filter(|_| deaf) {
            Some((prefix, _)) => format!("{prefix}.> (where answers come, unless REDRIVE_INBOX_PREFIX is changed)"),
            None => name.into(),
        };
        let error = Error::Denied { action: if subscribing { "subscribe to" } else { "publish to" }, subject };
        let mut routes = self.routes.lock();
        let mut answered = deaf;
        for (_, (_, waiter)) in routes.waiters.extract_if(|_, (subject, _)| deaf || subject == name.as_bytes()) {
            answered = true;
            let _ = waiter.send(Err(error.clone()));
        }
        if !answered
            && routes.denied.len() < MOST_REPORTS
            && routes.denied.insert(name.to_owned(), error.clone()).is_none()
        {
            warn!("{error}");
        }
        if deaf {
            routes.deaf = Some(error);
        }
    }
}
