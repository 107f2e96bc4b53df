//! The end of check 1: the sidecars leave nothing behind that the server would give them, and nothing in the retry queue.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::limit::Limit;
use crate::process::lock;
use crate::run::TIMEOUT_SECONDS;
use crate::wire::Client;
use crate::world::{BILLING, NATIVE, ORDERS, REPLAY_STREAM, RETRY_STREAM, SIDECARS, WORKER, World};

/// Each as `<stream>.<consumer>`.
async fn consumers_of(world: &World, stream: &str) -> Vec<String> {
    let names = world.cluster.retry(1, &format!("CONSUMER.NAMES.{stream}"), Value::Null).await;
    let names = names.iter().filter_map(|names| names["consumers"].as_array()).flatten();
    names
        .filter_map(Value::as_str)
        .filter(|name| stream != REPLAY_STREAM || name.starts_with("lane"))
        .map(|name| format!("{stream}.{name}"))
        .collect()
}

async fn served_by_sidecars(world: &World) -> Vec<String> {
    [vec![format!("{ORDERS}.{BILLING}")], consumers_of(world, REPLAY_STREAM).await].concat()
}

/// Nothing if the stream does not answer. Parts are not counted: a killed writer leaves some.
async fn retries_waiting(world: &World) -> Option<u64> {
    let request = json!({"subjects_filter": "redrive.retry.>"});
    let info = world.cluster.retry(1, &format!("STREAM.INFO.{RETRY_STREAM}"), request).await?;
    info["cluster"]["leader"].as_str()?;
    Some(info["state"]["subjects"].as_object().into_iter().flatten().filter_map(|(_, count)| count.as_u64()).sum())
}

/// Waits until nothing is left to deliver, and redrive has stopped writing.
pub async fn wait(world: &World) {
    world.log("draining");
    let (began, mut calm, mut activity) = (Instant::now(), Instant::now(), 0);
    let mut left = Vec::new();
    // On a loaded machine a backlog takes long, so it is stuck only when nothing moves.
    let mut moved = began;
    while calm.elapsed().as_secs() < 2
        && moved.elapsed().as_secs() < TIMEOUT_SECONDS
        && began.elapsed().as_secs() < 5 * TIMEOUT_SECONDS
    {
        left.clear();
        let mut advisories_read = 0;
        let (served, early) = (served_by_sidecars(world).await, began.elapsed().as_secs() < 10);
        let others = [vec![format!("{NATIVE}.{WORKER}")], consumers_of(world, "REDRIVE_ADVISORIES").await].concat();
        for consumer in served.iter().chain(&others) {
            let info =
                world.cluster.any().leader_info(&format!("CONSUMER.INFO.{consumer}")).await.unwrap_or_default().1;
            if consumer.starts_with("REDRIVE_ADVISORIES") {
                advisories_read += info["delivered"]["stream_seq"].as_u64().unwrap_or(0)
                    + info["num_ack_pending"].as_u64().unwrap_or(0);
            }
            let (unacked, pending) = (&info["num_ack_pending"], &info["num_pending"]);
            // Some servers miscount what is pending after a crash, so `check` asks for that instead. They also
            // count for ever a delivery that a newer message of its subject replaced during an election.
            let may_be_replaced = world.settings.limit == Limit::Subject && consumer.starts_with(ORDERS);
            if (unacked != 0 && (early || !may_be_replaced)) || (pending != 0 && early) {
                left.push((
                    served.contains(consumer),
                    format!("{consumer}: {unacked} unacknowledged, {pending} pending"),
                ));
            }
        }
        match retries_waiting(world).await {
            Some(0) => {}
            Some(count) => left.push((true, format!("{RETRY_STREAM}: {count} waiting"))),
            None => left.push((true, format!("{RETRY_STREAM}: no answer"))),
        }
        let work: u64 = (0..SIDECARS).map(|app| world.work_done_by(app)).sum();
        let now = lock(&world.tap).writes + work + advisories_read;
        if std::mem::replace(&mut activity, now) != now {
            (moved, calm) = (Instant::now(), Instant::now());
        } else if left.iter().any(|(is_served, _)| *is_served || early) {
            calm = Instant::now();
        }
        sleep(Duration::from_millis(250)).await;
    }
    for (is_served, text) in left {
        world.log(&format!("not drained: {text}"));
        if is_served {
            world.fail("1 stuck", text);
        }
    }
}

/// Pulls in the sidecars' place, once they are frozen.
pub async fn check(world: &World) {
    let mut client = Client::connect(&world.cluster.addresses).await;
    for consumer in served_by_sidecars(world).await {
        let (next, inbox) = (format!("$JS.API.CONSUMER.MSG.NEXT.{consumer}"), format!("{}.left", client.inbox));
        client.queue(&next, &inbox, b"", br#"{"batch":1,"expires":500000000}"#);
    }
    let began = Instant::now();
    while began.elapsed().as_secs() < 1 {
        let frames = client.exchange(Duration::from_millis(100)).await.expect("a server to pull from");
        for frame in frames.iter().filter(|frame| !frame.reply.is_empty()) {
            world.fail("1 stuck", format!("the sidecars left {} unfetched", frame.reply));
        }
    }
}
