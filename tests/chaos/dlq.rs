//! Fills and deletes the DLQ, without losing track of what that may cost.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::cluster::within;
use crate::format;
use crate::process::lock;
use crate::world::{DLQ, World};

/// A limit below the stream's size would drop entries. So it is set well above, and ballast takes up the rest.
const HEADROOM: i64 = 1024 * 1024;
/// Left free: too little for any entry. Some servers take a message that fits only without its subject and framing,
/// and then drop the oldest, so the ballast must not come closer.
const GAP: i64 = 200;
const BALLAST: &str = "redrive.parts.dlq.ballast";
/// The longest that a write may be under way: in a delayed link, a frozen server or an election.
const UNDER_WAY: Duration = Duration::from_secs(10);

async fn set_limit(world: &World, limit: impl Fn(i64) -> i64) -> Option<()> {
    let api = world.cluster.any();
    let (_, mut info) = api.led(&format!("STREAM.INFO.{DLQ}")).await?;
    info["config"]["max_bytes"] = limit(info["state"]["bytes"].as_i64()?).into();
    api.ask(&format!("STREAM.UPDATE.{DLQ}"), &info["config"]).await?["error"].is_null().then_some(())
}

pub async fn fill(world: &World) -> Option<()> {
    within(6, || set_limit(world, |bytes| bytes + HEADROOM)).await?;
    let endpoint = format!("STREAM.INFO.{DLQ}");
    for _ in 0..40 {
        let (_, info) = within(3, || world.cluster.any().led(&endpoint)).await?;
        let room =
            info["config"]["max_bytes"].as_i64().filter(|limit| *limit > 0)? - info["state"]["bytes"].as_i64()?;
        if room <= GAP {
            world.log("the DLQ is full");
            return Some(());
        }
        world.cluster.any().request(BALLAST, vec![0; (room - GAP).min(60_000) as usize]).await;
    }
    None
}

pub async fn make_room(world: &World) {
    let done = within(30, || set_limit(world, |_| -1)).await.is_some();
    world.log(if done { "the DLQ has room" } else { "the DLQ's limit could not be lifted" });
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
    world.log(&format!("the DLQ is deleted with {} entries: {answer:?}", entries.len()));
    tokio::time::sleep(if answer.is_some() { Duration::from_secs(1) } else { UNDER_WAY }).await;
    let tap = lock(&world.tap);
    let recent = tap.writes.iter().filter(|(at, ..)| *at + UNDER_WAY >= began);
    let mut forfeited = lock(&world.forfeited);
    forfeited.extend(recent.map(|(_, stream, sequence)| (stream.clone(), *sequence)));
    forfeited.extend(entries.iter().map(|entry| (entry.stream.clone(), entry.sequence)));
    lock(&world.deleted).push(entries);
    Some(())
}
