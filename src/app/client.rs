//! Posts to the app, and checks its health.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::RETRY_AFTER;
use tracing::warn;

use super::answer::{Answer, ERROR_BYTES, error_text};
use super::batch;
use super::descriptors::Descriptors;
use super::pool::{Connection, NoConnection, Pool};
use super::request::{self, Envelope, Request};
use crate::config::{self, AppAddress};
use crate::policy::{self, Outcome, Statuses};
use crate::util::{LogThrottle, RetryPolicy, text};

/// A body that nobody needs is read this far, and for this long, to keep the connection.
const DRAIN_BYTES: usize = 64 * 1024;
const DRAIN_TIME: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
const AFTER_A_SHORTAGE: Duration = Duration::from_millis(100);
/// An idle connection that the app closed just as it was reused breaks within this time.
const STALE_WINDOW: Duration = Duration::from_millis(100);
/// A `Retry-After` is obeyed up to this, or up to the longest backoff.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct App {
    pool: Pool,
    template: request::Template,
    timeout: Duration,
    health_path: Option<String>,
    statuses: Statuses,
    longest_wait: Duration,
    cut_waits: LogThrottle,
    batches: bool,
}

impl App {
    pub fn new(settings: &config::App, sidecar: &config::Sidecar, descriptors: &Descriptors) -> anyhow::Result<Self> {
        let address = settings.address.clone().context("REDRIVE_APP is not set")?;
        Ok(Self {
            template: request::Template::new(settings, &address)?,
            pool: Pool::new(address, descriptors),
            timeout: settings.timeout,
            health_path: settings.health_path.clone(),
            statuses: Statuses { busy: sidecar.busy_status.clone(), rejecting: sidecar.reject_status.clone() },
            longest_wait: sidecar.backoff.iter().copied().fold(LONGEST_WAIT, Duration::max),
            cut_waits: LogThrottle::default(),
            batches: settings.batch > 1,
        })
    }

    pub fn address(&self) -> &AppAddress {
        &self.pool.address
    }

    pub fn has_health_check(&self) -> bool {
        self.health_path.is_some()
    }

    /// Posts a message, or a batch. An `isolated` request gets a new connection, so that a break cannot be a stale one.
    pub async fn deliver(&self, envelopes: &[Envelope], isolated: bool) -> Answer {
        let undeliverable = |why| Answer::without_status(Outcome::Undeliverable, why);
        let Some(first) = envelopes.first() else { return undeliverable("there is no message".to_owned()) };
        let body = self.batches.then(|| batch::encode(envelopes).map_err(|error| error.to_string()));
        let build = || match &body {
            Some(body) => self.template.post_batch(first, body.clone()?),
            None => self.template.post(first),
        };
        let batch = if self.batches { envelopes } else { &[] };
        self.exchange(|| build().map_err(undeliverable), isolated, self.timeout, batch)
            .await
            .unwrap_or_else(|answer| answer)
    }

    /// How many requests may be in flight, while descriptors are short.
    pub fn max_in_flight(&self, now: Instant) -> Option<usize> {
        self.pool.trim(now)
    }

    /// Asks the health path, or else only connects. The error is the cause.
    pub async fn check(&self) -> Result<(), String> {
        let checked = RetryPolicy::every(AFTER_A_SHORTAGE).run(|| self.check_once(), |answer| answer.is_shortage).await;
        checked.map_err(|answer| answer.error)
    }

    async fn check_once(&self) -> Result<(), Answer> {
        let Some(path) = &self.health_path else { return self.connect().await.map(drop) };
        let build = || self.template.get(path).map_err(|why| Answer::without_status(Outcome::Undeliverable, why));
        match self.exchange(build, true, CHECK_TIMEOUT, &[]).await.unwrap_or_else(|answer| answer) {
            Answer { outcome: Outcome::Accepted, .. } => Ok(()),
            answer => {
                Err(Answer { error: format!("the health check GET {path} failed: {}", answer.cause()), ..answer })
            }
        }
    }

    async fn connect(&self) -> Result<Connection, Answer> {
        let cause = match tokio::time::timeout(CONNECT_TIMEOUT, self.pool.connect()).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(NoConnection::Shortage)) => {
                return Err(Answer { is_shortage: true, ..Answer::without_status(Outcome::Unreachable, "") });
            }
            Ok(Err(NoConnection::Failed(error))) => error.to_string(),
            Err(_) => "timed out".into(),
        };
        Err(Answer::without_status(Outcome::Unreachable, format!("cannot connect to {}: {cause}", self.address())))
    }

    async fn exchange(
        &self,
        build: impl Fn() -> Result<Request, Answer>,
        one_off: bool,
        timeout: Duration,
        batch: &[Envelope],
    ) -> Result<Answer, Answer> {
        let mut idle = if one_off { None } else { self.pool.take() };
        let mut broken = None;
        loop {
            let reused = idle.is_some();
            let mut connection = match idle.take() {
                Some(connection) => connection,
                // If the app is gone now, the break before was no stale connection.
                None => Box::pin(self.connect()).await.map_err(|unreachable| broken.take().unwrap_or(unreachable))?,
            };
            let sent = Instant::now();
            let response = connection.send(build()?);
            let error = match tokio::time::timeout(timeout, response).await {
                Ok(Ok(response)) => {
                    let (answer, reusable) =
                        self.read(&mut connection, response, batch, timeout.saturating_sub(sent.elapsed())).await;
                    if reusable && !one_off {
                        self.pool.put(connection);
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

    fn retry_after(&self, response: &hyper::Response<Incoming>) -> Option<Duration> {
        let asked = policy::retry_after(response.headers().get(RETRY_AFTER)?.to_str().ok()?, SystemTime::now())?;
        if asked > self.longest_wait && self.cut_waits.is_due() {
            let (asked, longest) = (text::duration(asked), text::duration(self.longest_wait));
            warn!(
                "the app's Retry-After of {asked} is cut to {longest}; to allow more, add a longer step to REDRIVE_BACKOFF"
            );
        }
        Some(asked.min(self.longest_wait))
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
        let after = self.retry_after(&response);
        let answer = |status, error| Answer {
            outcome: self.statuses.outcome(status, after),
            status: Some(status),
            error,
            each: Vec::new(),
            is_shortage: false,
        };
        let partial = status == 207 && !batch.is_empty();
        let (keep, read_time) = match status {
            _ if partial => (batch::longest_answer(batch.len()), time_left.max(DRAIN_TIME)),
            200..=299 => (0, DRAIN_TIME),
            _ => (ERROR_BYTES, DRAIN_TIME),
        };
        let (body, mut kept) = (response.into_body(), Vec::new());
        let ended = body.is_end_stream() || {
            let body = Box::pin(read_body(body, &mut kept, keep));
            tokio::time::timeout(read_time, connection.drive(body)).await.unwrap_or(false)
        };
        if !partial {
            return (answer(status, error_text(&kept)), ended);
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
            Err(why) => {
                Answer::without_status(Outcome::Failed { after }, format!("the app's 207 was not understood: {why}"))
            }
        };
        (whole, ended)
    }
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
