//! A shortage of file descriptors, which is redrive's own trouble and not the app's.
//!
//! The limit is learned by meeting it. The connections to the apps then give way for a while, the most numerous first,
//! so that the admin port and a reconnect to NATS find a descriptor.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::warn;

use crate::util::LogThrottle;

const RESERVE: usize = 8;
/// Then the limit is tried again.
const LASTS: Duration = Duration::from_secs(10);
/// `ENFILE` and `EMFILE`.
const TOO_MANY_OPEN_FILES: [i32; 2] = [23, 24];

/// Shared by a process's pools.
#[derive(Clone, Default)]
pub struct Descriptors(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    pools: Vec<Weak<()>>,
    /// Until when it lasts, and how many connections each pool may have.
    shortage: Option<(Instant, usize)>,
    log: LogThrottle,
}

/// A pool has one, and each of its connections, or processes, a clone.
#[derive(Clone)]
pub struct Counted(Arc<()>);

impl Counted {
    pub fn connections(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

impl Descriptors {
    pub fn add_pool(&self) -> Counted {
        let (counted, pools) = (Arc::new(()), &mut self.0.lock().pools);
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(&counted));
        Counted(counted)
    }

    /// How many connections a pool may have, while there is a shortage.
    pub fn max_connections(&self, now: Instant) -> Option<usize> {
        self.0.lock().shortage.filter(|(until, _)| now < *until).map(|(_, max)| max)
    }

    /// Tells whether a shortage is why a connection failed. A name's look-up does not say so, hence the test.
    pub fn explain(&self, error: &io::Error) -> bool {
        let is_shortage =
            |error: &io::Error| error.raw_os_error().is_some_and(|code| TOO_MANY_OPEN_FILES.contains(&code));
        if !is_shortage(error) && !std::os::unix::net::UnixDatagram::unbound().is_err_and(|error| is_shortage(&error)) {
            return false;
        }
        let mut state = self.0.lock();
        let open: Vec<usize> = state.pools.iter().map(|pool| pool.strong_count().saturating_sub(1)).collect();
        let frees_enough = |max: &usize| open.iter().map(|open| open.saturating_sub(*max)).sum::<usize>() >= RESERVE;
        let max = (1..open.iter().copied().max().unwrap_or(0)).rev().find(frees_enough).unwrap_or(1);
        state.shortage = Some((Instant::now() + LASTS, max));
        if state.log.is_due() {
            warn!(
                limit = max,
                "redrive has run out of file descriptors, so it sends fewer requests at once; the app is not at fault, and \
                 no attempt is spent. Raise redrive's limit on open files (ulimit -n), or lower REDRIVE_CONCURRENCY"
            );
        }
        true
    }
}
