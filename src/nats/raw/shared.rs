//! What the callers and the socket's task share: bytes to send, and where each arriving message goes.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use bytes::{BufMut, BytesMut};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::protocol::{self, Frame};
use super::subscriptions::Subscriptions;
use crate::config;
use crate::nats::connection::Connection;

/// The subscription that takes the answers to all requests.
const ANSWERS: u64 = 0;

pub(super) struct Shared {
    pub connection: Connection,
    pub max_payload: AtomicUsize,
    next_id: AtomicU64,
    /// `None` while the link is down.
    outbox: Mutex<Option<Outbox>>,
    pub writable: Notify,
    pub subscriptions: Subscriptions,
}

#[derive(Default)]
struct Outbox {
    bytes: BytesMut,
    /// One for each `PING` that has no `PONG` yet.
    pings: VecDeque<oneshot::Sender<()>>,
}

impl Shared {
    pub fn new(settings: &config::Nats) -> Self {
        Self {
            connection: Connection::new(settings, "raw link"),
            max_payload: AtomicUsize::default(),
            next_id: AtomicU64::new(ANSWERS + 1),
            outbox: Mutex::default(),
            writable: Notify::new(),
            subscriptions: Subscriptions::default(),
        }
    }

    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// Tells whether the link was up.
    pub fn send(&self, write: impl FnOnce(&mut BytesMut)) -> bool {
        let mut outbox = self.outbox.lock();
        let Some(Outbox { bytes, .. }) = &mut *outbox else { return false };
        if bytes.is_empty() {
            self.writable.notify_one();
        }
        write(bytes);
        true
    }

    /// The result is told of the `PONG`.
    pub fn ping(&self) -> oneshot::Receiver<()> {
        let (sender, pong) = oneshot::channel();
        if let Some(outbox) = &mut *self.outbox.lock() {
            outbox.pings.push_back(sender);
            outbox.bytes.put_slice(protocol::PING);
            self.writable.notify_one();
        }
        pong
    }

    pub fn pong(&self) {
        if let Some(waiter) = self.outbox.lock().as_mut().and_then(|outbox| outbox.pings.pop_front()) {
            let _ = waiter.send(());
        }
    }

    /// Swaps everything queued for the writer's empty buffer.
    pub fn take_queued(&self, spare: &mut BytesMut) {
        if let Some(outbox) = &mut *self.outbox.lock() {
            std::mem::swap(&mut outbox.bytes, spare);
        }
    }

    pub fn connected(&self, max_payload: usize) {
        self.max_payload.store(max_payload, Relaxed);
        *self.outbox.lock() = Some(Outbox::default());
        for (sid, subject) in self.subjects() {
            self.send(|out| protocol::subscribe(out, &subject, sid));
        }
    }

    pub fn disconnected(&self) {
        *self.outbox.lock() = None;
    }

    /// Makes again the subscriptions that the server refused, and learns whether it still refuses acks.
    pub fn retry_refused(&self) {
        if self.connection.refusals.has_too_many_subscriptions() {
            let replaced = self.subscriptions.share();
            if !replaced.is_empty() {
                tracing::info!("to stay within max_subscriptions, the consumers now share wildcard subscriptions");
                self.send(|out| replaced.into_iter().for_each(|sid| protocol::unsubscribe(out, sid)));
            }
        }
        for (sid, subject) in
            self.subjects().filter(|(_, subject)| self.connection.check_subscription(subject).is_err())
        {
            self.send(|out| {
                protocol::unsubscribe(out, sid);
                protocol::subscribe(out, &subject, sid);
            });
        }
        for subject in self.connection.refusals.ack_subjects() {
            self.send(|out| protocol::publish(out, &subject, b"", b"", b"+WPI"));
        }
    }

    /// In the order in which they were made.
    fn subjects(&self) -> impl Iterator<Item = (u64, String)> {
        [(ANSWERS, self.connection.requests.inbox())].into_iter().chain(self.subscriptions.on_server())
    }

    pub fn deliver(&self, sid: u64, frame: Frame) {
        if sid == ANSWERS {
            self.connection.requests.answered(frame.message);
        } else {
            self.subscriptions.deliver(sid, frame);
        }
    }
}
