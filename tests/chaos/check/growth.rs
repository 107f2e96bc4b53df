//! Check 5: the sidecar and the watcher that live through the whole run do not grow. It needs Linux's /proc.
//!
//! Tasks are the kernel's. Those of the async runtime cannot be seen from outside, except as memory.

use std::fs;
use std::time::Duration;

use crate::process::Process;
use crate::world::{CONCURRENCY, MEMORY_MIB, World};

/// Each with its allowance: a backlog may fill the memory for messages, and the pool of connections, only later.
const MEASURES: [(&str, u64); 3] = [("memory_kib", MEMORY_MIB * 1024), ("descriptors", CONCURRENCY), ("tasks", 2)];

type Usage = [[u64; 3]; 2];

fn measure(process: &Process) -> Option<[u64; 3]> {
    let folder = format!("/proc/{}", process.id()?);
    let status = fs::read_to_string(format!("{folder}/status")).ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
    Some([field("RssAnon:")?, fs::read_dir(format!("{folder}/fd")).ok()?.count() as u64, field("Threads:")?])
}

fn usage(world: &World) -> Option<Usage> {
    Some([measure(&world.sidecars[0])?, measure(&world.watchers[0])?])
}

/// The highest use in the first third of the run.
pub async fn baseline(world: &World) -> Option<Usage> {
    let mut peaks = usage(world)?;
    for _ in 0..world.settings.seconds {
        tokio::time::sleep(Duration::from_secs(1) / 3).await;
        for (peak, now) in peaks.as_flattened_mut().iter_mut().zip(usage(world)?.as_flattened()) {
            *peak = (*peak).max(*now);
        }
    }
    Some(peaks)
}

pub fn check(world: &World, baseline: Option<Usage>) {
    let Some((before, after)) = baseline.zip(usage(world)) else {
        return eprintln!("chaos: growth was not measured, for want of /proc or of a process that lasted");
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
