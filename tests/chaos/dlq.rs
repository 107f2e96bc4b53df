//! Deletes the DLQ, without losing track of what that may cost.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::cluster::{UNDER_WAY, within};
use crate::format;
use crate::process::lock;
use crate::world::{DLQ, World};

pub async fn delete(world: &World) -> Option<()> {
    let began = Instant::now();
    let entries = format::read(&world.cluster, DLQ, 10).await?;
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
