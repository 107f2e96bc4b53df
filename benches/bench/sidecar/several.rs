//! One process for many consumers: idle, and busy.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hyper::StatusCode;

use super::STREAM;
use super::source::{BODY, server_with};
use crate::app::App;
use crate::plan::Plan;
use crate::redrive;
use crate::report::Report;
use crate::report::Target::AtLeast;
use crate::samples::Samples;
use crate::server::TIMEOUT;

const IDLE: u64 = 100;
const BUSY: u64 = 10;

pub async fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    idle(report).await?;
    let (messages, mut rates) = (plan.size_or(200_000), [(); 2].map(|()| Samples::default()));
    for mode in plan.turns(&[0, 1]) {
        rates[mode].push(busy(messages, [1, BUSY][mode]).await?);
    }
    let [one, many] = rates;
    report.compare(format!("{BUSY} busy consumers together, against one"), "msg/s", many, &one, AtLeast(0.9));
    Ok(())
}

fn list(consumers: u64) -> String {
    (0..consumers).map(|number| format!("{STREAM}/c{number}")).collect::<Vec<_>>().join(",")
}

async fn idle(report: &mut Report) -> Result<()> {
    let (server, app) = (server_with(1, BODY).await?, App::start(StatusCode::NO_CONTENT)?);
    let process = redrive::sidecar(&server, &app, &["--consumers", &list(IDLE)]).await?;
    wait_for(&app, IDLE).await?;
    let (mut cpu, mut memory) = (Samples::default(), Samples::default());
    cpu.push(process.percent_of_a_core(Duration::from_secs(40)).await?);
    memory.push(process.peak_mib()?);
    report.limit(format!("CPU with {IDLE} idle consumers"), "% of a core", cpu, 2.0);
    report.limit(format!("Peak memory with {IDLE} idle consumers"), "MiB", memory, 30.0);
    Ok(())
}

/// From the first tenth of the messages to the last, which leaves out the start.
async fn busy(messages: u64, consumers: u64) -> Result<f64> {
    let (server, app) = (server_with(messages / consumers, BODY).await?, App::start(StatusCode::NO_CONTENT)?);
    let _process = redrive::sidecar(&server, &app, &["--consumers", &list(consumers)]).await?;
    wait_for(&app, messages / 10).await?;
    let (began, before, all) = (Instant::now(), app.messages(), messages / consumers * consumers);
    wait_for(&app, all).await?;
    Ok((all - before) as f64 / began.elapsed().as_secs_f64())
}

async fn wait_for(app: &App, messages: u64) -> Result<()> {
    let began = Instant::now();
    while app.messages() < messages {
        ensure!(began.elapsed() < TIMEOUT, "the app got {} of {messages} messages", app.messages());
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}
