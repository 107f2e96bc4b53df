//! What the retry queue costs when it is empty and when it is long, and how punctual it is.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Language::Rust;
use super::source::{BODY, server_with};
use super::trial::{Figures, Trial};
use super::waiting::{self, CONSUMER, DUE, DUE_A_SECOND};
use super::{MODES, SINGLE};
use crate::plan::Plan;
use crate::report::Report;
use crate::report::Target::AtLeast;
use crate::samples::{Runs, Samples};
use crate::server::Server;

const RETRY_STREAM: &str = "REDRIVE_RETRY";
const REPLAY_STREAM: &str = "REDRIVE_REPLAY";
const IDLE_WINDOW: Duration = Duration::from_secs(10);

/// Each has a server of its own, so that what a long queue costs the server counts too.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Queue {
    Off,
    Empty,
    Long,
}

const QUEUES: [Queue; 3] = [Queue::Off, Queue::Empty, Queue::Long];

impl Queue {
    fn args(self) -> [&'static str; 2] {
        ["--retry-queue", if self == Self::Off { "off" } else { "on" }]
    }
}

pub async fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let waiting = plan.size_or(1_000_000);
    let live = (waiting * 3 / 10).max(1000);
    let mut servers = Vec::new();
    for queue in QUEUES {
        servers.push(server_with(live, BODY).await?);
        // It creates redrive's streams, and warms the store.
        drain(&servers[queue as usize], queue, live, MODES[1].1).await?;
    }
    let long = &servers[Queue::Long as usize];
    long.messages_in(RETRY_STREAM).await.context("the sidecar made no retry queue")?;
    waiting::write_distant(long, waiting).await?;

    let mut memory = Samples::default();
    for (mode, args) in MODES {
        let mut rates = QUEUES.map(|_| Samples::default());
        for queue in plan.turns(&QUEUES) {
            let figures = drain(&servers[queue as usize], queue, live, args).await?;
            eprintln!("{queue:?}, {mode}: {:.0} msg/s", figures.rate);
            rates[queue as usize].push(figures.rate);
            if queue == Queue::Long {
                memory.push(figures.peak_mib);
            }
        }
        let [off, empty, long] = rates;
        report.compare(format!("{waiting} waiting, against none, {mode}"), "msg/s", long, &empty, AtLeast(0.9));
        report.compare(format!("None waiting, against no retry queue, {mode}"), "msg/s", empty, &off, AtLeast(0.95));
    }

    let (mut runs, mut idle) = (Runs::default(), Samples::default());
    for round in 0..plan.rounds {
        let (figures, server_cpu) = fall_due(long, live + round * DUE, waiting).await?;
        memory.push(figures.peak_mib);
        idle.push(server_cpu);
        runs.push(figures.outcome);
    }
    report.limit(format!("Peak memory with {waiting} waiting"), "MiB", memory, 30.0);
    report.limit(format!("The server's CPU with {waiting} waiting, and an idle sidecar"), "% of a core", idle, 5.0);
    let due = format!("of {DUE} retries, due at {DUE_A_SECOND} a second");
    report.note(format!("Past due: the earliest {due}"), "ms", runs.each(|run| run.latency_range_us[0] / 1e3));
    report.note("Past due: the median".into(), "ms", runs.each(|run| run.latency_us / 1e3));
    report.limit("Past due: the latest".into(), "ms", runs.each(|run| run.latency_range_us[1] / 1e3), 1000.0);
    Ok(())
}

async fn drain(server: &Server, queue: Queue, live: u64, mode: &[&str]) -> Result<Figures> {
    // One message a request is slow, so it gets only the end of the stream.
    let first = if mode == SINGLE { live - live / 3 } else { 1 };
    let args = [mode, &queue.args()].concat();
    Trial::named(server, first..=live, CONSUMER).await?.app(Rust, &[]).await?.sidecar(&args).await?.finish().await
}

/// A sidecar takes up retries that it did not write. Also gives the server's CPU once they are done.
async fn fall_due(server: &Server, last_sequence: u64, waiting: u64) -> Result<(Figures, f64)> {
    let trial = Trial::named(server, last_sequence + 1..=last_sequence + DUE, CONSUMER).await?;
    waiting::write_soon_due(server, &trial.consumer).await?;
    let mut trial = trial.app(Rust, &[]).await?.sidecar(&Queue::Long.args()).await?;
    let [earliest, _] = trial.delivered().await?.latency_range_us;
    ensure!(earliest >= 0.0, "a retry came {:.0} µs before it was due", -earliest);
    server.wait_until_it_holds(RETRY_STREAM, waiting).await?;
    server.wait_until_it_holds(REPLAY_STREAM, 0).await?;
    let server_cpu = server.process.percent_of_a_core(IDLE_WINDOW).await?;
    Ok((trial.finish().await?, server_cpu))
}
