//! One run: start, inflict the faults, let everything heal, and check.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use crate::check::{exits, growth, messages, resume};
use crate::cluster::within;
use crate::process::{self, lock};
use crate::settings::Settings;
use crate::world::{BILLING, DLQ, LANES, NATIVE, ORDERS, SIDECARS, WORKER, World};
use crate::{faults, format, native, plan, publisher, report};

/// In seconds, for each step that only a fault of redrive or of the server can make long.
const PATIENCE: u64 = 60;

pub async fn run(settings: Settings) -> bool {
    let began = Instant::now();
    let home = report::folder().join(format!("{}-{}", settings.seed, std::process::id()));
    std::fs::create_dir_all(&home).unwrap();
    let world = World::start(settings, home).await;
    tokio::spawn(exits::supervise(world.clone()));
    tokio::spawn(native::work(world.clone()));
    let publisher = tokio::spawn(publisher::publish(world.clone()));
    if all_work(&world, "at the start").await {
        tokio::spawn(resume::observe(world.clone()));
        let operator = tokio::spawn(operate(world.clone()));
        let plan = plan::plan(world.settings.seed, world.settings.seconds);
        let faults = join_all(plan.into_iter().map(|planned| faults::inflict(world.clone(), planned)));
        let (baseline, _) = tokio::join!(growth::baseline(&world), faults);
        world.log("the faults are over");
        all_work(&world, "after the last fault").await;
        let wanted = (world.settings.rate * world.settings.seconds) as usize;
        within(PATIENCE, || async { (lock(&world.confirmed).len() >= wanted).then_some(()) }).await;
        world.publishing.store(false, Relaxed);
        let _ = tokio::join!(publisher, operator);
        drain(&world).await;
        growth::check(&world, baseline).await;
        check_streams(&world).await;
    }
    process::end_all();
    exits::find_panics(&world);
    let refused = lock(&world.tap).refused_as_full;
    world.count("refused_as_full", refused);
    world.count("seconds", began.elapsed().as_secs());
    lock(&world.report).publish(&world.home)
}

async fn all_work(world: &World, when: &str) -> bool {
    let before: Vec<_> = (0..SIDECARS).map(|app| world.work_done_by(app)).collect();
    let idle = || (0..SIDECARS).filter(|app| world.work_done_by(*app) == before[*app]).collect::<Vec<_>>();
    let working = within(PATIENCE, || async { idle().is_empty().then_some(()) }).await.is_some();
    if !working {
        world.fail("4 resume", format!("sidecars {:?} did no work for {PATIENCE} s {when}", idle()));
    }
    working
}

async fn operate(world: Arc<World>) {
    while world.publishing.load(Relaxed) {
        let (replay, began) = (world.replay("replay", "100/s"), Instant::now());
        while world.publishing.load(Relaxed) && (replay.is_up() || began.elapsed().as_secs() < 6) {
            sleep(Duration::from_millis(100)).await;
        }
        replay.signal(Signal::SIGINT);
        replay.wait(Duration::from_secs(2)).await;
        world.count("replay_commands", 1);
    }
}

/// Waits until nothing is left to deliver, and redrive has stopped writing.
async fn drain(world: &World) {
    world.log("draining");
    let (began, mut calm, mut writes) = (Instant::now(), Instant::now(), 0);
    let mut left = Vec::new();
    // On a loaded machine a backlog takes long, so it is stuck only when nothing moves.
    let mut moved = began;
    while calm.elapsed() < Duration::from_secs(3)
        && moved.elapsed().as_secs() < PATIENCE
        && began.elapsed().as_secs() < 5 * PATIENCE
    {
        left.clear();
        let mut consumers = vec![format!("{ORDERS}.{BILLING}"), format!("{NATIVE}.{WORKER}")];
        let names = world.cluster.insist(1, "CONSUMER.NAMES.REDRIVE_ADVISORIES", serde_json::Value::Null).await;
        let names = names.iter().filter_map(|names| names["consumers"].as_array()).flatten();
        consumers.extend(names.filter_map(|name| Some(format!("REDRIVE_ADVISORIES.{}", name.as_str()?))));
        for (index, consumer) in consumers.iter().enumerate() {
            let info = world.cluster.any().led(&format!("CONSUMER.INFO.{consumer}")).await.unwrap_or_default().1;
            // Some servers miscount what is pending after a crash, so only what is in hand is held against redrive.
            let fresh = info["num_pending"] != 0 && began.elapsed().as_secs() < 10;
            if info["num_ack_pending"] != 0 || fresh {
                left.push((
                    index,
                    format!("{consumer}: {} unacknowledged, {} pending", info["num_ack_pending"], info["num_pending"]),
                ));
            }
        }
        let activity =
            lock(&world.tap).writes.len() as u64 + (0..SIDECARS).map(|app| world.work_done_by(app)).sum::<u64>();
        let waiting = left.iter().any(|(index, _)| *index == 0 || began.elapsed().as_secs() < 10);
        if activity != writes {
            moved = Instant::now();
        }
        if std::mem::replace(&mut writes, activity) != activity || waiting {
            calm = Instant::now();
        }
        sleep(Duration::from_millis(250)).await;
    }
    for (index, text) in left {
        world.log(&format!("not drained: {text}"));
        if index == 0 {
            world.fail("1 stuck", text);
        }
    }
}

async fn check_streams(world: &World) {
    // Frozen, so that nothing moves from one stream to the other while they are read.
    for process in world.sidecars.iter().chain(&world.watchers) {
        process.signal(Signal::SIGSTOP);
    }
    let lanes = format::read(&world.cluster, LANES, "replay", PATIENCE).await;
    match lanes.zip(format::read(&world.cluster, DLQ, "dlq", PATIENCE).await) {
        Some((lanes, dlq)) => messages::check(world, &dlq, &lanes),
        None => world.fail("1 unreadable", "the DLQ or the lanes could not be read".into()),
    }
}
