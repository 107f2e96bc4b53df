//! One run: start, inflict the faults, let everything heal, and check.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use crate::check::{drained, exits, growth, messages, order, resume, retries};
use crate::cluster::within;
use crate::process::{self, lock};
use crate::settings::Settings;
use crate::world::{DLQ, REPLAY_STREAM, RETRY_STREAM, SIDECARS, World};
use crate::{faults, format, native, plan, publisher, report};

/// In seconds, for each step that only a fault of redrive or of the server can make long.
pub const TIMEOUT_SECONDS: u64 = 60;

pub async fn run(settings: Settings) -> bool {
    let began = Instant::now();
    let home = report::folder().join(format!("{}-{}", settings.seed, std::process::id()));
    std::fs::create_dir_all(&home).unwrap();
    let world = World::start(settings, home).await;
    tokio::spawn(exits::supervise(world.clone()));
    tokio::spawn(native::work(world.clone()));
    let publisher = tokio::spawn(publisher::publish(world.clone()));
    if all_work(&world, "at the start").await {
        // In order, only one sidecar works, and a takeover has its own times.
        if !world.settings.checks_order() {
            tokio::spawn(resume::observe(world.clone()));
        }
        let operator = tokio::spawn(operate(world.clone()));
        let plan = plan::plan(world.settings.seed, world.settings.seconds);
        let faults = join_all(plan.into_iter().map(|planned| faults::inflict(world.clone(), planned)));
        let (baseline, _) = tokio::join!(growth::baseline(&world), faults);
        world.log("the faults are over");
        world.count("accepted_amid_faults", (0..SIDECARS).map(|app| accepted_by(&world, app)).sum());
        all_work(&world, "after the last fault").await;
        let wanted = (world.settings.rate * world.settings.seconds) as usize;
        within(TIMEOUT_SECONDS, || async { (lock(&world.confirmed).len() >= wanted).then_some(()) }).await;
        world.publishing.store(false, Relaxed);
        let _ = tokio::join!(publisher, operator);
        drained::wait(&world).await;
        // One replay with no fault in its way, so that each run shows that replays work.
        world.replay("replay", &[]).wait(Duration::from_secs(TIMEOUT_SECONDS)).await;
        drained::wait(&world).await;
        growth::check(&world, baseline).await;
        check_streams(&world).await;
        if world.settings.checks_order() {
            order::check(&world);
        }
    }
    process::end_all();
    exits::find_panics(&world);
    retries::check(&world);
    let refused = lock(&world.tap).refused_as_full;
    world.count("refused_as_full", refused);
    world.count("seconds", began.elapsed().as_secs());
    lock(&world.report).publish(&world.home)
}

fn accepted_by(world: &World, app: usize) -> u64 {
    std::fs::read_to_string(world.record_of(app)).map_or(0, |record| record.lines().count() as u64)
}

async fn all_work(world: &World, when: &str) -> bool {
    let before: Vec<_> = (0..SIDECARS).map(|app| world.work_done_by(app)).collect();
    let idle = || (0..SIDECARS).filter(|app| world.work_done_by(*app) == before[*app]).collect::<Vec<_>>();
    let standbys = if world.settings.order == "key" { SIDECARS - 1 } else { 0 };
    let working = within(TIMEOUT_SECONDS, || async { (idle().len() <= standbys).then_some(()) }).await.is_some();
    if !working {
        world.fail("4 resume", format!("sidecars {:?} did no work for {TIMEOUT_SECONDS} s {when}", idle()));
    }
    working
}

/// Replays every few seconds. One time in three it changes its mind, and takes back what is still queued.
async fn operate(world: Arc<World>) {
    for round in (1..).take_while(|_| world.publishing.load(Relaxed)) {
        let began = Instant::now();
        let commands: &[&[&str]] =
            if round % 3 == 2 { &[&["--no-wait"], &["--cancel"]] } else { &[&["--rate", "100/s"]] };
        for args in commands {
            let replay = world.replay("replay", args);
            while world.publishing.load(Relaxed) && replay.is_up() {
                sleep(Duration::from_millis(10)).await;
            }
            replay.signal(Signal::SIGINT);
            replay.wait(Duration::from_secs(2)).await;
            world.count("replay_commands", 1);
        }
        while world.publishing.load(Relaxed) && began.elapsed().as_secs() < 6 {
            sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn check_streams(world: &World) {
    // Frozen, so that nothing moves from one stream to the other while they are read.
    for process in world.sidecars.iter().chain(&world.watchers) {
        process.signal(Signal::SIGSTOP);
    }
    let read = |stream| format::read(&world.cluster, stream, TIMEOUT_SECONDS);
    match (read(RETRY_STREAM).await, read(REPLAY_STREAM).await, read(DLQ).await) {
        (Some(waiting), Some(queued), Some(dlq)) => messages::check(world, &dlq, &queued, &waiting),
        _ => world.fail("1 unreadable", "the DLQ, the replay queues or the retry queue could not be read".into()),
    }
    drained::check(world).await;
}
