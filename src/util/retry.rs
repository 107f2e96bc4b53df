//! The one retry loop for calls to NATS and to sockets. A message's attempts are `policy`'s, not this.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use tokio::time::Instant;

/// How long to pause between tries, and for how long to go on.
#[derive(Clone, Copy)]
pub struct RetryPolicy {
    pauses: ExponentialBuilder,
    jitter: bool,
    time_limit: Option<Duration>,
    timeouts: Option<ExponentialBuilder>,
}

const fn doubling_from(first: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(first).without_max_delay().without_max_times()
}

impl RetryPolicy {
    pub const fn every(pause: Duration) -> Self {
        Self::doubling(pause, pause)
    }

    pub const fn doubling(first: Duration, max: Duration) -> Self {
        Self { pauses: doubling_from(first).with_max_delay(max), jitter: false, time_limit: None, timeouts: None }
    }

    /// Each pause is a random part of its length.
    pub const fn with_jitter(self) -> Self {
        Self { jitter: true, ..self }
    }

    /// An error that comes after this long is the last. The time of the calls counts too.
    pub const fn for_at_most(self, limit: Duration) -> Self {
        Self { time_limit: Some(limit), ..self }
    }

    /// A call that takes longer is dropped and made again at once, with twice the time. So it must be safe to repeat.
    pub const fn restarting_after(self, timeout: Duration) -> Self {
        Self { timeouts: Some(doubling_from(timeout)), ..self }
    }

    pub fn gives_up(self) -> bool {
        self.time_limit.is_some()
    }

    /// Repeats `call` for as long as it fails with an error that `again` accepts.
    pub async fn run<T, E, F>(self, call: impl Fn() -> F, mut again: impl FnMut(&E) -> bool) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let deadline = self.time_limit.map(|limit| Instant::now() + limit);
        (|| self.until_it_returns(&call))
            .retry(self.pauses)
            .when(|error| deadline.is_none_or(|deadline| Instant::now() < deadline) && again(error))
            .adjust(|_, pause| pause.map(|pause| if self.jitter { pause.mul_f64(fastrand::f64()) } else { pause }))
            .await
    }

    /// Repeats `call` until it succeeds. `failed` is shown each error.
    pub async fn until_ok<T, E, F>(self, call: impl Fn() -> F, mut failed: impl FnMut(&E)) -> T
    where
        F: Future<Output = Result<T, E>>,
    {
        let mut again = |error: &E| {
            failed(error);
            true
        };
        loop {
            if let Ok(value) = self.run(&call, &mut again).await {
                return value;
            }
        }
    }

    async fn until_it_returns<F: Future>(self, call: &impl Fn() -> F) -> F::Output {
        for timeout in self.timeouts.into_iter().flat_map(BackoffBuilder::build) {
            if let Ok(result) = tokio::time::timeout(timeout, call()).await {
                return result;
            }
        }
        call().await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The second at which each try began, if each takes `takes` seconds and only the eighth succeeds.
    async fn tries(policy: RetryPolicy, takes: u32, again: bool) -> Vec<u64> {
        let (began, tries) = (Instant::now(), RefCell::new(Vec::new()));
        let call = || async {
            tries.borrow_mut().push(began.elapsed().as_secs());
            tokio::time::sleep(takes * SECOND).await;
            if tries.borrow().len() == 8 { Ok(()) } else { Err(()) }
        };
        let result = policy.run(call, |()| again).await;
        assert_eq!(result.is_ok(), tries.borrow().len() == 8);
        tries.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_double_up_to_their_limit() {
        assert_eq!(tries(RetryPolicy::doubling(SECOND, 5 * SECOND), 0, true).await, [0, 1, 3, 7, 12, 17, 22, 27]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_error_that_is_not_accepted_is_the_last() {
        assert_eq!(tries(RetryPolicy::every(SECOND), 0, false).await, [0]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_time_limit_counts_the_calls_too() {
        assert_eq!(tries(RetryPolicy::every(SECOND).for_at_most(15 * SECOND), 5, true).await, [0, 6, 12]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_hangs_is_soon_made_again_and_a_slow_one_gets_its_time() {
        assert_eq!(tries(RetryPolicy::every(SECOND).restarting_after(2 * SECOND), 5, false).await, [0, 2, 6]);
    }
}
