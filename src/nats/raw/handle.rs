//! The handle that callers share: publish, subscribe, request.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;

use super::open::Opened;
use super::protocol::{self, Frame};
use super::shared::Shared;
use super::subscriptions::Entry;
use crate::message::{Headers, Message};
use crate::nats::Error;
use crate::nats::connection::{Connection, Dialer, Expected, Task};

#[derive(Clone)]
pub struct RawLink {
    shared: Arc<Shared>,
    _task: Task,
}

impl RawLink {
    /// Connects, and from then on reconnects for ever.
    pub(in crate::nats) async fn connect(mut dialer: Dialer) -> Result<Self, Error> {
        let opened: Opened = dialer.first().await?;
        let shared = Arc::new(Shared::new(dialer.settings()));
        shared.connected(opened.info.max_payload);
        Ok(Self { _task: Task::spawn(super::socket::maintain(shared.clone(), dialer, opened)), shared })
    }

    pub(in crate::nats) fn connection(&self) -> &Connection {
        &self.shared.connection
    }

    /// Whether the link is up. It changes with each new socket.
    pub fn watch(&self) -> watch::Receiver<bool> {
        self.connection().up.subscribe()
    }

    pub fn max_payload(&self) -> usize {
        self.shared.max_payload.load(Relaxed)
    }

    /// Fails if the server has refused a subscription to this subject.
    pub fn check_subscription(&self, subject: &str) -> Result<(), Error> {
        self.connection()
            .check_subscription(self.shared.subscriptions.in_place_of(subject).as_deref().unwrap_or(subject))
    }

    /// Fails if the server has lately refused a message on this subject.
    pub fn check_publish(&self, subject: &str) -> Result<(), Error> {
        self.connection().refusals.check_publish(subject)
    }

    /// A number that it has not given before.
    pub(in crate::nats) fn next_id(&self) -> u64 {
        self.shared.next_id()
    }

    /// Queues a message. Only an answer proves that it arrived.
    pub fn publish(&self, subject: &[u8], reply: &[u8], headers: &Headers, body: &[u8]) -> Result<(), Error> {
        // One byte too many, and the server would close the connection.
        let (size, limit) = (headers.as_bytes().len() + body.len(), self.max_payload());
        if size > limit {
            return Err(Error::TooLarge { size, limit });
        }
        let sent = self.shared.send(|out| protocol::publish(out, subject, reply, headers.as_bytes(), body));
        sent.then_some(()).ok_or(Error::Disconnected)
    }

    pub async fn request(
        &self,
        subject: &[u8],
        headers: &Headers,
        body: &[u8],
        expected: Expected,
    ) -> Result<Message, Error> {
        let mut answers = self.connection().start_request(subject)?;
        let sent = self.publish(subject, answers.reply.as_bytes(), headers, body);
        answers.first(std::future::ready(sent), expected).await
    }

    /// Queues an empty request, whose answer nobody waits for.
    pub(in crate::nats) fn request_unheard(&self, subject: &[u8]) -> Result<(), Error> {
        self.publish(subject, self.connection().start_request(subject)?.reply.as_bytes(), &Headers::default(), b"")
    }

    /// Waits until the server has read all that was queued, or the link is lost. The client is another
    /// connection, so what it sends could otherwise overtake a subscription.
    pub async fn flush(&self) {
        let _ = self.shared.ping().await;
    }

    /// Calls `sink` with each message, across reconnects, until the result is dropped.
    /// It runs on the link's task, so it must not wait, subscribe or unsubscribe.
    pub fn subscribe(&self, subject: &str, sink: impl Fn(Frame) + Send + Sync + 'static) -> Subscription {
        self.add(Entry { subject: subject.to_owned(), is_of_consumer: false, sink: Box::new(sink) })
    }

    /// The same, for a subject that ends in `<stream>.<consumer>`, of which a process may have very many.
    pub fn subscribe_for_consumer(&self, subject: &str, sink: impl Fn(Frame) + Send + Sync + 'static) -> Subscription {
        self.add(Entry { subject: subject.to_owned(), is_of_consumer: true, sink: Box::new(sink) })
    }

    fn add(&self, entry: Entry) -> Subscription {
        let sid = self.shared.next_id();
        if let Some((sid, subject)) = self.shared.subscriptions.add(sid, entry) {
            self.shared.send(|out| protocol::subscribe(out, &subject, sid));
        }
        Subscription { shared: self.shared.clone(), sid }
    }
}

pub struct Subscription {
    shared: Arc<Shared>,
    sid: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.shared.subscriptions.remove(self.sid);
        self.shared.send(|out| protocol::unsubscribe(out, self.sid));
    }
}
