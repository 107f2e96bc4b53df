//! What the callers and the socket's task share: bytes to send, and where each arriving message goes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tracing::warn;

use super::protocol::{self, Frame, ServerInfo};
use crate::config;
use crate::message::{Message, subject};
use crate::nats::Error;
use crate::util::unique_token;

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

type Sink = Box<dyn FnMut(Frame) + Send>;
type Waiter = (Bytes, oneshot::Sender<Result<Message, Error>>);

pub(super) struct Shared {
    pub inbox: String,
    pub timeout: Duration,
    next_id: AtomicU64,
    pub outbox: Mutex<Outbox>,
    pub routes: Mutex<Routes>,
    pub writable: Notify,
    pub link: watch::Sender<Link>,
}

#[derive(Default)]
pub(super) struct Outbox {
    pub bytes: BytesMut,
    /// `None` while the link is down.
    pub max_payload: Option<usize>,
}

#[derive(Default)]
pub(super) struct Routes {
    pub sinks: HashMap<u64, (String, Sink)>,
    pub waiters: HashMap<u64, Waiter>,
    /// What the server has refused on this connection.
    pub denied: HashMap<String, Error>,
    /// Set when no answer can reach this client at all.
    pub inbox_denied: Option<Error>,
}

impl Shared {
    pub fn new(settings: &config::Nats) -> Self {
        Self {
            inbox: format!("{}.{}", settings.inbox_prefix, unique_token()),
            timeout: settings.timeout,
            next_id: AtomicU64::new(REPLIES + 1),
            outbox: Mutex::default(),
            routes: Mutex::default(),
            writable: Notify::new(),
            link: watch::Sender::default(),
        }
    }

    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn send(&self, write: impl FnOnce(&mut BytesMut)) {
        let mut outbox = self.outbox.lock();
        if outbox.max_payload.is_some() {
            write(&mut outbox.bytes);
            self.writable.notify_one();
        }
    }

    pub fn send_raw(&self, bytes: &[u8]) {
        self.send(|out| out.put_slice(bytes));
    }

    /// Swaps everything queued for the writer's empty buffer.
    pub fn take_queued(&self, spare: &mut BytesMut) {
        std::mem::swap(&mut self.outbox.lock().bytes, spare);
    }

    pub fn connected(&self, server: &ServerInfo) {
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

    pub fn disconnected(&self) {
        *self.outbox.lock() = Outbox::default();
        let mut routes = self.routes.lock();
        routes.waiters.clear();
        routes.denied.clear();
        routes.inbox_denied = None;
        self.link.send_modify(|link| link.up = false);
    }

    pub fn deliver(&self, sid: u64, frame: Frame) {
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
    pub fn denied(&self, violation: &str) {
        const MAX_REPORTS: usize = 32;
        let name = violation.split('"').nth(1).unwrap_or_default();
        let subscribing = violation.contains("Subscription");
        let inbox_denied = subscribing && subject::covers(&format!("{}.r.*", self.inbox), name.as_bytes());
        let subject = match self.inbox.rsplit_once('.').filter(|_| inbox_denied) {
            Some((prefix, _)) => format!("{prefix}.> (where answers come, unless REDRIVE_INBOX_PREFIX is changed)"),
            None => name.into(),
        };
        let error = Error::Denied { action: if subscribing { "subscribe to" } else { "publish to" }, subject };
        let mut routes = self.routes.lock();
        let mut answered = inbox_denied;
        for (_, (_, waiter)) in routes.waiters.extract_if(|_, (subject, _)| inbox_denied || subject == name.as_bytes())
        {
            answered = true;
            let _ = waiter.send(Err(error.clone()));
        }
        if !answered
            && routes.denied.len() < MAX_REPORTS
            && routes.denied.insert(name.to_owned(), error.clone()).is_none()
        {
            warn!("{error}");
        }
        if inbox_denied {
            routes.inbox_denied = Some(error);
        }
    }
}
