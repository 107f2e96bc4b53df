//! The console's connection to JetStream, and the streams that it reads and changes.

use std::time::Duration;

use crate::config::{Config, Scope};
use crate::doctor::Doctor;
use crate::nats::{self, JetStream};
use crate::store::{Dlq, ReplayStream, RetryStream};

pub struct Backend {
    js: JetStream,
    dlq: Dlq,
    replays: ReplayStream,
    retries: RetryStream,
    scope: Scope,
}

impl Backend {
    pub fn new(js: &JetStream, config: &Config) -> Self {
        Self {
            js: js.clone(),
            dlq: Dlq::new(js, &config.streams),
            replays: ReplayStream::new(js, &config.streams),
            retries: RetryStream::new(js, &config.streams),
            scope: config.scope.clone(),
        }
    }

    pub fn js(&self) -> &JetStream {
        &self.js
    }

    pub fn dlq(&self) -> &Dlq {
        &self.dlq
    }

    pub fn replays(&self) -> &ReplayStream {
        &self.replays
    }

    /// The consumers that this console may show and change.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn doctor<'a>(&'a self, scope: &'a Scope, window: Duration) -> Doctor<'a> {
        Doctor { js: &self.js, retries: &self.retries, scope, window, monitor: None }
    }

    pub fn check_connected(&self) -> Result<(), nats::Error> {
        self.js.client.check_up()
    }
}
