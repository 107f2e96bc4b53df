//! Moves the entries that an `rm` removed from the history back to the DLQ.

use anyhow::{Context, ensure};
use serde::Serialize;

use super::history::{History, Intent};
use super::plan::{Ending, Plan, PlannedEntry};
use super::selection::Selection;
use crate::nats::{BRIEFLY, retry};
use crate::store::history_stream::{Action, HistoryStream};
use crate::store::{Dlq, EntryStore, Put, Record};

pub struct Restore {
    /// The `rm`.
    pub action: Action,
    /// The copies that the history still has.
    pub plan: Plan,
    dlq: Dlq,
    history: History,
    copies: EntryStore,
}

#[derive(Default, Serialize)]
pub struct Restored {
    pub restored: u64,
    pub already_there: u64,
}

impl Restore {
    pub async fn prepare(dlq: &Dlq, number: u64) -> anyhow::Result<Self> {
        let history = History::require(HistoryStream::beside(dlq)).await?;
        let action = history.stream.action(number).await?.with_context(|| {
            format!("the history has no action {number}, or no longer; `redrive history` lists the ones that it has")
        })?;
        let name = &action.started.action;
        ensure!(name == "rm", "action {number} is `{name}`, and only `rm` can be undone; see `redrive history`");
        ensure!(!action.started.forever, "action {number} was `rm --forever`, which keeps no copy");
        let copies = history.stream.removed_by(number);
        let plan = Plan::make(&copies, &Selection { after: number, ..Selection::default() }, |_| true).await?;
        Ok(Self { action, plan, dlq: dlq.clone(), history, copies })
    }

    /// `progress` is told how many so far. After `stop`, no more are begun.
    pub async fn run(&self, stop: impl Future, mut progress: impl FnMut(u64)) -> (Restored, Ending) {
        let (mut totals, Action { number, .. }) = (Restored::default(), &self.action);
        let selection = format!("what action {number} removed");
        let recording = match self.history.begin(Intent { selection, ..Intent::of("restore", &self.plan) }).await {
            Ok(recording) => recording,
            Err(error) => return (totals, Ending::failed(error)),
        };
        let count = |put| {
            match put {
                Some(Put::Stored(_)) => totals.restored += 1,
                Some(_) => totals.already_there += 1,
                None => {}
            }
            progress(totals.restored + totals.already_there);
        };
        let ending = self.plan.apply(stop, |planned| self.move_back(planned), count).await;
        recording.end(totals.restored, &totals, ending.cause()).await;
        (totals, ending)
    }

    /// The copy goes, so that a second restore cannot bring back what has been replayed or erased since.
    async fn move_back(&self, planned: PlannedEntry) -> anyhow::Result<Option<Put>> {
        let Some((copy, message)) = planned.load(&self.copies).await? else { return Ok(None) };
        // Its key has gone on since.
        let record = Record { holds_key: false, ..copy.head.record.clone() };
        let put = retry(BRIEFLY, || self.dlq.put_entry(&record, &message)).await?;
        retry(BRIEFLY, || self.copies.remove(&copy)).await?;
        Ok(Some(put))
    }
}
