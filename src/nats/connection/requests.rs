//! Matches answers to requests, on one subscription.
//!
//! async-nats' own requests would not do: they take the first answer, whoever sent it, learn of a
//! denied subject only by timing out, and are never forgotten if no answer comes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use dashmap::DashMap;
use tokio::sync::mpsc;
use tracing::warn;

use crate::message::{Message, subject};
use crate::nats::Error;
use crate::util::{LogThrottle, text};

/// How much of a stray answer is shown.
const STRAY_SHOWN: usize = 60;

/// Tells the answer that a request is after from that of some other subscriber.
pub type Expected = fn(&Message) -> bool;

pub struct Requests {
    prefix: String,
    timeout: Duration,
    next_id: AtomicU64,
    waiting: DashMap<u64, Waiter>,
    strays: LogThrottle,
}

struct Waiter {
    subject: Bytes,
    answers: mpsc::UnboundedSender<Result<Message, Error>>,
}

/// The answers to one request. Those that come after it is dropped are ignored.
pub struct Answers<'a> {
    /// The subject that the request must name as its reply.
    pub reply: String,
    requests: &'a Requests,
    id: u64,
    subject: Bytes,
    answers: mpsc::UnboundedReceiver<Result<Message, Error>>,
}

impl Requests {
    pub fn new(inbox: &str, timeout: Duration) -> Self {
        Self {
            prefix: format!("{inbox}.r."),
            timeout,
            next_id: AtomicU64::default(),
            waiting: DashMap::new(),
            strays: LogThrottle::default(),
        }
    }

    /// The subscription whose messages go to [`Self::answered`].
    pub fn inbox(&self) -> String {
        format!("{}*", self.prefix)
    }

    pub fn start(&self, subject: &[u8]) -> Answers<'_> {
        let (id, subject) = (self.next_id.fetch_add(1, Relaxed), Bytes::copy_from_slice(subject));
        let (sender, answers) = mpsc::unbounded_channel();
        self.waiting.insert(id, Waiter { subject: subject.clone(), answers: sender });
        Answers { reply: format!("{}{id}", self.prefix), requests: self, id, subject, answers }
    }

    pub fn answered(&self, answer: Message) {
        let id = answer.subject.strip_prefix(self.prefix.as_bytes()).and_then(subject::decimal);
        if let Some(waiter) = id.and_then(|id| self.waiting.get(&id)) {
            let _ = waiter.answers.send(Ok(answer));
        }
    }

    /// Fails the requests on the subjects that `concerns` picks, and tells whether there were any.
    pub fn fail(&self, error: &Error, concerns: impl Fn(&[u8]) -> bool) -> bool {
        let waiters = self.waiting.iter().filter(|waiter| concerns(&waiter.subject));
        waiters.filter(|waiter| waiter.answers.send(Err(error.clone())).is_ok()).count() > 0
    }
}

impl Answers<'_> {
    /// `send` publishes the request. Its time counts too.
    pub async fn first(
        &mut self,
        send: impl Future<Output = Result<(), Error>>,
        expected: Expected,
    ) -> Result<Message, Error> {
        let (timeout, mut stray) = (self.requests.timeout, None);
        let first = async {
            send.await?;
            loop {
                let answer = self.next().await?;
                if expected(&answer) {
                    return Ok(answer);
                }
                let answer = text::clip(&String::from_utf8_lossy(&answer.body), STRAY_SHOWN).to_owned();
                let error = Error::StrayAnswer { subject: self.subject(), answer };
                if self.requests.strays.is_due() {
                    warn!("{error}");
                }
                stray = Some(error);
            }
        };
        let first = tokio::time::timeout(timeout, first).await;
        first.unwrap_or_else(|_| Err(stray.unwrap_or_else(|| Error::Timeout(self.subject()))))
    }

    /// Waits without a limit.
    pub async fn next(&mut self) -> Result<Message, Error> {
        let answer = self.answers.recv().await.ok_or(Error::Disconnected)??;
        match answer.headers.status() {
            Some((503, _)) if answer.body.is_empty() => Err(Error::NoResponders(self.subject())),
            _ => Ok(answer),
        }
    }

    fn subject(&self) -> String {
        String::from_utf8_lossy(&self.subject).into_owned()
    }
}

impl Drop for Answers<'_> {
    fn drop(&mut self) {
        self.requests.waiting.remove(&self.id);
    }
}
