//! Returns queued replays to the DLQ.

use std::time::Duration;

use futures_util::future::join_all;

use crate::dlq::{Plan, PlannedEntry};
use crate::nats::{BRIEFLY, Error, retry};
use crate::policy::State;
use crate::store::replay_queue::{ReplayOutcome, ReplayQueue, Sidecars};
use crate::store::{Dlq, Entry, EntryKind, Record, ReplayStream};

const STANDSTILL: Duration = Duration::from_secs(1);

/// A message that was requeued at a shutdown is live work, not a dead letter.
pub fn is_cancellable(entry: &Entry) -> bool {
    entry.head.record.kind != EntryKind::Requeued
}

/// Returns the planned entries of the replay queues, except those that a healthy sidecar is about to send.
/// `returned` is told how many.
pub async fn cancel(
    dlq: &Dlq,
    replays: &ReplayStream,
    plan: &Plan,
    mut returned: impl FnMut(u64),
) -> anyhow::Result<()> {
    for (index, (scope, _)) in plan.consumers.iter().enumerate() {
        let queue = ReplayQueue { store: replays.clone(), scope: scope.clone() };
        let served = retry(BRIEFLY, || is_being_sent(&queue)).await?;
        let entries: Vec<PlannedEntry> =
            plan.entries.iter().filter(|planned| planned.consumer as usize == index).copied().collect();
        // Sidecars take from the front, so starting at the back meets them only once.
        for entries in entries.rchunks(plan.at_once()) {
            let consumer = retry(BRIEFLY, || queue.consumer()).await?.filter(|_| served);
            let last_delivered = consumer.map_or(0, |consumer| consumer.delivered.stream_seq);
            let moves = entries
                .iter()
                .filter(|planned| planned.number > last_delivered)
                .map(|planned| return_to_dlq(dlq, &queue, *planned));
            // One that fails must not cut the others short.
            let moved = join_all(moves).await;
            returned(moved.iter().filter(|moved| matches!(moved, Ok(true))).count() as u64);
            moved.into_iter().try_for_each(|moved| moved.map(drop))?;
        }
    }
    Ok(())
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

async fn return_to_dlq(dlq: &Dlq, queue: &ReplayQueue, planned: PlannedEntry) -> anyhow::Result<bool> {
    let (replays, link) = (&queue.store, dlq.js.raw_link().await?);
    let Some((entry, message)) = planned.load(replays).await? else { return Ok(false) };
    let record = Record { kind: EntryKind::Dead, ..entry.head.record.clone() };
    let originals = retry(BRIEFLY, || dlq.find_all(&record)).await?;
    if originals.is_empty() {
        retry(BRIEFLY, || dlq.put(&record, &message)).await?;
    } else if entry.head.record.kind != EntryKind::Edited {
        // The command that queued it may be about to delete the original, so it cannot be relied on.
        // Only a refusal is tried again: a write that got no answer may have landed, and this one would not see it.
        let was_refused = |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(|error: &Error| error.is_transient() && !error.is_unanswered())
        };
        BRIEFLY.run(|| dlq.put_unless(&record, &message, None, |_| false), was_refused).await?;
        for original in &originals {
            retry(BRIEFLY, || dlq.remove(original)).await?;
        }
    }
    if retry(BRIEFLY, || replays.remove(&entry)).await? {
        queue.publish_outcome(
            link,
            &ReplayOutcome {
                replay: ReplayOutcome::name(&record),
                failure: None,
                cancelled: Some((planned.number, planned.stored)),
            },
        );
        link.flush().await;
        return Ok(true);
    }
    // A sidecar was quicker. The copy goes only if there is a newer dead letter: a second cancel may be what took it.
    if dlq.find(&Record { replays: record.replays.saturating_add(1), ..record.clone() }).await?.is_some()
        && let Some(copy) = dlq.find(&record).await?
    {
        dlq.remove(&copy).await?;
    }
    Ok(false)
}
