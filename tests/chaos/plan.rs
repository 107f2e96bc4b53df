//! Which faults come, and when. It follows from the seed alone.

use std::time::Duration;

use nix::sys::signal::Signal::{self, SIGKILL, SIGSTOP, SIGTERM};

use crate::world::ACK_WAIT_MILLIS;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Sidecar(Signal),
    Watcher(Signal),
    App(Signal),
    Replay(Signal),
    Server(Signal),
    OutageOfOneApp,
    OutageOfAllApps,
    OutageEveryOtherSecond,
    TenantBusy,
    TenantThrottled,
    StreamStepDown,
    ConsumerStepDown,
    MetaStepDown,
    RollingRestart,
    LinkCut,
    LinkDelayed,
    LinkSilent,
    DlqFull,
    DlqLeaderless,
    DlqDeleted,
    RetryFull,
    RetryLeaderless,
    RetryStepDown,
    RetryUnwritable,
}

pub struct Planned {
    pub at: Duration,
    pub fault: Fault,
    /// Picks the victim.
    pub choice: usize,
    /// Longer than `ack_wait`.
    pub length: Duration,
}

/// Faults are dealt from a shuffled deck, so that even a short run meets every kind.
fn deck() -> Vec<Fault> {
    use Fault::*;
    let signals = [SIGKILL, SIGTERM, SIGSTOP].into_iter();
    let mut deck: Vec<_> = signals.flat_map(|s| [Sidecar(s), Watcher(s), App(s), Replay(s), Server(s)]).collect();
    deck.extend([Sidecar(SIGKILL), OutageOfOneApp, OutageOfAllApps, MetaStepDown, DlqFull, DlqLeaderless, LinkSilent]);
    deck.extend([StreamStepDown, ConsumerStepDown, LinkCut, LinkDelayed].repeat(3));
    deck.extend([LinkSilent, DlqFull, OutageOfAllApps]);
    deck.extend([OutageEveryOtherSecond, TenantBusy, TenantBusy, TenantThrottled]);
    deck.extend([RetryFull, RetryLeaderless, RetryStepDown, RetryUnwritable]);
    deck
}

pub fn plan(seed: u64, seconds: u64) -> Vec<Planned> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (count, mut faults) = ((seconds * 5 / 3) as usize, Vec::new());
    while faults.len() < count {
        let mut deck = deck();
        if !faults.is_empty() {
            // Each costs an election, and a cluster that seldom serves would show little of redrive.
            deck.retain(|fault| {
                !matches!(fault, Fault::Server(_) | Fault::DlqLeaderless | Fault::RetryLeaderless) || rng.u8(..3) == 0
            });
        }
        rng.shuffle(&mut deck);
        faults.extend(deck);
    }
    faults.truncate(count);
    // Once each, and early: one takes long, and the other erases evidence.
    for fault in [Fault::RollingRestart, Fault::DlqDeleted] {
        faults.insert(rng.usize(count / 8..=count / 3), fault);
    }
    let slot = seconds * 1000 / faults.len() as u64;
    let planned = |(fault, index)| Planned {
        at: Duration::from_millis(index * slot + rng.u64(..=slot)),
        fault,
        choice: rng.usize(..1 << 16),
        length: Duration::from_millis(ACK_WAIT_MILLIS + rng.u64(300..1500)),
    };
    faults.into_iter().zip(0u64..).map(planned).collect()
}
