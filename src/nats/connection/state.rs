//! One connection as its users see it, from one socket to the next.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tracing::field::display;
use tracing::{info, warn};

use super::dialer::{Dialer, Open};
use super::refusals::{RETRY_EVERY, Refusal, Refusals};
use super::requests::{Answers, Requests};
use crate::config;
use crate::nats::Error;
use crate::util::{LogThrottle, unique_token};

/// An older `-ERR` is not why the connection ended.
const HANGS_UP_WITHIN: Duration = Duration::from_secs(2);

pub struct Connection {
    /// What the logs call it.
    label: &'static str,
    /// The subjects under this are known to it alone.
    pub inbox: String,
    pub requests: Requests,
    pub refusals: Refusals,
    pub up: watch::Sender<bool>,
    /// The last `-ERR` that was no refusal. The server hangs up after most.
    last_error: Mutex<Option<(Instant, String)>>,
    errors: LogThrottle,
}

impl Connection {
    pub fn new(settings: &config::Nats, label: &'static str) -> Self {
        let inbox = format!("{}.{}", settings.inbox_prefix, unique_token());
        Self {
            label,
            requests: Requests::new(&inbox, settings.timeout),
            inbox,
            refusals: Refusals::default(),
            up: watch::Sender::new(true),
            last_error: Mutex::default(),
            errors: LogThrottle::default(),
        }
    }

    pub fn check_up(&self) -> Result<(), Error> {
        if *self.up.borrow() { Ok(()) } else { Err(Error::Disconnected) }
    }

    /// Fails unless messages can be pulled and acknowledged.
    pub fn check_ready(&self, matters: &dyn Fn(&[u8]) -> bool) -> Result<(), Error> {
        self.check_up().and_then(|()| self.refusals.check_work(matters))
    }

    pub fn check_subscription(&self, subject: &str) -> Result<(), Error> {
        self.refusals.check_subscription(subject, subject.starts_with(&self.inbox))
    }

    pub fn start_request(&self, subject: &[u8]) -> Result<Answers<'_>, Error> {
        self.check_up()?;
        self.refusals.check_inbox()?;
        Ok(self.requests.start(subject))
    }

    /// Takes an `-ERR`. It fails the requests that would otherwise time out, or else goes to the log.
    pub fn server_error(&self, text: &str) {
        let Some((refusal, subject)) = Refusal::parse(text, &self.inbox) else {
            if self.errors.is_due() {
                warn!(connection = self.label, "the server reports an error: {text}");
            }
            *self.last_error.lock() = Some((Instant::now(), text.to_owned()));
            return;
        };
        let error = refusal.error();
        let failed = self.requests.fail(&error, |asked| matches!(refusal, Refusal::Inbox { .. }) || asked == subject);
        if self.refusals.record(refusal, subject) && !failed {
            warn!("{error}");
        }
    }

    /// Returns when something is refused that other credentials may be allowed, with that as a cause for the log.
    pub async fn until_new_login(&self, dialer: &Dialer) -> &'static str {
        while !(self.refusals.any() && dialer.has_new_login()) {
            tokio::time::sleep(RETRY_EVERY).await;
        }
        "there are new credentials to try"
    }

    /// Waits for the next socket. Once that is ready for use, call [`Self::reconnected`].
    pub async fn reconnect<T: Open>(&self, dialer: &mut Dialer, cause: String) -> T {
        self.up.send_replace(false);
        self.requests.fail(&Error::Disconnected, |_| true);
        self.refusals.clear();
        let error = self.last_error.lock().take().filter(|(said, _)| said.elapsed() < HANGS_UP_WITHIN);
        let (server, cause) = (dialer.server().map(display), error.map_or(cause, |(_, text)| text));
        warn!(connection = self.label, server, cause, "lost the connection to NATS; reconnecting");
        dialer.again().await
    }

    pub fn reconnected(&self, dialer: &Dialer) {
        self.up.send_replace(true);
        info!(connection = self.label, server = dialer.server().map(display), "reconnected to NATS");
    }
}

/// The task that keeps a connection open. It ends when the last clone of this goes.
#[derive(Clone)]
pub struct Task {
    _handle: Arc<AbortOnDrop>,
}

struct AbortOnDrop(AbortHandle);

impl Task {
    pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { _handle: Arc::new(AbortOnDrop(tokio::spawn(task).abort_handle())) }
    }
}

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
