//! Writes an export into a DLQ: in order, and each death once.

#[cfg(test)]
mod fuzz;
mod parse;
mod read;
mod split;

use std::io::Read;

use futures_util::future::{join_all, try_join_all};
use serde::Serialize;

use self::read::Item;
use crate::nats::{BRIEFLY, Error, Lookup, retry};
use crate::store::{Dlq, Head, Put, Record};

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

/// What writing an entry will take.
enum Way {
    Needless,
    /// One publish, so the server stores it in the order in which it was sent.
    Direct,
    /// Several round trips, during which later entries would overtake it.
    Alone,
}

impl<'a> Import<'a> {
    pub fn new(dlq: &'a Dlq) -> Self {
        Self { dlq, totals: Totals::default() }
    }

    /// Stops at the first entry that cannot be read or stored. The DLQ must exist.
    pub async fn run(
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
        let ways = try_join_all(batch.iter().map(|item| way(self.dlq, item))).await?;
        let mut together = Vec::new();
        for (item, way) in batch.iter().zip(ways) {
            match way {
                Way::Needless => self.totals.already_there += 1,
                Way::Direct => together.push(item),
                Way::Alone => {
                    self.put(&std::mem::take(&mut together)).await?;
                    self.put(&[item]).await?;
                }
            }
        }
        self.put(&together).await
    }

    /// Hears every answer before it reports an error, so that the totals are true.
    async fn put(&mut self, items: &[&Item]) -> anyhow::Result<()> {
        let dlq = self.dlq;
        let puts = items.iter().map(|&Item { record, message, .. }| {
            retry(BRIEFLY, move || dlq.put_unless(record, message, None, move |stored| is_twin(record, stored)))
        });
        let mut outcome = Ok(());
        for (item, result) in items.iter().zip(join_all(puts).await) {
            match result {
                Ok(Put::Stored(_)) => self.totals.imported += 1,
                Ok(Put::AlreadyThere(_) | Put::Repeated) => self.totals.already_there += 1,
                Err(error) => outcome = outcome.and(Err(error.context(format!("line {}", item.line)))),
            }
        }
        outcome
    }
}

async fn way(dlq: &Dlq, Item { record, message, .. }: &Item) -> Result<Way, Error> {
    let subject = dlq.subject(record);
    let Some(last) = retry(BRIEFLY, || dlq.js.get(&dlq.stream, Lookup::Last(&subject))).await? else {
        let (head, _) = Head::lay_out(record, message, dlq.js.client.max_payload());
        return Ok(if head.parts.is_some() { Way::Alone } else { Way::Direct });
    };
    let last = dlq.read(&last).and_then(Result::ok);
    Ok(if last.is_some_and(|last| is_twin(record, &last.head.record) && last.stands_for(record)) {
        Way::Needless
    } else {
        Way::Alone
    })
}

/// Stricter than [`Record::is_same_death`], whose guess would merge two entries that the export holds apart.
fn is_twin(record: &Record, stored: &Record) -> bool {
    record.origin.published == stored.origin.published
        && (record.origin.published.is_some() || record.died == stored.died)
}
