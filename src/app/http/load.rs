//! Keeps redrive's own load from making a working app look down.
//!
//! A server that limits its connections, or serves few at a time, may have no room for the check. So after such a
//! failure no consumer sends it anything new, and it is asked again as each request ends, and at last with none open.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::app_queue::AppQueue;
use super::pool::Pool;
use crate::app::answer::Answer;
use crate::policy::Outcome;
use crate::util::LogThrottle;

/// After a refusal, the wait for a request to end, unless requests take longer anyway, or the app seems full.
const PATIENCE: Duration = Duration::from_secs(2);
/// A check that is refused this often, although a request made room each time, is meant.
const REFUSALS: u32 = 4;
/// For the server to notice that connections have closed, or for a descriptor to be free.
const MOMENT: Duration = Duration::from_millis(30);
/// A check that keeps failing holds up the other consumers only now and then.
const BETWEEN_HOLDS: Duration = Duration::from_secs(3);
const TELL_AFTER: Duration = Duration::from_secs(10);

/// A process's load on each address.
#[derive(Default)]
pub struct Loads(Mutex<HashMap<String, Arc<Load>>>);

/// One consumer's part in a load.
pub struct Sender {
    pub pool: Pool,
    /// Called when it may send again.
    pub has_room: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
pub struct Load {
    senders: Mutex<Vec<Weak<Sender>>>,
    in_flight: AtomicUsize,
    /// How many were in flight when a request was last refused as busy.
    refused_among: AtomicUsize,
    last_took_ms: AtomicU64,
    queue: AppQueue,
    ended: Notify,
    holds: AtomicUsize,
    /// The last of each name.
    checks: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Check>>>>>,
    long_waits: LogThrottle,
}

struct Check {
    began: Instant,
    answer: Answer,
    no_hold_until: Instant,
}

/// Nothing new is sent until it is dropped.
struct Hold<'a>(&'a Load);

/// Counts a request until it is dropped.
pub struct InFlight<'a>(&'a Load, Instant);

impl Loads {
    pub fn join(&self, sender: &Arc<Sender>) -> Arc<Load> {
        let load = self.0.lock().entry(sender.pool.address.to_string()).or_default().clone();
        load.senders.lock().retain(|sender| sender.strong_count() > 0);
        load.senders.lock().push(Arc::downgrade(sender));
        load
    }
}

impl<'a> Hold<'a> {
    fn new(load: &'a Load) -> Self {
        load.holds.fetch_add(1, Relaxed);
        Self(load)
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.holds.fetch_sub(1, Relaxed);
        self.0.senders().for_each(|sender| (sender.has_room)());
    }
}

impl InFlight<'_> {
    pub fn answered(self, answer: &Answer, timeout: Duration) {
        let Self(load, began) = self;
        if answer.status.is_none() {
            return;
        }
        if matches!(answer.outcome, Outcome::NotNow { .. }) {
            load.refused_among.store(load.in_flight.load(Relaxed), Relaxed);
        }
        load.queue.answered(began, timeout);
    }

    pub fn moved_up_at(&self) -> Option<Instant> {
        self.0.queue.moved_up_at(self.1)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let Self(load, began) = self;
        load.in_flight.fetch_sub(1, Relaxed);
        load.last_took_ms.store(began.elapsed().as_millis() as u64, Relaxed);
        if load.is_checked_alone() {
            load.ended.notify_waiters();
        }
    }
}

impl Load {
    pub fn add(&self) -> InFlight<'_> {
        self.in_flight.fetch_add(1, Relaxed);
        InFlight(self, Instant::now())
    }

    pub fn is_checked_alone(&self) -> bool {
        self.holds.load(Relaxed) > 0
    }

    /// Those who ask by one `name` at the same time share an answer.
    pub async fn check<F: Future<Output = Answer>>(&self, name: &str, ask: impl Fn() -> F) -> Answer {
        let (asked, last) = (Instant::now(), self.checks.lock().entry(name.to_owned()).or_default().clone());
        let mut last = last.lock().await;
        if let Some(last) = last.as_ref().filter(|last| last.began >= asked) {
            return last.answer.clone();
        }
        let began = Instant::now();
        let (answer, no_hold_until) = match last.as_ref().filter(|last| began < last.no_hold_until) {
            Some(last) => (ask().await, last.no_hold_until),
            None => {
                let answer = self.ask_until_certain(ask).await;
                (answer, Instant::now() + BETWEEN_HOLDS.max(4 * began.elapsed()))
            }
        };
        let no_hold_until = if answer.outcome == Outcome::Accepted { began } else { no_hold_until };
        last.insert(Check { began, answer, no_hold_until }).answer.clone()
    }

    async fn ask_until_certain<F: Future<Output = Answer>>(&self, ask: impl Fn() -> F) -> Answer {
        let (is_idle, mut refusals, mut hold) = (|| self.in_flight.load(Relaxed) == 0, 0, None);
        let connections = || self.senders().map(|sender| sender.pool.idle_connections()).sum::<usize>();
        loop {
            let was_alone = is_idle() && connections() <= 1;
            let answer = ask().await;
            let patience = match answer.outcome {
                _ if answer.was_not_tried() => {
                    sleep(MOMENT).await;
                    continue;
                }
                _ if was_alone && is_idle() && connections() == 0 => return answer,
                Outcome::TimedOut => Duration::MAX,
                Outcome::NotNow { .. } | Outcome::Lost if refusals < REFUSALS => {
                    refusals += 1;
                    self.patience()
                }
                _ => return answer,
            };
            hold.get_or_insert_with(|| Hold::new(self));
            self.senders().for_each(|sender| sender.pool.close_idle());
            if !is_idle() && timeout(patience, self.end_of_a_request(&answer)).await.is_err() {
                return answer;
            }
            if answer.outcome == Outcome::TimedOut || refusals > 1 || (is_idle() && connections() == 0) {
                sleep(MOMENT).await;
            }
        }
    }

    fn patience(&self) -> Duration {
        let seems_full = (2..=2 * self.in_flight.load(Relaxed)).contains(&self.refused_among.load(Relaxed));
        if seems_full {
            Duration::MAX
        } else {
            PATIENCE.max(2 * Duration::from_millis(self.last_took_ms.load(Relaxed)))
        }
    }

    async fn end_of_a_request(&self, check: &Answer) {
        let mut ended = std::pin::pin!(self.ended.notified());
        while timeout(TELL_AFTER, &mut ended).await.is_err() {
            if self.long_waits.is_due() {
                warn!(
                    cause = check.cause(),
                    "the health check fails while requests are open, which may leave the app no room for it; nothing \
                     new is sent until one ends"
                );
            }
        }
    }

    fn senders(&self) -> impl Iterator<Item = Arc<Sender>> {
        Vec::from_iter(self.senders.lock().iter().filter_map(Weak::upgrade)).into_iter()
    }
}
