//! What the sidecar takes: memory under a backlog, and CPU while it waits.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::Language::Rust;
use super::MODES;
use super::source::{BODY, server_with};
use super::trial::Trial;
use crate::plan::Plan;
use crate::report::Report;
use crate::samples::Samples;

/// The default of `REDRIVE_MEMORY`.
const MEMORY_MIB: f64 = 64.0;
const LARGE_MESSAGES: u64 = 256;
/// Quick answers that raise the sidecar's limit on requests in flight, which starts small, to 500.
const WARM_UP: u64 = 3000;
const WINDOW: Duration = Duration::from_secs(4);

pub async fn memory(plan: &Plan, report: &mut Report) -> Result<()> {
    let backlogs = plan.sizes_or(&[100_000, 1_000_000]).into_iter();
    let backlogs = backlogs.map(|count| (format!("a backlog of {count}"), count, BODY, "0", 20.0));
    let count = plan.size_or(LARGE_MESSAGES).min(LARGE_MESSAGES);
    let large = (format!("{count} messages of 1 MiB and a 200 ms handler"), count, 1 << 20, "200", MEMORY_MIB + 32.0);
    for (load, messages, size, handler_ms, max) in backlogs.chain([large]) {
        let server = server_with(messages, size).await?;
        let mut peaks = MODES.map(|_| Samples::default());
        for mode in plan.turns(&[0, 1]) {
            eprintln!("{load}, {}", MODES[mode].0);
            let trial = Trial::new(&server, 1..=messages).await?.app(Rust, &["204", handler_ms]).await?;
            peaks[mode].push(trial.sidecar(MODES[mode].1).await?.finish().await?.peak_mib);
        }
        for ((mode, _), peaks) in MODES.iter().zip(peaks) {
            report.limit(format!("Peak memory with {load}, {mode}"), "MiB", peaks, max);
        }
    }
    Ok(())
}

pub async fn idle(plan: &Plan, report: &mut Report) -> Result<()> {
    let server = server_with(WARM_UP + 500, BODY).await?;
    let (mut busy, mut idle) = (Samples::default(), Samples::default());
    for _ in 0..plan.rounds {
        // The ack wait is short, so that progress acks fall inside the window.
        let trial = Trial::with_ack_wait(&server, 1..=WARM_UP + 500, WINDOW).await?;
        let trial = trial.app(Rust, &["204", "6000", &WARM_UP.to_string()]).await?;
        let mut trial = trial.sidecar(&["--concurrency", "500"]).await?;
        trial.delivered().await?;
        busy.push(trial.sidecars[0].percent_of_a_core(WINDOW).await?);
        let held = trial.consumer.info().await?.num_ack_pending;
        ensure!(held == 500, "only {held} of 500 requests were in flight throughout");
        trial.drained().await?;
        // The end of the work is not idleness.
        sleep(Duration::from_secs(1)).await;
        idle.push(trial.sidecars[0].percent_of_a_core(WINDOW).await?);
        trial.finish().await?;
    }
    report.limit("CPU when idle".into(), "% of a core", idle, 0.5);
    report.limit("CPU with 500 slow requests in flight".into(), "% of a core", busy, 2.0);
    Ok(())
}
