//! Takes messages out of the retry queue before their time: to their replay queue, or to the DLQ.
//!
//! Each is copied, confirmed and then deleted, while sidecars may be promoting the same entries.

use serde::Serialize;

use super::history::{History, Intent};
use super::plan::{Ending, Plan, PlannedEntry};
use crate::message::Time;
use crate::nats::{BRIEFLY, retry};
use crate::store::history_stream::HistoryStream;
use crate::store::{Dlq, Entry, EntryKind, Notices, Parked, Promotion, Put, Record, ReplayStream, RetryStream};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Now,
    GiveUp,
}

impl Action {
    pub fn command(self) -> &'static str {
        match self {
            Self::Now => "retry now",
            Self::GiveUp => "retry give-up",
        }
    }
}

/// What became of one entry.
#[derive(Clone, Copy)]
enum Move {
    Done,
    /// It is a dead letter now, but a sidecar had just taken it too.
    AlsoRetried,
    /// A sidecar or another command had taken it.
    Skipped,
    /// It is parked in order, and a dead letter holds its key, or no sidecar that keeps the order is running.
    LeftInOrder,
}

#[derive(Default, Serialize)]
pub struct Totals {
    pub selected: u64,
    pub moved: u64,
    pub skipped: u64,
    /// A part of `moved`.
    pub also_retried: u64,
    pub left_in_order: u64,
}

impl Totals {
    fn add(&mut self, result: Move) {
        match result {
            Move::Done => self.moved += 1,
            Move::AlsoRetried => (self.moved, self.also_retried) = (self.moved + 1, self.also_retried + 1),
            Move::Skipped => self.skipped += 1,
            Move::LeftInOrder => self.left_in_order += 1,
        }
    }
}

pub struct Mover {
    pub retries: RetryStream,
    pub replays: ReplayStream,
    pub dlq: Dlq,
}

impl Mover {
    /// `progress` is told how many have been dealt with. After `stop`, no more are begun.
    pub async fn run(
        &self,
        action: Action,
        plan: &Plan,
        stop: impl Future,
        mut progress: impl FnMut(u64),
    ) -> anyhow::Result<(Totals, Ending)> {
        let history = History::open(HistoryStream::beside(&self.dlq)).await?;
        let recording = history.begin(Intent::of(action.command(), plan)).await?;
        let mut totals = Totals { selected: plan.len(), ..Totals::default() };
        let take = |planned| async move {
            match action {
                Action::Now => self.promote(planned).await,
                Action::GiveUp => self.give_up(planned).await,
            }
        };
        let count = |result| {
            totals.add(result);
            progress(totals.moved + totals.skipped + totals.left_in_order);
        };
        let ending = plan.apply(stop, take, count).await;
        recording.end(totals.moved, &totals, ending.cause()).await;
        Ok((totals, ending))
    }

    async fn promote(&self, planned: PlannedEntry) -> anyhow::Result<Move> {
        let Some((entry, message)) = planned.load(&self.retries).await? else { return Ok(Move::Skipped) };
        if entry.head.record.parked.is_some() {
            return Ok(if self.wake(&entry, true).await? { Move::Done } else { Move::LeftInOrder });
        }
        Ok(match retry(BRIEFLY, || self.retries.promote(&entry, &message, &self.replays)).await? {
            Promotion::Done => Move::Done,
            Promotion::DoneByAnother => Move::Skipped,
        })
    }

    /// The dead letter stays even if a sidecar was quicker. Had that retry failed for good meanwhile, the sidecar
    /// would have found this entry and written none, so deleting it could lose the message.
    async fn give_up(&self, planned: PlannedEntry) -> anyhow::Result<Move> {
        let Some((entry, message)) = planned.load(&self.retries).await? else { return Ok(Move::Skipped) };
        let record =
            Record { kind: EntryKind::Dead, died: Time::now(), wait: None, parked: None, ..entry.head.record.clone() };
        let put = retry(BRIEFLY, || self.dlq.put(&record, &message)).await?;
        let removed = retry(BRIEFLY, || self.retries.remove(&entry)).await?;
        if entry.head.record.parked == Some(Parked::Head) {
            self.wake(&entry, false).await?;
        }
        Ok(match (removed, put) {
            (true, _) if self.is_being_promoted(&entry).await? => Move::AlsoRetried,
            (true, _) => Move::Done,
            (false, Put::Stored(_)) => Move::AlsoRetried,
            (false, _) => Move::Skipped,
        })
    }

    /// A parked message must not pass through the replay queue, which keeps no order. So its sidecar is told instead.
    async fn wake(&self, entry: &Entry, now: bool) -> anyhow::Result<bool> {
        let Record { key: Some(key), parked, .. } = &entry.head.record else { return Ok(false) };
        let (link, scope) = (self.retries.js.raw_link().await?, entry.head.record.scope());
        Ok(Notices::new(link, self.retries.namespace(), &scope)
            .wake(key.id(), now && *parked == Some(Parked::Head))
            .await?)
    }

    /// Whether a sidecar or a command has copied it to the replay queue, and had yet to delete it here.
    async fn is_being_promoted(&self, entry: &Entry) -> anyhow::Result<bool> {
        let record = &entry.head.record;
        let queued = retry(BRIEFLY, || self.replays.find_all(record)).await?;
        Ok(queued.iter().any(|queued| queued.head.record.died == record.died))
    }
}
