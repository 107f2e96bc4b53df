//! Fills and deletes the DLQ, without losing track of what that may cost.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::cluster::within;
use crate::format;
use crate::process::lock;
use crate::settings::Settings;
use crate::world::{DLQ, World};

const BALLAST: &str = "redrive.parts.dlq.ballast";
/// The longest that a write may be under way: in a delayed link, a frozen server or an election.
const UNDER_WAY: Duration = Duration::from_secs(10);

/// About three times what a run's entries take.
pub fn limit(settings: &Settings) -> u64 {
    (settings.rate * settings.seconds * 200).max(4 << 20)
}

/// The bytes that are left before the DLQ counts as full, which docs/limits.md puts at nine tenths of its limit.
pub fn room(info: &Value) -> Option<u64> {
    let limit = info["config"]["max_bytes"].as_u64()?;
    Some((limit - limit / 10).saturating_sub(info["state"]["bytes"].as_u64()?))
}

async fn info(world: &World) -> Option<Value> {
    let endpoint = format!("STREAM.INFO.{DLQ}");
    Some(within(6, || world.cluster.any().leader_info(&endpoint)).await?.1)
}

/// Adds to `ballast` the sequences of what it stores.
pub async fn fill(world: &World, ballast: &mut Vec<u64>) -> Option<()> {
    let began = Instant::now();
    while began.elapsed() < UNDER_WAY {
        let room = room(&info(world).await?)?;
        if room == 0 {
            world.log("the DLQ is full");
            return Some(());
        }
        let pieces = (0..(room / 240_000).clamp(1, 8))
            .map(|_| world.cluster.any().request(BALLAST, vec![0; room.min(60_000) as usize]));
        let receipts = join_all(pieces).await.into_iter().flatten();
        ballast.extend(receipts.filter_map(|receipt| receipt["seq"].as_u64()).filter(|sequence| *sequence > 0));
    }
    None
}

/// As an operator would: with a higher limit, and by deleting.
pub async fn make_room(world: &World, ballast: Vec<u64>) {
    // Older servers can drop a whole stream that was edited soon after its creation; `CONTROL=1` shows it.
    if world.cluster.minor_version() >= 12
        && let Some(mut info) = info(world).await
    {
        info["config"]["max_bytes"] = json!(info["config"]["max_bytes"].as_u64().unwrap() + (1 << 20));
        world.cluster.retry(6, &format!("STREAM.UPDATE.{DLQ}"), info["config"].take()).await;
    }
    let endpoint = &format!("STREAM.MSG.DELETE.{DLQ}");
    let delete = |sequence| async move {
        let request = json!({"seq": sequence, "no_erase": true});
        let settled = |reply: &Value| reply["error"]["code"] != 503;
        within(15, || async { world.cluster.any().ask(endpoint, &request).await.filter(settled) }).await
    };
    stream::iter(ballast).map(delete).buffer_unordered(256).count().await;
    world.log("the DLQ has room");
}

pub async fn delete(world: &World) -> Option<()> {
    let began = Instant::now();
    let entries = format::read(&world.cluster, DLQ, "dlq", 10).await?;
    let endpoint = format!("STREAM.DELETE.{DLQ}");
    // Asked again only after a refusal: a request that got no answer may yet act.
    let answer = within(10, || async {
        let answer = world.cluster.any().ask(&endpoint, &Value::Null).await;
        answer.as_ref().is_none_or(|answer| answer["error"].is_null()).then_some(answer)
    });
    let answer = answer.await?;
    lock(&world.tap).copies.stream_deleted(DLQ);
    world.log(&format!("the DLQ is deleted with {} entries: {answer:?}", entries.len()));
    tokio::time::sleep(if answer.is_some() { Duration::from_secs(1) } else { UNDER_WAY }).await;
    let mut tap = lock(&world.tap);
    tap.copies.forget_numbers(DLQ);
    let recent = tap.copies.in_dlq.iter().filter(|(_, at)| **at >= began);
    let mut forfeited = lock(&world.forfeited);
    forfeited.extend(recent.map(|(original, _)| original.clone()));
    forfeited.extend(entries.iter().map(|entry| (entry.stream.clone(), entry.sequence)));
    lock(&world.deleted).push(entries);
    Some(())
}
