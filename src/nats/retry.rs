//! Rides out restarts and elections.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use super::Error;
use crate::util::{LogThrottle, RetryPolicy};

const PAUSE: Duration = Duration::from_millis(250);

/// Long enough for an election, short enough for someone at a terminal.
pub const BRIEFLY: RetryPolicy = RetryPolicy::every(PAUSE).for_at_most(Duration::from_secs(15));
/// For commands that keep running. A request sent during an election is never answered, and waiting
/// out `NATS_TIMEOUT` would hold up work.
pub const UNTIL_ANSWERED: RetryPolicy = RetryPolicy::every(PAUSE).restarting_after(Duration::from_secs(2));
/// For a step that a message depends on, whatever the error.
pub const UNTIL_DONE: RetryPolicy = RetryPolicy::doubling(Duration::from_millis(50), Duration::from_secs(1));

/// An error that may come from the NATS side.
pub trait MaybeTransient: Display {
    fn is_transient(&self) -> bool;
}

impl MaybeTransient for Error {
    fn is_transient(&self) -> bool {
        Error::is_transient(self)
    }
}

impl MaybeTransient for anyhow::Error {
    fn is_transient(&self) -> bool {
        self.downcast_ref().is_some_and(Error::is_transient)
    }
}

/// Repeats a call while its error is transient. A wait that may never end is logged.
pub async fn retry<T, E: MaybeTransient, F>(policy: RetryPolicy, call: impl Fn() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    let throttle = LogThrottle::default();
    let again = |error: &E| {
        if error.is_transient() && !policy.gives_up() && throttle.is_due() {
            warn!("waiting for JetStream: {error:#}");
        }
        error.is_transient()
    };
    policy.run(call, again).await
}

/// Repeats the steps that must not be given up. Its clones share one log line, however many steps are stuck.
#[derive(Clone, Default)]
pub struct Retrier(Arc<LogThrottle>);

impl Retrier {
    /// Says now and then that it cannot `purpose`.
    pub async fn until_done<T, E: Display, F>(&self, purpose: &str, call: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, E>>,
    {
        let failed = |error: &E| {
            if self.0.is_due() {
                warn!("cannot {purpose}: {error:#}; trying again");
            }
        };
        UNTIL_DONE.until_ok(call, failed).await
    }
}
