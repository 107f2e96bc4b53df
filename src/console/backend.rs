//! The console's connection to JetStream, and the streams that it reads and changes.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;

use super::error::{ApiError, ApiResult};
use crate::config::{Config, Scope};
use crate::inspect::Inspector;
use crate::nats::JetStream;
use crate::store::{Dlq, ReplayStream, RetryStream};

/// A server that takes longer to answer counts as away.
const SILENCE: Duration = Duration::from_secs(3);

pub struct Backend {
    pub js: JetStream,
    pub dlq: Dlq,
    pub replays: ReplayStream,
    pub retries: RetryStream,
    pub inspector: Inspector,
    /// The consumers that this console may show and change.
    pub scope: Scope,
    pub hides_bodies: bool,
    found_silent: Mutex<Option<Instant>>,
}

impl Backend {
    pub fn new(js: &JetStream, config: &Config, hides_bodies: bool) -> Self {
        Self {
            js: js.clone(),
            dlq: Dlq::new(js, &config.streams),
            replays: ReplayStream::new(js, &config.streams),
            retries: RetryStream::new(js, &config.streams),
            inspector: Inspector::new(js, &config.streams),
            scope: config.scope.clone(),
            hides_bodies,
            found_silent: Mutex::default(),
        }
    }

    /// Finds out whether the server answers: a frozen one keeps its connections.
    pub async fn ping(&self) -> ApiResult<()> {
        let answer = tokio::time::timeout(SILENCE, self.js.account()).await;
        *self.found_silent.lock() = answer.is_err().then(Instant::now);
        self.check_connected()
    }

    pub fn check_connected(&self) -> ApiResult<()> {
        self.js.client.check_up()?;
        match *self.found_silent.lock() {
            Some(at) if at.elapsed() < 2 * SILENCE => Err(silent(SILENCE)),
            _ => Ok(()),
        }
    }
}

pub fn silent(time: Duration) -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format!("JetStream has not answered for {} seconds", time.as_secs()))
}
