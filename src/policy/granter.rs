//! Deals out the permits of `REDRIVE_TOTAL_RATE`, in turn, to the sidecars that have asked for some.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::peers::MAX_SIDECARS;

/// Bursts this long make up for late timers and for the time that asking takes.
const BURST: Duration = Duration::from_millis(40);
const LATE_TIMER: Duration = Duration::from_millis(5);
/// Under about seven a second, one more in a second would be too many, so nothing is made up for.
const SLOW: Duration = Duration::from_millis(140);
/// At a high rate, the permits of this time go out together.
const GATHER: Duration = Duration::from_millis(2);
/// A grant that has not arrived in this time was lost.
const LOST: Duration = Duration::from_millis(700);
const FORGET: Duration = Duration::from_secs(1);
const LOWER_RATE_LASTS: Duration = Duration::from_secs(30);
const LONGEST_GAP: Duration = Duration::from_secs(86_401);
const MAX_AT_ONCE: usize = 100_000;

/// The counts run from the sidecar's start, so that one that is repeated or lost does no harm.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Want {
    pub sidecar: u32,
    pub has: u64,
    pub total: u64,
    /// Between two messages, by its own settings. The longest counts.
    pub gap: Duration,
}

struct Account {
    want: Want,
    heard: Instant,
    granted: u64,
    granted_at: Instant,
}

pub struct Granter {
    gap: Duration,
    /// A longer one that another sidecar has, and when that last asked.
    longest: Option<(Duration, Instant)>,
    /// When there is a permit again.
    pub next: Instant,
    last_round: Instant,
    /// Whose turn it is comes first.
    accounts: VecDeque<Account>,
}

impl Granter {
    pub fn new(gap: Duration, next: Instant) -> Self {
        Self { gap, longest: None, next, last_round: next, accounts: VecDeque::new() }
    }

    pub fn heard(&mut self, now: Instant, want: Want) {
        if want.gap > self.gap && want.gap >= self.gap_at(now) {
            self.longest = Some((want.gap.min(LONGEST_GAP), now));
        }
        if let Some(account) = self.accounts.iter_mut().find(|it| it.want.sidecar == want.sidecar) {
            account.granted = if now >= account.granted_at + LOST { want.has } else { account.granted.max(want.has) };
            (account.want, account.heard) = (want, now);
        } else if self.accounts.len() < MAX_SIDECARS {
            self.accounts.push_back(Account { want, heard: now, granted: want.has, granted_at: now });
        }
    }

    /// Nobody has asked lately, and a successor could give a permit at once.
    pub fn is_idle(&self, now: Instant) -> bool {
        self.accounts.is_empty() && now >= self.next + FORGET
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.accounts.iter().any(Account::waits).then(|| self.next.max(self.last_round + GATHER))
    }

    fn gap_at(&self, now: Instant) -> Duration {
        self.longest.filter(|(_, asked)| now < *asked + LOWER_RATE_LASTS).map_or(self.gap, |(gap, _)| gap)
    }

    /// Each sidecar that gets more now, with its new total.
    pub fn grant(&mut self, now: Instant) -> Vec<(u32, u64)> {
        self.accounts.retain(|account| now < account.heard + FORGET);
        if self.deadline().is_none_or(|due| now < due) {
            return Vec::new();
        }
        let gap = self.gap_at(now);
        let late = if gap < SLOW { BURST.saturating_sub(gap).max(LATE_TIMER) } else { Duration::ZERO };
        (self.next, self.last_round) = (self.next.max(now.checked_sub(late).unwrap_or(now)), now);
        for _ in 0..MAX_AT_ONCE {
            let turn = self.accounts.iter().position(Account::waits).filter(|_| self.next <= now);
            let Some(mut account) = turn.and_then(|index| self.accounts.remove(index)) else { break };
            (account.granted, account.granted_at, self.next) = (account.granted + 1, now, self.next + gap);
            self.accounts.push_back(account);
        }
        let granted = self.accounts.iter().filter(|it| it.granted_at == now && it.granted > it.want.has);
        granted.map(|account| (account.want.sidecar, account.granted)).collect()
    }
}

impl Account {
    fn waits(&self) -> bool {
        self.granted < self.want.total
    }
}
