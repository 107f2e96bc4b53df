//! Takes queued replays back: a dead letter returns to the DLQ.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;

use crate::dlq::history::{History, Intent};
use crate::dlq::{Plan, PlannedEntry};
use crate::message::Message;
use crate::nats::{BRIEFLY, Error, retry};
use crate::policy::State;
use crate::store::history_stream::HistoryStream;
use crate::store::replay_queue::{ReplayOutcome, ReplayQueue, Sidecars};
use crate::store::{Dlq, Entry, EntryKind, Notice, Notices, Recalled, Record, ReplayStream};

const STANDSTILL: Duration = Duration::from_secs(1);
/// So many sequences make a notice of at most 84 KiB, and are moved well before their recall ends.
const RECALL_AT_ONCE: usize = 4096;

#[derive(Default, Serialize)]
pub struct Cancelled {
    pub selected: u64,
    pub returned: u64,
    /// They waited to be reprocessed, so their stream has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped: Option<u64>,
}

impl Cancelled {
    pub fn taken(&self) -> u64 {
        self.returned + self.dropped.unwrap_or(0)
    }
}

/// A message that was requeued at a shutdown is live work, not a dead letter.
pub fn is_cancellable(entry: &Entry) -> bool {
    entry.head.record.kind != EntryKind::Requeued
}

/// Takes the planned entries out of the replay queues, except those that the app has. `progress` is told how many so far.
pub async fn cancel(
    dlq: &Dlq,
    replays: &ReplayStream,
    plan: &Plan,
    mut progress: impl FnMut(u64),
) -> anyhow::Result<Cancelled> {
    let history = History::open(HistoryStream::beside(dlq)).await?;
    let recording = history.begin(Intent::of("cancel", plan)).await?;
    let mut totals = Cancelled { selected: plan.len(), ..Cancelled::default() };
    let count = |record: Record| {
        *if record.is_from_its_stream() { totals.dropped.get_or_insert(0) } else { &mut totals.returned } += 1;
        progress(totals.taken());
    };
    let result = take_back(dlq, replays, plan, count).await;
    recording.end(totals.taken(), &totals, result.as_ref().err().map(|error| format!("{error:#}"))).await;
    result.map(|()| totals)
}

/// `taken` is shown each.
pub(super) async fn take_back(
    dlq: &Dlq,
    replays: &ReplayStream,
    plan: &Plan,
    mut taken: impl FnMut(Record),
) -> anyhow::Result<()> {
    for (scope, _) in plan.consumers() {
        let queue = ReplayQueue { store: replays.clone(), scope: scope.clone() };
        // Sidecars take from the front, so starting at the back meets them only once.
        let mut all = plan.numbers(|other| other == scope).into_iter().rev().peekable();
        while all.peek().is_some() {
            let mut sequences: Vec<u64> = all.by_ref().take(RECALL_AT_ONCE).collect();
            sequences.reverse();
            let too_late = recall(&queue, &sequences).await?;
            let is_sending = too_late.is_none() && retry(BRIEFLY, || is_being_sent(&queue)).await?;
            sequences.retain(|sequence| !too_late.iter().any(|too_late| too_late.contains(sequence)));
            for sequences in sequences.rchunks(plan.at_once()) {
                let consumer = if is_sending { retry(BRIEFLY, || queue.consumer()).await? } else { None };
                let last_delivered = consumer.map_or(0, |consumer| consumer.delivered.stream_seq);
                let undelivered = sequences.iter().filter(|sequence| **sequence > last_delivered);
                let moves = undelivered.map(|sequence| take_out(dlq, &queue, plan.entry(*sequence)));
                // One that fails must not cut the others short.
                let (moved, failed): (Vec<_>, Vec<_>) = join_all(moves).await.into_iter().partition(Result::is_ok);
                moved.into_iter().flatten().flatten().for_each(&mut taken);
                failed.into_iter().try_for_each(|failed| failed.map(drop))?;
            }
        }
    }
    Ok(())
}

/// Has the sidecars let go of these, and gives those that the app has. `None` if none answers, as those of the first
/// release do not.
async fn recall(queue: &ReplayQueue, sequences: &[u64]) -> Result<Option<BTreeSet<u64>>, Error> {
    let ReplayQueue { store, scope } = queue;
    if retry(BRIEFLY, || queue.sidecar_status()).await?.is_none() {
        return Ok(None);
    }
    let notice = Notice::Recall { sequences: sequences.to_vec() };
    let answers: Vec<Recalled> = Notices::ask_all(&store.js.client, store.namespace(), scope, &notice).await;
    Ok((!answers.is_empty()).then(|| answers.into_iter().flat_map(|answer| answer.too_late).collect()))
}

/// An app that is healthy may still have told these messages to wait. Then its sidecar holds them, and none moves.
async fn is_being_sent(queue: &ReplayQueue) -> Result<bool, Error> {
    if queue.sidecars().await? != Sidecars::Running(State::Healthy) {
        return Ok(false);
    }
    let standstill = async || {
        let only_waits = queue.sidecar_status().await?.is_some_and(|status| status.in_flight == 0 && status.held > 0);
        let consumer = queue.consumer().await?.filter(|_| only_waits);
        Ok::<_, Error>(consumer.map(|consumer| (consumer.delivered.stream_seq, consumer.num_ack_pending)))
    };
    let Some(before) = standstill().await? else { return Ok(true) };
    tokio::time::sleep(STANDSTILL).await;
    Ok(standstill().await? != Some(before))
}

/// `None` if a sidecar or another command was quicker.
async fn take_out(dlq: &Dlq, queue: &ReplayQueue, planned: PlannedEntry) -> anyhow::Result<Option<Record>> {
    let (replays, link) = (&queue.store, dlq.js.raw_link().await?);
    let Some((entry, message)) = planned.load(replays).await?.filter(|(entry, _)| is_cancellable(entry)) else {
        return Ok(None);
    };
    let record = Record { kind: EntryKind::Dead, ..entry.head.record.clone() };
    if !record.is_from_its_stream() {
        return_to_dlq(dlq, &record, &message, entry.head.record.kind).await?;
    }
    if retry(BRIEFLY, || replays.remove(&entry)).await? {
        let (replay, cancelled) = (ReplayOutcome::name(&record), Some((entry.number, entry.stored)));
        queue.publish_outcome(link, &ReplayOutcome { replay, failure: None, cancelled });
        link.flush().await;
        return Ok(Some(record));
    }
    // A sidecar was quicker. The copy goes only if there is a newer dead letter: a second cancel may be what took it.
    if dlq.find(&Record { replays: record.replays.saturating_add(1), ..record.clone() }).await?.is_some()
        && let Some(copy) = dlq.find(&record).await?
    {
        dlq.remove(&copy).await?;
    }
    Ok(None)
}

async fn return_to_dlq(dlq: &Dlq, record: &Record, message: &Message, queued_as: EntryKind) -> anyhow::Result<()> {
    let originals = retry(BRIEFLY, || dlq.find_all(record)).await?;
    if originals.is_empty() {
        retry(BRIEFLY, || dlq.put(record, message)).await?;
    } else if queued_as != EntryKind::Edited {
        // The command that queued it may be about to delete the original, so it cannot be relied on.
        // Only a refusal is tried again: a write that got no answer may have landed, and this one would not see it.
        let was_refused = |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(|error: &Error| error.is_transient() && !error.is_unanswered())
        };
        BRIEFLY.run(|| dlq.put_unless(record, message, None, |_| false), was_refused).await?;
        for original in &originals {
            retry(BRIEFLY, || dlq.remove(original)).await?;
        }
    }
    Ok(())
}
