//! Stops writes at nine tenths of a stream's limit, so that the server never has to refuse one.
//!
//! Up to 2.12, each replica decides for itself whether a write fits, and a new limit reaches each at its own time. So
//! raising the limit of a stream that is refusing writes sets its replicas apart, and confirmed messages vanish. And
//! 2.9 takes a message that nearly fits, and drops the oldest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use tokio::sync::{Mutex, OwnedRwLockReadGuard, RwLock};

use crate::nats::info::{StreamInfo, limit};
use crate::nats::{Error, JetStream, UNTIL_ANSWERED};

/// How soon a new limit, or new room, is noticed.
const FRESH: Duration = Duration::from_secs(1);
/// Between two looks, a process takes this fraction of what is left, so that many can write at once.
const SHARES: u64 = 16;

#[derive(Clone, Default)]
pub struct Capacity {
    last: Arc<Mutex<Option<Usage>>>,
    /// Shared by the writes that are under way. A look waits for them, or it would not count them.
    writing: Arc<RwLock<()>>,
}

/// Kept until the write is over. Where there is no limit, nothing needs to wait for that.
pub type Claim = Option<OwnedRwLockReadGuard<()>>;

struct Usage {
    ended: Instant,
    /// In bytes and in messages.
    budgets: Result<[Budget; 2], Error>,
}

#[derive(Clone, Copy)]
struct Budget {
    usable: u64,
    /// Of what is usable.
    free: u64,
    /// What this process may take before it looks again.
    share: u64,
}

/// How much of a limit is used before writes stop.
pub fn usable(limit: u64) -> u64 {
    limit - limit / 10
}

impl Capacity {
    /// Takes room for a write, or gives [`Error::Full`] or [`Error::NeverFits`].
    pub async fn claim(&self, js: &JetStream, stream: &str, bytes: usize, messages: usize) -> Result<Claim, Error> {
        let (asked, needs) = (Instant::now(), [bytes as u64, messages as u64]);
        let mut last = self.last.lock().await;
        let usage = match last.take().filter(|usage| usage.decides(asked, needs)) {
            Some(usage) => usage,
            None => {
                let _quiet = self.writing.write().await;
                Usage { budgets: budgets(js, stream).await, ended: Instant::now() }
            }
        };
        let budgets = last.insert(usage).budgets.as_mut().map_err(|error| error.clone())?;
        if needs[0] > budgets[0].usable {
            return Err(Error::NeverFits(ByteSize(needs[0])));
        }
        if budgets.iter().zip(needs).any(|(budget, need)| need > budget.free) {
            return Err(Error::Full);
        }
        if budgets.iter().all(|budget| budget.usable == u64::MAX) {
            return Ok(None);
        }
        for (budget, need) in budgets.iter_mut().zip(needs) {
            budget.free -= need;
            budget.share = budget.share.saturating_sub(need);
        }
        Ok(Some(self.writing.clone().read_owned().await))
    }
}

impl Usage {
    /// Whether it is enough to grant or refuse a claim.
    fn decides(&self, asked: Instant, needs: [u64; 2]) -> bool {
        let Ok(budgets) = &self.budgets else { return asked <= self.ended };
        let mut pairs = budgets.iter().zip(needs);
        self.ended.elapsed() < FRESH
            && (pairs.clone().any(|(budget, need)| need > budget.free)
                || pairs.all(|(budget, need)| need <= budget.share))
    }
}

impl Budget {
    const UNLIMITED: Self = Self { usable: u64::MAX, free: u64::MAX, share: u64::MAX };

    fn new(max: i64, used: u64) -> Self {
        limit(max).map_or(Self::UNLIMITED, |max| Self {
            usable: usable(max),
            free: usable(max).saturating_sub(used),
            share: max.saturating_sub(used) / SHARES,
        })
    }
}

async fn budgets(js: &JetStream, stream: &str) -> Result<[Budget; 2], Error> {
    match UNTIL_ANSWERED.run(|| js.stream(stream), |_| false).await {
        Ok(Some(StreamInfo { config, state, .. })) if config.discard == "new" => {
            Ok([Budget::new(config.max_bytes, state.bytes), Budget::new(config.max_msgs, state.messages)])
        }
        Ok(Some(_)) | Err(Error::Denied { .. }) => Ok([Budget::UNLIMITED; 2]),
        Ok(None) => Err(Error::NoResponders(stream.into())),
        Err(error) => Err(error),
    }
}
