//! Check 5: the sidecar and the watcher that live through the whole run do not grow. It needs Linux's /proc.

use std::fs;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::cluster::within;
use crate::http;
use crate::port::Port;
use crate::process::Process;
use crate::world::{CONCURRENCY, MEMORY_MIB, World};

/// Each with its allowance: a backlog may fill the memory for messages, and the pool of connections, only later.
/// The two connections to NATS may have been down for the baseline.
const MEASURES: [(&str, u64); 4] =
    [("memory_kib", MEMORY_MIB * 1024), ("descriptors", CONCURRENCY + 2), ("threads", 2), ("tasks", CONCURRENCY)];

/// Of the sidecar, and of the watcher.
type Usage = [[u64; MEASURES.len()]; 2];

/// Nothing while it is frozen.
async fn measure(process: &Process, admin: &Port) -> Option<[u64; MEASURES.len()]> {
    let metrics = http::get(admin.address, "/metrics").await?;
    let tasks = metrics.lines().find_map(|line| line.strip_prefix("redrive_tasks ")?.parse().ok())?;
    let folder = format!("/proc/{}", process.id()?);
    let status = fs::read_to_string(format!("{folder}/status")).ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
    Some([field("RssAnon:")?, fs::read_dir(format!("{folder}/fd")).ok()?.count() as u64, field("Threads:")?, tasks])
}

async fn usage(world: &World) -> Option<Usage> {
    Some([measure(&world.sidecars[0], &world.admin[0]).await?, measure(&world.watchers[0], &world.admin[1]).await?])
}

fn lower_all_but_memory(lowest: &mut Usage, now: Usage) {
    for ([_, rest @ ..], [_, rest_now @ ..]) in lowest.iter_mut().zip(now) {
        rest.iter_mut().zip(rest_now).for_each(|(lowest, now)| *lowest = now.min(*lowest));
    }
}

/// Memory at its highest in the first third of the run, since an allocator keeps what it got. The rest at their lowest.
pub async fn baseline(world: &World) -> Option<Usage> {
    let (began, mut baseline) = (Instant::now(), within(10, || usage(world)).await?);
    while began.elapsed().as_secs() < world.settings.seconds / 3 {
        sleep(Duration::from_millis(500)).await;
        let Some(now) = usage(world).await else { continue };
        baseline.iter_mut().zip(now).for_each(|([memory, ..], [now, ..])| *memory = now.max(*memory));
        lower_all_but_memory(&mut baseline, now);
    }
    Some(baseline)
}

/// The lowest over a second, as in the baseline: a health check under way holds a descriptor too, and a leak stays.
async fn at_rest(world: &World) -> Option<Usage> {
    let mut lowest = within(10, || usage(world)).await?;
    for _ in 0..7 {
        sleep(Duration::from_millis(150)).await;
        lower_all_but_memory(&mut lowest, usage(world).await?);
    }
    Some(lowest)
}

/// Advisories that no sidecar answers for take a while, and show only as tasks. A leak outlasts that.
async fn until_tasks_end(world: &World, baseline: Option<Usage>) {
    let Some(before) = baseline else { return };
    let have_ended = |now: &Usage| before.iter().zip(now).all(|([.., before], [.., now])| *now <= before + CONCURRENCY);
    within(60, || async { usage(world).await.filter(have_ended) }).await;
}

pub async fn check(world: &World, baseline: Option<Usage>) {
    until_tasks_end(world, baseline).await;
    let Some((before, after)) = baseline.zip(at_rest(world).await) else {
        return match cfg!(target_os = "linux") {
            true => world.fail("5 growth", "the first sidecar or watcher could not be measured".into()),
            false => eprintln!("chaos: growth was not measured, for want of /proc"),
        };
    };
    for (role, (before, after)) in ["sidecar", "watcher"].iter().zip(before.iter().zip(after)) {
        for ((name, allowance), (before, after)) in MEASURES.iter().zip(before.iter().zip(after)) {
            world.peak(&format!("{role}_{name}_early"), *before);
            world.peak(&format!("{role}_{name}_end"), after);
            world.peak(&format!("growth_{name}"), after.saturating_sub(*before));
            if after > before + allowance {
                world.fail("5 growth", format!("{name} of {role}0 went from {before} to {after}"));
            }
        }
    }
}
