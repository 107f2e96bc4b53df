//! Writes an export into a DLQ: in order, and each dead letter once.

#[cfg(test)]
mod fuzz;
mod parse;
mod read;
mod split;

use std::io::Read;

use futures_util::future::{join_all, try_join_all};
use serde::Serialize;

use self::read::Item;
use super::history::{History, Intent};
use crate::nats::{BRIEFLY, Error, Lookup, retry};
use crate::store::history_stream::HistoryStream;
use crate::store::{Dlq, Head, Put};

#[derive(Clone, Copy, Default, Serialize)]
pub struct Totals {
    pub imported: u64,
    pub already_there: u64,
}

pub struct Import<'a> {
    dlq: &'a Dlq,
    /// What has been done so far, also after an error.
    pub totals: Totals,
}

/// How an entry has to be written.
enum WriteMode {
    /// The DLQ has it already.
    Skip,
    /// One publish, so the server stores it in the order in which it was sent.
    Pipelined,
    /// Several round trips, during which later entries would overtake it.
    Sequential,
}

impl<'a> Import<'a> {
    pub fn new(dlq: &'a Dlq) -> Self {
        Self { dlq, totals: Totals::default() }
    }

    /// Stops at the first entry that cannot be read or stored. The DLQ must exist. `source` is for the history.
    pub async fn run(
        &mut self,
        source: String,
        input: impl Read + Send + 'static,
        progress: impl FnMut(Totals),
    ) -> anyhow::Result<()> {
        let history = History::open(HistoryStream::beside(self.dlq)).await?;
        let recording = history.begin(Intent { action: "import", selection: source, ..Intent::default() }).await?;
        let result = self.write_all(input, progress).await;
        let stopped = result.as_ref().err().map(|error| format!("{error:#}"));
        recording.end(self.totals.imported, &self.totals, stopped).await;
        result
    }

    async fn write_all(
        &mut self,
        input: impl Read + Send + 'static,
        mut progress: impl FnMut(Totals),
    ) -> anyhow::Result<()> {
        let (sender, mut batches) = tokio::sync::mpsc::channel(1);
        // Off this thread, so that a slow pipe does not leave the server's pings unanswered.
        let reader =
            tokio::task::spawn_blocking(move || read::batches(input, |batch| sender.blocking_send(batch).is_ok()));
        while let Some(batch) = batches.recv().await {
            self.write(&batch).await?;
            progress(self.totals);
        }
        reader.await?
    }

    async fn write(&mut self, batch: &[Item]) -> anyhow::Result<()> {
        let modes = try_join_all(batch.iter().map(|item| write_mode(self.dlq, item))).await?;
        let mut pipelined = Vec::new();
        for (item, mode) in batch.iter().zip(modes) {
            match mode {
                WriteMode::Skip => self.totals.already_there += 1,
                WriteMode::Pipelined => pipelined.push(item),
                WriteMode::Sequential => {
                    self.put(&std::mem::take(&mut pipelined)).await?;
                    self.put(&[item]).await?;
                }
            }
        }
        self.put(&pipelined).await
    }

    /// Waits for every answer before it reports an error, so that the totals are true.
    async fn put(&mut self, items: &[&Item]) -> anyhow::Result<()> {
        let dlq = self.dlq;
        let puts =
            items.iter().map(|&Item { record, message, .. }| retry(BRIEFLY, move || dlq.put_entry(record, message)));
        let mut outcome = Ok(());
        for (item, result) in items.iter().zip(join_all(puts).await) {
            match result {
                Ok(Put::Stored(_)) => self.totals.imported += 1,
                Ok(Put::AlreadyThere(_) | Put::Repeated(_)) => self.totals.already_there += 1,
                Err(error) => outcome = outcome.and(Err(error.context(format!("line {}", item.line)))),
            }
        }
        outcome
    }
}

async fn write_mode(dlq: &Dlq, Item { record, message, .. }: &Item) -> Result<WriteMode, Error> {
    let subject = dlq.subject(record);
    let Some(last) = retry(BRIEFLY, || dlq.js.get(&dlq.stream, Lookup::Last(&subject))).await? else {
        let (head, _) = Head::lay_out(record, message, dlq.js.client.max_payload());
        return Ok(if head.parts.is_some() { WriteMode::Sequential } else { WriteMode::Pipelined });
    };
    let last = dlq.read(&last).and_then(Result::ok);
    Ok(if last.is_some_and(|last| record.is_same_entry(&last.head.record) && last.supersedes(record)) {
        WriteMode::Skip
    } else {
        WriteMode::Sequential
    })
}
