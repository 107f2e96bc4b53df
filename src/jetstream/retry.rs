//! Rides out restarts and elections.

use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::Error;
use crate::logging::Reminder;

const PAUSE: Duration = Duration::from_millis(250);
/// Long enough for an election, short enough for someone at a terminal.
const A_WHILE: Duration = Duration::from_secs(15);

/// An error that may come from the NATS side.
pub trait Trouble: std::fmt::Display {
    fn is_passing(&self) -> bool;
}

impl Trouble for Error {
    fn is_passing(&self) -> bool {
        Error::is_passing(self)
    }
}

impl Trouble for anyhow::Error {
    fn is_passing(&self) -> bool {
        self.downcast_ref().is_some_and(Error::is_passing)
    }
}

/// Repeats a call for as long as the trouble is of the passing kind. For commands that keep running.
pub async fn until_answered<T, E: Trouble, F>(mut call: impl FnMut() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    let mut reminder = Reminder::default();
    loop {
        match call().await {
            Err(error) if error.is_passing() => {
                if reminder.is_due() {
                    warn!("waiting for JetStream: {error:#}");
                }
                tokio::time::sleep(PAUSE).await;
            }
            result => return result,
        }
    }
}

/// Like [`until_answered`], but gives up in the end.
pub async fn for_a_while<T, E: Trouble, F>(mut call: impl FnMut() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    let deadline = Instant::now() + A_WHILE;
    loop {
        match call().await {
            Err(error) if error.is_passing() && Instant::now() < deadline => tokio::time::sleep(PAUSE).await,
            result => return result,
        }
    }
}
