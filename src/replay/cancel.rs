//! Returns queued replays to the DLQ.

use futures_util::future::join_all;

use crate::dlq::lane::{Lane, Outcome, Service};
use crate::dlq::{Kind, Pick, Plan, Record, Shelf};
use crate::jetstream::for_a_while;
use crate::policy::State;

/// Returns the planned entries of the lanes, except those that a working sidecar has in hand.
/// `returned` is told how many.
pub async fn cancel(dlq: &Shelf, lanes: &Shelf, plan: &Plan, mut returned: impl FnMut(u64)) -> anyhow::Result<()> {
    for (place, (scope, _)) in plan.consumers.iter().enumerate() {
        let lane = Lane { shelf: lanes.clone(), scope: scope.clone() };
        let served = for_a_while(|| lane.service()).await? == Service::Served(State::Healthy);
        let picks: Vec<Pick> = plan.picks.iter().filter(|pick| pick.consumer as usize == place).copied().collect();
        // Sidecars take from the front, so starting at the back meets them only once.
        for picks in picks.rchunks(plan.at_once()) {
            let consumer = for_a_while(|| lane.consumer()).await?.filter(|_| served);
            let in_hand = consumer.map_or(0, |consumer| consumer.delivered.stream_seq);
            let moves = picks.iter().filter(|pick| pick.number > in_hand).map(|pick| give_back(dlq, &lane, *pick));
            // One that fails must not cut the others short.
            let moved = join_all(moves).await;
            returned(moved.iter().filter(|moved| matches!(moved, Ok(true))).count() as u64);
            moved.into_iter().try_for_each(|moved| moved.map(drop))?;
        }
    }
    Ok(())
}

async fn give_back(dlq: &Shelf, lane: &Lane, pick: Pick) -> anyhow::Result<bool> {
    let lanes = &lane.shelf;
    let Some((entry, message)) = pick.load(lanes).await? else { return Ok(false) };
    let record = Record { kind: Kind::Dead, ..entry.head.record.clone() };
    let originals = for_a_while(|| dlq.find_all(&record)).await?;
    if originals.is_empty() {
        for_a_while(|| dlq.put(&record, &message)).await?;
    } else if entry.head.record.kind != Kind::Edited {
        // The command that queued it may be about to delete the original, so it cannot be relied on.
        dlq.put_unless(&record, &message, None, |_| false).await?;
        for original in &originals {
            for_a_while(|| dlq.remove(original)).await?;
        }
    }
    if for_a_while(|| lanes.remove(&entry)).await? {
        lane.tell(&Outcome {
            replay: Outcome::name(&record),
            failure: None,
            cancelled: Some((pick.number, pick.stored)),
        });
        return Ok(true);
    }
    // A sidecar was quicker. The copy goes only if there is a newer death: a second cancel may be what took it.
    if dlq.find(&Record { replays: record.replays.saturating_add(1), ..record.clone() }).await?.is_some()
        && let Some(copy) = dlq.find(&record).await?
    {
        dlq.remove(&copy).await?;
    }
    Ok(false)
}
