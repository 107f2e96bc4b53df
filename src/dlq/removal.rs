//! Deletes dead letters. Where there is a history, each is first copied to it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use anyhow::anyhow;
use serde::Serialize;

use super::history::{History, Intent};
use super::plan::{Ending, Plan, PlannedEntry};
use crate::nats::{BRIEFLY, Error, retry};
use crate::store::history_stream::HistoryStream;
use crate::store::{Dlq, EntryStore, NoRoom};

const OTHERWISE: &str = ". Mend that, or delete without a copy: `redrive dlq rm --forever`";

pub struct Removal {
    pub plan: Plan,
    dlq: Dlq,
    history: History,
    forever: bool,
}

#[derive(Serialize)]
pub struct Removed {
    pub selected: u64,
    pub deleted: u64,
    /// The action whose number brings them back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<u64>,
}

impl Removal {
    pub async fn prepare(dlq: &Dlq, plan: Plan, forever: bool) -> Result<Self, Error> {
        Ok(Self { plan, dlq: dlq.clone(), history: History::open(HistoryStream::beside(dlq)).await?, forever })
    }

    /// For how long they can be restored, if they can. Zero is for ever.
    pub fn kept_for(&self) -> Option<Duration> {
        self.history.keeps_for.filter(|_| !self.forever)
    }

    /// It erases, but the history may have copies from an earlier `rm`.
    pub fn leaves_earlier_copies(&self) -> bool {
        self.forever && self.history.keeps_for.is_some()
    }

    /// Deletes the entries that are still there. `progress` is told how many so far. After `stop`, no more are begun.
    pub async fn run(&self, stop: impl Future, mut progress: impl FnMut(u64)) -> (Removed, Ending) {
        let mut removed = Removed { selected: self.plan.len(), deleted: 0, restore: None };
        let mut intent = Intent { forever: self.forever, ..Intent::of("rm", &self.plan) };
        if self.forever {
            intent.selection = self.plan.selection.without_texts().to_string();
        }
        let recording = match self.kept_for() {
            Some(_) => self.history.begin_recorded(intent).await.map_err(|error| anyhow!("{error:#}{OTHERWISE}")),
            None => self.history.begin(intent).await,
        };
        let recording = match recording {
            Ok(recording) => recording,
            Err(error) => return (removed, Ending::failed(error)),
        };
        removed.restore = recording.number.filter(|_| !self.forever);
        let copies = &removed.restore.map(|action| self.history.stream.removed_by(action));
        let remove = |planned: PlannedEntry| async move {
            match copies {
                Some(copies) => self.copy_and_remove(planned, copies).await,
                None => retry(BRIEFLY, || planned.remove(&self.dlq)).await,
            }
        };
        let count = |was_there| {
            removed.deleted += u64::from(was_there);
            progress(removed.deleted);
        };
        let ending = self.plan.apply(stop, remove, count).await;
        recording.end(removed.deleted, &removed, ending.cause()).await;
        (removed, ending)
    }

    async fn copy_and_remove(&self, planned: PlannedEntry, copies: &EntryStore) -> anyhow::Result<bool> {
        let Some((entry, message)) = planned.load(&self.dlq).await? else { return Ok(false) };
        let record = &entry.head.record;
        let copy = retry(BRIEFLY, || copies.put_entry(record, &message)).await.map_err(|error| {
            let cause = error.downcast_ref().map_or(format!("{error:#}"), |full: &NoRoom| full.cause.clone());
            anyhow!("cannot keep a copy in {}: {cause}{OTHERWISE}", copies.stream)
        })?;
        let tries = AtomicU32::new(0);
        let remove = || {
            tries.fetch_add(1, Relaxed);
            self.dlq.remove(&entry)
        };
        // After a try that got no answer, it was most likely this command that removed it.
        if retry(BRIEFLY, remove).await? || tries.into_inner() > 1 {
            return Ok(true);
        }
        // Another command took it first, so a restore must not bring it back.
        if let Some((copy, _)) = retry(BRIEFLY, || copies.load(copy.number(), None)).await? {
            retry(BRIEFLY, || copies.remove(&copy)).await?;
        }
        Ok(false)
    }
}
