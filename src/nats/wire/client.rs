//! The handle that callers share: publish, subscribe, request.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;

use super::connect::{Dialer, IfUnreachable};
use super::protocol::{self, Frame, ServerInfo};
use super::shared::{Link, Shared};
use crate::config;
use crate::message::{Headers, Message};
use crate::nats::Error;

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

impl Client {
    /// Connects, and from then on reconnects for ever.
    pub async fn connect(settings: &config::Nats, name: &str, if_unreachable: IfUnreachable) -> Result<Self, Error> {
        let mut dialer = Dialer::new(settings.clone(), name);
        let connection = dialer.first(if_unreachable).await?;
        let shared = Arc::new(Shared::new(settings));
        shared.connected(&connection.info);
        let task = tokio::spawn(super::link::maintain(shared.clone(), dialer, connection));
        Ok(Self { shared, _task: Arc::new(Task(task.abort_handle())) })
    }

    pub fn link(&self) -> watch::Receiver<Link> {
        self.shared.link.subscribe()
    }

    pub(in crate::nats) fn server(&self) -> ServerInfo {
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
            if let Some(error) = &routes.inbox_denied {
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
