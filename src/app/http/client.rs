//! Posts to the app, and checks its health.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::RETRY_AFTER;

use super::load::{InFlight, Load, Loads, Sender};
use super::pool::{Connection, NoConnection, Pool};
use super::request::{self, Request};
use super::{batch, error_body};
use crate::app::answer::{Answer, ERROR_BYTES, Meanings};
use crate::app::descriptors::Descriptors;
use crate::app::envelope::Envelope;
use crate::config;
use crate::policy::{self, Outcome};
use crate::util::text;

/// A body that nobody needs is read this far, and for this long, to keep the connection.
const DRAIN_BYTES: usize = 64 * 1024;
const DRAIN_TIME: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// An idle connection that the app closed just as it was reused breaks within this time.
const STALE_WINDOW: Duration = Duration::from_millis(100);

pub struct HttpApp {
    sender: Arc<Sender>,
    load: Arc<Load>,
    template: request::Template,
    timeout: Duration,
    health_path: Option<String>,
    /// Consumers whose checks have the same name can share an answer.
    check_name: String,
    meanings: Meanings,
    pub batches: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Request,
    /// On a new connection, so that a break cannot be a stale one.
    IsolatedRequest,
    /// Its connection is closed afterwards, since a request may be waiting for the server to take another.
    Check,
}

impl HttpApp {
    pub fn new(
        settings: &config::App,
        sidecar: &config::Sidecar,
        descriptors: &Descriptors,
        loads: &Loads,
        has_room: Box<dyn Fn() + Send + Sync>,
    ) -> anyhow::Result<Self> {
        let address = settings.address.clone().context("REDRIVE_APP is not set")?;
        let template = request::Template::new(settings, &address)?;
        let sender = Arc::new(Sender { pool: Pool::new(address, descriptors), has_room });
        Ok(Self {
            template,
            load: loads.join(&sender),
            sender,
            timeout: settings.timeout,
            health_path: settings.health_path.clone(),
            check_name: format!(
                "{:?}",
                (&settings.health_path, &settings.host, settings.token.as_ref().map(|it| it.expose()))
            ),
            meanings: Meanings::new(sidecar),
            batches: settings.batch > 1,
        })
    }

    pub fn has_health_check(&self) -> bool {
        self.health_path.is_some()
    }

    pub fn is_checked_alone(&self) -> bool {
        self.load.is_checked_alone()
    }

    pub fn max_by_descriptors(&self, now: Instant) -> Option<usize> {
        self.sender.pool.trim(now)
    }

    /// Posts a message, or a batch.
    pub async fn deliver(&self, envelopes: &[Envelope], isolated: bool) -> Answer {
        let first = &envelopes[0];
        let body = self.batches.then(|| batch::encode(envelopes).map_err(|error| error.to_string()));
        let build = || match &body {
            Some(body) => self.template.post_batch(first, body.clone()?),
            None => self.template.post(first),
        };
        let batch = if self.batches { envelopes } else { &[] };
        let purpose = if isolated { Purpose::IsolatedRequest } else { Purpose::Request };
        let in_flight = self.load.add();
        let (Ok(answer) | Err(answer)) =
            self.exchange(|| build().map_err(undeliverable), purpose, Some(&in_flight), batch).await;
        in_flight.answered(&answer, self.timeout);
        answer
    }

    /// Asks the health path, or else only connects. The error is the cause.
    pub async fn check(&self) -> Result<(), String> {
        let ask = || async {
            let answer = match &self.health_path {
                Some(path) => {
                    self.exchange(|| self.template.get(path).map_err(undeliverable), Purpose::Check, None, &[]).await
                }
                None => self.connect().await.map(|_| Answer::without_status(Outcome::Accepted, "")),
            };
            answer.unwrap_or_else(|answer| answer)
        };
        match (self.load.check(&self.check_name, ask).await, &self.health_path) {
            (Answer { outcome: Outcome::Accepted, .. }, _) => Ok(()),
            (Answer { status: Some(status @ (400 | 421)), .. }, Some(path)) => Err(format!(
                "the health check GET {path} failed: status {status}; if the app takes only some hosts, set REDRIVE_APP_HOST"
            )),
            (answer, Some(path)) => Err(format!("the health check GET {path} failed: {}", answer.cause())),
            (answer, None) => Err(answer.error),
        }
    }

    async fn connect(&self) -> Result<Connection, Answer> {
        self.sender.pool.connect().await.map_err(|why| match why {
            NoConnection::Shortage => Answer::not_tried(),
            NoConnection::Failed(error) => Answer::without_status(
                Outcome::Unreachable,
                format!("cannot connect to {}: {error}", self.sender.pool.address),
            ),
        })
    }

    async fn exchange(
        &self,
        build: impl Fn() -> Result<Request, Answer>,
        purpose: Purpose,
        in_flight: Option<&InFlight<'_>>,
        batch: &[Envelope],
    ) -> Result<Answer, Answer> {
        let timeout = if purpose == Purpose::Check { CHECK_TIMEOUT } else { self.timeout };
        let mut idle = if purpose == Purpose::IsolatedRequest { None } else { self.sender.pool.take() };
        let mut broken = None;
        loop {
            let reused = idle.is_some();
            let mut connection = match idle.take() {
                Some(connection) => connection,
                // If the app is gone now, the break before was no stale connection.
                None => Box::pin(self.connect()).await.map_err(|unreachable| broken.take().unwrap_or(unreachable))?,
            };
            let sent = Instant::now();
            let response = {
                let (mut response, mut since) = (std::pin::pin!(connection.send(build()?)), sent);
                loop {
                    let result = tokio::time::timeout_at((since + timeout).into(), &mut response).await;
                    match in_flight.filter(|_| result.is_err()).and_then(InFlight::moved_up_at) {
                        Some(moved) if moved > since => since = moved,
                        _ => break result,
                    }
                }
            };
            let error = match response {
                Ok(Ok(response)) => {
                    let (answer, reusable) =
                        self.read(&mut connection, response, batch, timeout.saturating_sub(sent.elapsed())).await;
                    if reusable && purpose == Purpose::Request {
                        self.sender.pool.put(connection);
                    }
                    return Ok(answer);
                }
                Ok(Err(error)) => error,
                Err(_) => {
                    return Err(Answer::without_status(
                        Outcome::TimedOut,
                        format!("no answer in {}", text::duration(timeout)),
                    ));
                }
            };
            if error.is_parse() {
                let why = format!("the answer is not HTTP/1.1: {error}");
                return Err(Answer::without_status(Outcome::Failed { after: None }, why));
            }
            let lost = Answer::without_status(Outcome::Lost, "the connection was lost before the app answered");
            if !reused || sent.elapsed() > STALE_WINDOW {
                return Err(lost);
            }
            broken = Some(lost);
        }
    }

    /// The status is the verdict, whatever the body then does, except for a batch's 207.
    /// Also tells whether the body ended.
    async fn read(
        &self,
        connection: &mut Connection,
        response: hyper::Response<Incoming>,
        batch: &[Envelope],
        time_left: Duration,
    ) -> (Answer, bool) {
        let status = response.status().as_u16();
        let (head, body) = response.into_parts();
        let after = head
            .headers
            .get(RETRY_AFTER)
            .and_then(|value| policy::retry_after(value.to_str().ok()?, SystemTime::now()));
        let answer = |status, error| self.meanings.answer(status, after, error);
        let partial = status == 207 && !batch.is_empty();
        let (keep, read_time) = match status {
            _ if partial => (batch::longest_answer(batch.len()), time_left.max(DRAIN_TIME)),
            200..=299 => (0, DRAIN_TIME),
            _ => (ERROR_BYTES, DRAIN_TIME),
        };
        let mut kept = Vec::new();
        let ended = body.is_end_stream() || {
            let body = Box::pin(read_body(body, &mut kept, keep));
            tokio::time::timeout(read_time, connection.drive(body)).await.unwrap_or(false)
        };
        if keep == 0 {
            return (answer(status, String::new()), ended);
        } else if !partial {
            let summary = error_body::redirect(status, &head.headers).map(|to| format!("status {status}, {to}").into());
            return (Answer { summary, ..answer(status, error_body::error(status, &head.headers, &kept)) }, ended);
        }
        let ids: Vec<String> = batch.iter().map(|envelope| envelope.received.origin.id()).collect();
        let failures =
            if ended { batch::failures(&kept, &ids) } else { Err("its body is too long, or did not end".into()) };
        let whole = match failures {
            Ok(failures) => {
                let one = |failure: Option<batch::Failure>| {
                    failure.map_or(answer(200, String::new()), |failure| answer(failure.status, failure.error))
                };
                Answer { each: failures.into_iter().map(one).collect(), ..answer(status, String::new()) }
            }
            Err(why) => Answer::without_status(
                Outcome::Failed { after: answer(500, String::new()).outcome.retry_after() },
                format!("the app's 207 was not understood: {why}"),
            ),
        };
        (whole, ended)
    }
}

fn undeliverable(why: String) -> Answer {
    Answer::without_status(Outcome::Undeliverable, why)
}

/// Keeps the first `keep` bytes, and tells whether the body was read to its end.
async fn read_body(mut body: Incoming, kept: &mut Vec<u8>, keep: usize) -> bool {
    let mut read = 0;
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return false };
        let data = frame.into_data().unwrap_or_default();
        kept.extend_from_slice(&data[..data.len().min(keep - kept.len())]);
        read += data.len();
        if read > keep.max(DRAIN_BYTES) {
            return false;
        }
    }
    true
}
