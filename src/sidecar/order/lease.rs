//! Makes one of a consumer's sidecars the active one.
//!
//! The holder counts its lease from before it sent the renewal, and a standby from after it saw it. So, whatever their
//! clocks say, the one stops some seconds before the other can start.

use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{Instrument, error, info, warn};

use crate::nats::{Error, code};
use crate::store::{Lease, OrderStream};
use crate::util::LogThrottle;

const RENEW_EVERY: Duration = Duration::from_secs(1);
const VALID_FOR: Duration = Duration::from_secs(5);
const TAKEN_AFTER: Duration = Duration::from_secs(8);
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A call that meets an election is never answered.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// With what is wrong between this sidecar's settings and the holder's, if anything.
    Standby(Option<String>),
    Active {
        until: Instant,
    },
    /// Another sidecar has taken it.
    Lost,
}

pub struct LeaseKeeper {
    store: OrderStream,
    own: Lease,
    standing: watch::Sender<Standing>,
    /// Whether the sidecar could do the work.
    is_candidate: watch::Sender<bool>,
    task: JoinSet<()>,
}

impl LeaseKeeper {
    pub fn start(store: OrderStream, own: Lease) -> Self {
        let (standing, is_candidate) = (watch::Sender::new(Standing::Standby(None)), watch::Sender::new(false));
        let (mut task, candidate) = (JoinSet::new(), is_candidate.subscribe());
        let contender = Contender {
            store: store.clone(),
            own: own.clone(),
            standing: standing.clone(),
            troubles: LogThrottle::default(),
        };
        task.spawn(
            async move {
                let revision = contender.acquire(candidate).await;
                contender.keep(revision).await;
            }
            .in_current_span(),
        );
        Self { store, own, standing, is_candidate, task }
    }

    pub fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Standing> {
        self.standing.subscribe()
    }

    /// For a lease that has run out. Tells whether it is still this sidecar's.
    pub async fn wait_for_renewal(&self) -> bool {
        warn!("the lease has not been renewed in time; nothing is sent until it is");
        let is_over = |standing: &Standing| !matches!(standing, Standing::Active { until } if *until <= Instant::now());
        let is_renewed = self.watch().wait_for(is_over).await.is_ok_and(|standing| *standing != Standing::Lost);
        match is_renewed {
            true => info!("the lease is renewed"),
            false => warn!("another sidecar has taken the lease; starting again, as a standby"),
        }
        is_renewed
    }

    pub fn set_candidate(&self, is_candidate: bool) {
        self.is_candidate.send_replace(is_candidate);
    }

    /// Lets a standby take over at once. If this fails, the lease runs out.
    pub async fn give_up(&mut self) {
        self.task.shutdown().await;
        let release = async {
            // A renewal that was under way may yet land.
            while let Ok((revision, lease)) = self.store.lease().await
                && lease.holder == self.own.holder
                && let Ok(None) = self.store.replace_lease(revision, &Lease { holder: String::new(), ..lease }).await
            {
            }
        };
        let _ = timeout(RENEW_EVERY, release).await;
    }
}

struct Contender {
    store: OrderStream,
    own: Lease,
    standing: watch::Sender<Standing>,
    troubles: LogThrottle,
}

impl Contender {
    async fn acquire(&self, is_candidate: watch::Receiver<bool>) -> u64 {
        let (mut seen, mut holder): (Option<(u64, Instant)>, String) = (None, String::new());
        loop {
            let Some((revision, lease)) = self.call(self.store.lease()).await else { continue };
            let (_, since) =
                *seen.insert(seen.filter(|(seen, _)| *seen == revision).unwrap_or((revision, Instant::now())));
            let is_free = lease.holder.is_empty() || lease.holder == self.own.holder || since.elapsed() >= TAKEN_AFTER;
            let difference = self.difference(&lease);
            if is_free && *is_candidate.borrow() {
                if let Some(Some(revision)) = self.write(revision).await {
                    difference.inspect(|it| warn!("{it}; messages from before and after the change are in no order"));
                    return revision;
                }
            } else if !is_free && std::mem::replace(&mut holder, lease.holder.clone()) != lease.holder {
                info!(active = lease.host, "standing by; another sidecar keeps the order");
                let warning =
                    difference.map(|it| format!("{it}, so a takeover would break the order; give all the same"));
                warning.iter().for_each(|warning| error!("{warning}"));
                self.standing.send_replace(Standing::Standby(warning));
            }
            sleep(if is_free { LOOK_EVERY / 10 } else { LOOK_EVERY }).await;
            if is_free && !*is_candidate.borrow() {
                let _ = timeout(LOOK_EVERY, is_candidate.clone().wait_for(|is| *is)).await;
            }
        }
    }

    /// Returns once it is lost.
    async fn keep(&self, mut revision: u64) {
        sleep(RENEW_EVERY).await;
        loop {
            match self.write(revision).await {
                Some(Some(renewed)) => {
                    revision = renewed;
                    sleep(RENEW_EVERY).await;
                }
                // The last renewal may have landed although its answer was lost.
                Some(None) => match self.call(self.store.lease()).await {
                    Some((_, lease)) if lease.holder != self.own.holder => break,
                    Some((found, _)) if found != revision => revision = found,
                    _ => sleep(LOOK_EVERY).await,
                },
                None => {}
            }
        }
        self.standing.send_replace(Standing::Lost);
    }

    async fn write(&self, revision: u64) -> Option<Option<u64>> {
        let until = Instant::now() + VALID_FOR;
        let written = self.call(self.store.replace_lease(revision, &self.own)).await?;
        Some(written.inspect(|_| drop(self.standing.send_replace(Standing::Active { until }))))
    }

    /// After a failure it pauses, and gives `None`.
    async fn call<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Option<T> {
        let error = match timeout(CALL_TIMEOUT, call).await.ok()? {
            Ok(answer) => return Some(answer),
            Err(error) => error,
        };
        if error.is(code::STREAM_NOT_FOUND) || matches!(error, Error::NoResponders(_)) {
            let _ = timeout(CALL_TIMEOUT, self.store.ensure()).await;
        } else if !error.is_transient() && self.troubles.is_due() {
            error!("cannot keep the lease in {}, so nothing is sent: {error}", self.store.stream);
        }
        sleep(LOOK_EVERY).await;
        None
    }

    fn difference(&self, other: &Lease) -> Option<String> {
        let settings = |lease: &Lease| format!("REDRIVE_KEY_FROM={} and REDRIVE_ORDER={}", lease.key_from, lease.order);
        let (theirs, ours) = (settings(other), settings(&self.own));
        (!other.order.is_empty() && theirs != ours)
            .then(|| format!("the lease on {} has {theirs}, and this sidecar {ours}", other.host))
    }
}
