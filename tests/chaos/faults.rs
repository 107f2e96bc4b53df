//! Does each fault, and undoes it. Faults overlap, except on one victim, where they take turns.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::time::sleep;

use crate::cluster::within;
use crate::deliveries::Interruption;
use crate::outage::Outage;
use crate::plan::{Fault, Planned};
use crate::process::{Process, lock};
use crate::proxy::State;
use crate::world::{BILLING, DLQ, NATIVE, ORDERS, REPLAY_STREAM, RETRY_STREAM, SIDECARS, WORKER, World};
use crate::{ballast, dlq};

const TIME_TO_STOP: Duration = Duration::from_secs(20);

/// A fault is counted only if it took effect.
pub async fn inflict(world: Arc<World>, planned: Planned) {
    sleep(planned.at).await;
    let name = format!("{:?}", planned.fault);
    if world.settings.spares(&name) {
        return;
    }
    world.log(&format!("{name} is due"));
    let applied = apply(&world, planned).await.is_some();
    world.log(&format!("{name} {}", if applied { "is over" } else { "missed" }));
    if applied {
        *lock(&world.report).faults.entry(name).or_default() += 1;
    }
}

async fn apply(world: &World, Planned { fault, choice, length, .. }: Planned) -> Option<()> {
    let cluster = &world.cluster;
    // The first sidecar and watcher are never ended, so that their growth can be measured.
    let pick = |all: &[Arc<Process>], spare_first: bool| {
        let victims = &all[usize::from(spare_first)..];
        victims[choice % victims.len()].clone()
    };
    match fault {
        Fault::Sidecar(signal) => {
            signal_and_restore(world, &pick(&world.sidecars, signal != Signal::SIGSTOP), signal, length).await
        }
        Fault::Watcher(signal) => {
            signal_and_restore(world, &pick(&world.watchers, signal != Signal::SIGSTOP), signal, length).await
        }
        Fault::App(signal) => signal_and_restore(world, &pick(&world.apps, false), signal, length).await,
        Fault::Server(signal) => signal_and_restore(world, &pick(&cluster.nodes, false), signal, length).await,
        Fault::Replay(signal) => {
            let replay = world.replay("replay-victim", &["--rate", "20/s"]);
            sleep(length / 10).await;
            let applied = replay.signal(signal);
            if signal == Signal::SIGSTOP {
                sleep(length).await;
                replay.signal(Signal::SIGCONT);
            }
            replay.wait(length).await;
            applied.then_some(())
        }
        Fault::OutageOfOneApp => outage(world, Outage::OneApp(choice % SIDECARS), length).await,
        Fault::OutageOfAllApps => outage(world, Outage::AllApps, length).await,
        Fault::OutageEveryOtherSecond => outage(world, Outage::Flapping, length * 2).await,
        Fault::TenantBusy => outage(world, Outage::TenantBusy, length * 3).await,
        Fault::TenantThrottled => outage(world, Outage::TenantThrottled, length * 3).await,
        Fault::StreamStepDown => {
            let stream = [ORDERS, ORDERS, DLQ, DLQ, NATIVE, REPLAY_STREAM, "REDRIVE_ADVISORIES"][choice % 7];
            step_down(world, &format!("STREAM.LEADER.STEPDOWN.{stream}")).await
        }
        Fault::ConsumerStepDown => {
            let (stream, consumer) = if choice.is_multiple_of(4) { (NATIVE, WORKER) } else { (ORDERS, BILLING) };
            step_down(world, &format!("CONSUMER.LEADER.STEPDOWN.{stream}.{consumer}")).await
        }
        Fault::MetaStepDown => within(6, || cluster.step_down_meta_leader()).await,
        Fault::RollingRestart => {
            for node in &cluster.nodes {
                signal_and_restore(world, node, Signal::SIGUSR2, Duration::ZERO).await;
                sleep(length).await;
            }
            Some(())
        }
        Fault::LinkCut => degrade_link(world, choice, State::Cut, length / 2).await,
        Fault::LinkDelayed => degrade_link(world, choice, State::Delayed(length / 15), length).await,
        Fault::LinkSilent => degrade_link(world, choice, State::Silent, length / 2).await,
        Fault::DlqFull => {
            let _turn = world.dlq_turn.lock().await;
            fill(world, DLQ, &pick(&world.sidecars, true), length).await
        }
        Fault::DlqLeaderless => kill_leader(world, DLQ, length).await,
        Fault::RetryFull => {
            on_retry_stream(world, length, fill(world, RETRY_STREAM, &pick(&world.sidecars, true), length)).await
        }
        Fault::RetryLeaderless => on_retry_stream(world, length, kill_leader(world, RETRY_STREAM, length)).await,
        Fault::RetryStepDown => {
            on_retry_stream(world, length, step_down(world, &format!("STREAM.LEADER.STEPDOWN.{RETRY_STREAM}"))).await
        }
        Fault::RetryUnwritable => on_retry_stream(world, length, divert_retries(world, length / 2)).await,
        Fault::DlqDeleted => {
            let _turn = world.dlq_turn.lock().await;
            dlq::delete(world).await
        }
    }
}

/// Of those that overlap, the last to end removes the flag.
async fn outage(world: &World, outage: Outage, length: Duration) -> Option<()> {
    let flag = outage.flag(&world.home);
    let count = |change| {
        let mut outages = lock(&world.outages);
        let count = outages.entry(outage).or_default();
        *count = count.checked_add_signed(change)?;
        if *count > 0 { fs::write(&flag, "").ok() } else { fs::remove_file(&flag).ok() }
    };
    count(1)?;
    sleep(length).await;
    count(-1)
}

/// A tenant is throttled from a little earlier, so that the fault meets messages that wait there, and others on their way.
async fn on_retry_stream(world: &World, length: Duration, fault: impl Future<Output = Option<()>>) -> Option<()> {
    let _turn = world.retry_turn.lock().await;
    let fault = async {
        sleep(length / 4).await;
        let began = Timestamp::now();
        let applied = fault.await;
        lock(&world.tap).deliveries.retry_stream_faults.push(began..Timestamp::now());
        applied
    };
    tokio::join!(fault, outage(world, Outage::TenantThrottled, length)).0
}

async fn divert_retries(world: &World, length: Duration) -> Option<()> {
    let divert = |on| world.links.iter().for_each(|link| link.diverts_retries.store(on, Relaxed));
    divert(true);
    sleep(length).await;
    divert(false);
    Some(())
}

async fn fill(world: &World, stream: &str, sidecar: &Process, length: Duration) -> Option<()> {
    let mut sequences = Vec::new();
    let filled = ballast::fill(world, stream, &mut sequences).await;
    if filled.is_some() {
        sleep(length / 2).await;
        // It is now holding messages that it cannot copy: the moment at which an early ack would lose them.
        signal_and_restore(world, sidecar, Signal::SIGKILL, length / 2).await;
    }
    ballast::make_room(world, stream, sequences).await;
    filled
}

async fn kill_leader(world: &World, stream: &str, length: Duration) -> Option<()> {
    let endpoint = format!("STREAM.INFO.{stream}");
    let (leader, _) = within(6, || world.cluster.any().leader_info(&endpoint)).await?;
    signal_and_restore(world, &world.cluster.nodes[leader], Signal::SIGKILL, length).await
}

async fn signal_and_restore(world: &World, process: &Process, signal: Signal, length: Duration) -> Option<()> {
    let _turn = process.turn.lock().await;
    let node = world.cluster.nodes.iter().position(|node| node.name == process.name);
    if let Some(node) = node.filter(|_| signal == Signal::SIGUSR2) {
        world.cluster.wait_until_healthy(node).await;
    }
    process.is_up().then_some(())?;
    world.log(&format!("{signal} to {}", process.name));
    process.signal(signal);
    let interrupted = |name: &str, how| lock(&world.tap).deliveries.interrupted(name, how);
    if signal == Signal::SIGSTOP {
        let mut silent = vec![process];
        if node.is_some() {
            // To its clients, a frozen server is a silent link.
            lock(&world.silenced).fill(Some(Instant::now()));
            silent.extend(world.sidecars.iter().map(Arc::as_ref));
        }
        let all_are = |how| silent.iter().for_each(|process| interrupted(&process.name, how));
        all_are(Interruption::Frozen);
        sleep(length).await;
        process.signal(Signal::SIGCONT);
        // Also for what was delivered meanwhile.
        all_are(Interruption::Thawed);
    } else {
        let is_redrive = world.sidecars.iter().chain(&world.watchers).any(|other| other.name == process.name);
        if !process.wait(TIME_TO_STOP).await && is_redrive {
            world.fail("exit", format!("{} was still running {TIME_TO_STOP:?} after {signal}", process.name));
        }
        interrupted(&process.name, Interruption::Ended);
        sleep(length / 4).await;
        process.start();
    }
    world.log(&format!("{} is back", process.name));
    Some(())
}

async fn step_down(world: &World, endpoint: &str) -> Option<()> {
    world.cluster.retry(6, endpoint, Value::Null).await?;
    world.log(endpoint);
    Some(())
}

async fn degrade_link(world: &World, choice: usize, state: State, length: Duration) -> Option<()> {
    let index = choice % world.links.len();
    let link = &world.links[index];
    let _turn = link.turn.lock().await;
    world.log(&format!("the link of {} is {state:?}", link.name));
    if state == State::Silent && index < SIDECARS {
        lock(&world.silenced)[index] = Some(Instant::now());
    }
    link.state.send_replace(state);
    sleep(length).await;
    link.state.send_replace(State::Open);
    Some(())
}
