//! Fills one of redrive's streams with messages that no entry names, and makes room again.

use std::time::Instant;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::cluster::{UNDER_WAY, within};
use crate::format;
use crate::settings::Settings;
use crate::world::World;

/// About three times what a run's dead letters take. The retry stream gets the same.
pub fn limit(settings: &Settings) -> u64 {
    (settings.rate * settings.seconds * 200).max(4 << 20)
}

/// The bytes that are left before a stream counts as full, which docs/limits.md puts at nine tenths of its limit.
pub fn room(info: &Value) -> Option<u64> {
    let limit = info["config"]["max_bytes"].as_u64()?;
    Some((limit - limit / 10).saturating_sub(info["state"]["bytes"].as_u64()?))
}

async fn info(world: &World, name: &str) -> Option<Value> {
    let endpoint = format!("STREAM.INFO.{name}");
    Some(within(6, || world.cluster.any().leader_info(&endpoint)).await?.1)
}

/// Adds to `ballast` the sequences of what it stores.
pub async fn fill(world: &World, name: &str, ballast: &mut Vec<u64>) -> Option<()> {
    let (began, subject) = (Instant::now(), format!("{}ballast", format::parts_prefix(name)));
    while began.elapsed() < UNDER_WAY {
        let room = room(&info(world, name).await?)?;
        if room == 0 {
            world.log(&format!("{name} is full"));
            return Some(());
        }
        let pieces = (0..(room / 240_000).clamp(1, 8))
            .map(|_| world.cluster.any().request(&subject, vec![0; room.min(60_000) as usize]));
        let receipts = join_all(pieces).await.into_iter().flatten();
        ballast.extend(receipts.filter_map(|receipt| receipt["seq"].as_u64()).filter(|sequence| *sequence > 0));
    }
    None
}

/// As an operator would: with a higher limit, and by deleting.
pub async fn make_room(world: &World, name: &str, ballast: Vec<u64>) {
    // Older servers can drop a whole stream that was edited soon after its creation; `CONTROL=1` shows it.
    if world.cluster.minor_version() >= 12
        && let Some(mut info) = info(world, name).await
    {
        info["config"]["max_bytes"] = json!(info["config"]["max_bytes"].as_u64().unwrap() + (1 << 20));
        world.cluster.retry(6, &format!("STREAM.UPDATE.{name}"), info["config"].take()).await;
    }
    let endpoint = &format!("STREAM.MSG.DELETE.{name}");
    let delete = |sequence| async move {
        let request = json!({"seq": sequence, "no_erase": true});
        let settled = |reply: &Value| reply["error"]["code"] != 503;
        within(15, || async { world.cluster.any().ask(endpoint, &request).await.filter(settled) }).await
    };
    stream::iter(ballast).map(delete).buffer_unordered(256).count().await;
    world.log(&format!("{name} has room"));
}
