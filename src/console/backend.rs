//! The console's connection to JetStream, and the streams that it reads and changes.

use crate::config::{Config, Scope};
use crate::inspect::Inspector;
use crate::nats::{self, JetStream};
use crate::store::{Dlq, ReplayStream, RetryStream};

pub struct Backend {
    pub js: JetStream,
    pub dlq: Dlq,
    pub replays: ReplayStream,
    pub retries: RetryStream,
    pub inspector: Inspector,
    /// The consumers that this console may show and change.
    pub scope: Scope,
    pub hides_bodies: bool,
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
        }
    }

    pub fn check_connected(&self) -> Result<(), nats::Error> {
        self.js.client.check_up()
    }
}
