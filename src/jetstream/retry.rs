//! Rides out restarts and elections.

use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::Error;
use crate::logging::Reminder;

const PAUSE: Duration = Duration::from_millis(250);
/// A request sent during an election is never answered, and waiting out `NATS_TIMEOUT` would hold up work.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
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

/// Makes a call again when it takes long, and gives it twice as long each time.
/// The call may be dropped half way, so it must be safe to repeat.
pub async fn impatiently<F: Future>(mut call: impl FnMut() -> F) -> F::Output {
    let mut patience = FIRST_PATIENCE;
    loop {
        match tokio::time::timeout(patience, call()).await {
            Ok(result) => return result,
            Err(_) => patience = patience.saturating_mul(2),
        }
    }
}

/// Repeats a call, [`impatiently`], for as long as the trouble is of the passing kind. For commands that keep running.
pub async fn until_answered<T, E: Trouble, F>(mut call: impl FnMut() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    let mut reminder = Reminder::default();
    loop {
        match impatiently(&mut call).await {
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

/// Repeats a call while the trouble is of the passing kind, but gives up in the end.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_that_is_never_answered_is_soon_made_again_and_a_slow_one_gets_its_time() {
        let (began, mut tries) = (Instant::now(), Vec::new());
        let slow = until_answered(|| {
            tries.push(began.elapsed().as_secs());
            async {
                tokio::time::sleep(Duration::from_secs(5)).await;
                Ok::<_, Error>(())
            }
        });
        assert!(slow.await.is_ok());
        assert_eq!(tries, [0, 2, 6]);
    }
}
