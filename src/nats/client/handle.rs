//! The handle that callers share, and the task that replaces a connection that is lost.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Event, PublishErrorKind, ServerInfo, StatusCode, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;

use super::header_map::header_map;
use super::open::{self, Opened};
use crate::config;
use crate::message::{Headers, Message};
use crate::nats::Error;
use crate::nats::connection::{Connection, Dialer, Expected, RETRY_EVERY, Task};

/// Nobody knows how many will answer a request to all, so waiting ends after a silence.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const NEXT_ANSWER_TIMEOUT: Duration = Duration::from_millis(300);

/// async-nats does not say which.
const LOST: &str =
    "the server closed it or stopped answering, or another client sent a header that async-nats cannot parse";

#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
    current: watch::Receiver<Current>,
    _task: Task,
}

/// Of the latest connection, whether or not that is still up.
struct Current {
    client: async_nats::Client,
    dialer: Dialer,
    domain: Option<Arc<str>>,
}

impl Current {
    fn new(client: &async_nats::Client, dialer: &Dialer) -> Self {
        let server = client.server_info();
        let domain = server.jetstream.then(|| server.domain.unwrap_or_default().into());
        Self { client: client.clone(), dialer: dialer.clone(), domain }
    }
}

impl Client {
    /// Connects, and from then on reconnects for ever. `name` shows in the server's list of connections.
    pub async fn connect(settings: &config::Nats, name: &str) -> Result<Self, Error> {
        let (mut dialer, connection) = (Dialer::new(settings, name), Arc::new(Connection::new(settings, "client")));
        let opened: Opened = dialer.first().await?;
        dialer.learn(&opened.client.server_info());
        let answers = opened.client.subscribe(connection.requests.inbox()).await.ok();
        let (publish, current) = watch::channel(Current::new(&opened.client, &dialer));
        let _task = Task::spawn(maintain(connection.clone(), dialer, publish, (opened, answers)));
        Ok(Self { connection, current, _task })
    }

    /// For another connection, which tries this one's server first.
    pub(in crate::nats) fn dialer(&self) -> Dialer {
        self.current.borrow().dialer.clone()
    }

    pub(in crate::nats) fn server(&self) -> ServerInfo {
        self.current.borrow().client.server_info()
    }

    /// That of the server's own JetStream, if it has one. Empty if it has no name.
    pub(in crate::nats) fn domain(&self) -> Option<Arc<str>> {
        self.current.borrow().domain.clone()
    }

    /// The name that it has logged in with, if it has one that is no secret.
    pub fn user(&self) -> Option<String> {
        self.current.borrow().dialer.login()?.name()
    }

    pub fn max_payload(&self) -> usize {
        self.current.borrow().client.max_payload()
    }

    pub fn check_up(&self) -> Result<(), Error> {
        self.connection.check_up()
    }

    pub(in crate::nats) fn check_ready(&self, matters: &dyn Fn(&[u8]) -> bool) -> Result<(), Error> {
        self.connection.check_ready(matters)
    }

    /// The headers must be plain ASCII. Requests go out in the order in which they are first polled.
    pub(in crate::nats) async fn request(
        &self,
        subject: &str,
        headers: &Headers,
        body: Bytes,
        expected: Expected,
    ) -> Result<Message, Error> {
        let mut answers = self.connection.start_request(subject.as_bytes())?;
        let send = self.publish(subject, answers.reply.clone(), headers, body);
        answers.first(send, expected).await
    }

    /// The answers of all who listen on `subject`.
    pub async fn request_all(&self, subject: &str, body: Bytes) -> Result<Vec<Bytes>, Error> {
        let mut answers = self.connection.start_request(subject.as_bytes())?;
        self.publish(subject, answers.reply.clone(), &Headers::default(), body).await?;
        let (mut all, mut timeout) = (Vec::new(), FIRST_ANSWER_TIMEOUT);
        loop {
            match tokio::time::timeout(timeout, answers.next()).await {
                Ok(Ok(answer)) => all.push(answer.body),
                Ok(Err(Error::NoResponders(_))) | Err(_) => return Ok(all),
                Ok(Err(error)) => return Err(error),
            }
            timeout = NEXT_ANSWER_TIMEOUT;
        }
    }

    /// Answers the requests on `subject`, across reconnects, for as long as it is polled. `answer` gets each one's subject.
    pub async fn serve(&self, subject: String, answer: impl Fn(&str) -> Option<Bytes>) {
        let mut current = self.current.clone();
        loop {
            let client = current.borrow_and_update().client.clone();
            let subscriber = client.subscribe(subject.clone()).await.ok();
            let answer = |request: async_nats::Message| request.reply.zip(answer(&request.subject));
            let listen = listen(&self.connection, &client, &subject, subscriber, answer);
            tokio::select! {
                _ = current.changed() => {}
                () = listen.then(|()| std::future::pending()) => {}
            }
        }
    }

    async fn publish(&self, subject: &str, reply: String, headers: &Headers, body: Bytes) -> Result<(), Error> {
        let client = self.current.borrow().client.clone();
        let (size, limit) = (headers.as_bytes().len() + body.len(), client.max_payload());
        if size > limit {
            return Err(Error::TooLarge { size, limit });
        }
        let headers = header_map(headers).ok_or(Error::Unsendable("a header"))?;
        let publish = client.publish_with_reply_and_headers(subject.to_owned(), reply, headers, body);
        // Were tokio to make it yield here, a later request could overtake it.
        tokio::task::coop::unconstrained(publish).await.map_err(|error| match error.kind() {
            PublishErrorKind::InvalidSubject => Error::Unsendable("a subject"),
            _ => Error::Disconnected,
        })
    }
}

async fn maintain(
    connection: Arc<Connection>,
    mut dialer: Dialer,
    current: watch::Sender<Current>,
    (mut opened, mut answers): (Opened, Option<Subscriber>),
) {
    let inbox = connection.requests.inbox();
    loop {
        let Opened { client, mut events } = opened;
        let answered = |answer: async_nats::Message| {
            let status = answer.status.filter(|status| *status == StatusCode::NO_RESPONDERS);
            let headers = status.map_or_else(Headers::default, |_| Headers::from_block("NATS/1.0 503\r\n\r\n".into()));
            let subject = Bytes::copy_from_slice(answer.subject.as_bytes());
            connection.requests.answered(Message { subject, headers, body: answer.payload });
            None
        };
        let until_disconnected = async {
            while let Some(event) = events.recv().await.filter(|event| *event != Event::Disconnected) {
                if let Event::ServerError(error) = event {
                    connection.server_error(&open::text(&error));
                }
            }
        };
        let cause = tokio::select! {
            biased;
            () = listen(&connection, &client, &inbox, answers, answered) => None,
            () = until_disconnected => None,
            cause = connection.until_new_login(&dialer) => Some(cause),
        };
        dialer.learn(&client.server_info());
        let cause = cause.unwrap_or(LOST).to_owned();
        // This closes a connection that is still open. On one that is lost, it may wait.
        tokio::spawn(async move { client.drain().await });
        opened = connection.reconnect(&mut dialer, cause).await;
        answers = opened.client.subscribe(inbox.clone()).await.ok();
        current.send_replace(Current::new(&opened.client, &dialer));
        connection.reconnected(&dialer);
    }
}

/// Passes each message to `handle`, which may give a reply, until the connection has closed.
/// A subscription that the server refuses is made again.
async fn listen(
    connection: &Connection,
    client: &async_nats::Client,
    subject: &str,
    mut subscriber: Option<Subscriber>,
    handle: impl Fn(async_nats::Message) -> Option<(async_nats::Subject, Bytes)>,
) {
    let mut retry = crate::util::every(RETRY_EVERY);
    while let Some(messages) = &mut subscriber {
        tokio::select! {
            message = messages.next() => match message.map(&handle) {
                Some(Some((reply, body))) => drop(client.publish(reply, body).await),
                Some(None) => {}
                None => return,
            },
            _ = retry.tick() => if connection.check_subscription(subject).is_err() {
                let _ = messages.unsubscribe().await;
                subscriber = client.subscribe(subject.to_owned()).await.ok();
            },
        }
    }
}
