//! Counts each consumer's dead letters, while a page is open.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::demand::Demand;
use crate::config::Scope;
use crate::console::backend::Backend;
use crate::dlq::{Selection, groups};

const INTERVAL: Duration = Duration::from_secs(1);
const IDLE_AFTER: Duration = Duration::from_secs(30);
const FIRST_COUNT_WAIT: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub dead_letters: u64,
    pub queued: u64,
}

/// `None` while they are not known: old counts would pass for current ones.
#[derive(Default)]
pub struct Counter(watch::Sender<Option<BTreeMap<Scope, Counts>>>);

impl Counter {
    pub async fn latest(&self) -> Option<BTreeMap<Scope, Counts>> {
        let mut counted = self.0.subscribe();
        let counts = tokio::time::timeout(FIRST_COUNT_WAIT, counted.wait_for(Option::is_some)).await;
        counts.ok()?.ok()?.clone()
    }

    /// Counting reads the whole DLQ, so it is done only after a change, and for a fifth of the time at most.
    pub async fn run(&self, backend: &Backend, demand: &Demand) {
        let mut counted = None;
        loop {
            let start = Instant::now();
            if !demand.is_within(IDLE_AFTER) || self.count(backend, &mut counted).await.is_err() {
                counted = None;
                self.0.send_replace(None);
            }
            tokio::time::sleep((4 * start.elapsed()).clamp(INTERVAL, IDLE_AFTER)).await;
            demand.wait_until_within(if counted.is_some() { Duration::MAX } else { IDLE_AFTER }).await;
        }
    }

    /// `counted` is the state of the streams at the last count.
    async fn count(&self, backend: &Backend, counted: &mut Option<[Option<(u64, u64)>; 2]>) -> anyhow::Result<()> {
        let Backend { js, dlq, replays, scope, .. } = backend;
        let infos = tokio::try_join!(js.stream(&dlq.stream), js.stream(&replays.stream))?;
        let state = [infos.0, infos.1].map(|info| info.map(|info| (info.state.messages, info.state.last_seq)));
        if counted.replace(state) == Some(state) {
            return Ok(());
        }
        let (selection, mut counts) = (Selection { scope: scope.clone(), ..Selection::default() }, BTreeMap::new());
        for group in groups::count(dlq, replays, &selection, |_| {}).await? {
            let sum: &mut Counts = counts.entry(Scope::one(&group.stream, &group.consumer)).or_default();
            sum.dead_letters += group.count;
            sum.queued += group.queued;
        }
        self.0.send_replace(Some(counts));
        Ok(())
    }
}
