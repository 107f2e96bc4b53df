//! `make bench`: the redrive binary and its contenders, on a real nats-server.
//!
//! Work that was not really done is an error. A missed target is only reported, because it depends on the machine.

mod app;
mod chart;
mod contender;
mod dlq;
mod measure;
mod plan;
mod process;
mod redrive;
mod report;
mod samples;
mod server;
mod sidecar;
mod stored;

use anyhow::{Context, Result, bail, ensure};

use plan::Plan;
use report::Report;
use sidecar::{Language, deaths, footprint, keys, pace, retries, several, tenants, throughput, total_rate};

const PARTS: &[&str] = &[
    "throughput",
    "python",
    "node",
    "handler",
    "latency",
    "deaths",
    "memory",
    "idle",
    "scale",
    "retries",
    "keys",
    "tenants",
    "several",
    "rate",
    "dlq",
];
/// Stands for every part but `dlq`.
const SIDECAR: &str = "sidecar";

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, usage_file, program, args @ ..] = &args[..]
        && flag == measure::FLAG
    {
        return measure::supervise(usage_file, program, args);
    }
    if let [flag, args @ ..] = &args[..]
        && flag == contender::FLAG
    {
        return contender::run(args);
    }
    // `cargo test --all-targets` runs this too, without the flag.
    if !args.iter().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let named: Vec<&str> = args.iter().map(String::as_str).filter(|arg| !arg.starts_with('-')).collect();
    for name in &named {
        let known = PARTS.contains(name) || *name == SIDECAR;
        ensure!(known, "there is no benchmark {name}; BENCH takes {SIDECAR}, {}", PARTS.join(", "));
    }
    let wanted = |part: &str| named.is_empty() || named.contains(&part) || (part != "dlq" && named.contains(&SIDECAR));
    let plan = Plan::from_env()?;
    let runtime = tokio::runtime::Runtime::new()?;
    for part in PARTS.iter().copied().filter(|part| wanted(part)) {
        let mut report = Report::new(part, &plan)?;
        runtime.block_on(run(part, &plan, &mut report)).with_context(|| format!("the {part} benchmark failed"))?;
        report.publish()?;
    }
    if chart::PARTS.iter().any(|(part, ..)| wanted(part)) {
        chart::draw()?;
    }
    Ok(())
}

async fn run(part: &str, plan: &Plan, report: &mut Report) -> Result<()> {
    match part {
        "throughput" => throughput::run(Language::Rust, plan, report).await,
        "python" => throughput::run(Language::Python, plan, report).await,
        "node" => throughput::run(Language::Node, plan, report).await,
        "handler" => pace::handler(plan, report).await,
        "latency" => pace::latency(plan, report).await,
        "deaths" => deaths::run(plan, report).await,
        "memory" => footprint::memory(plan, report).await,
        "idle" => footprint::idle(plan, report).await,
        "scale" => pace::scale(plan, report).await,
        "retries" => retries::run(plan, report).await,
        "keys" => keys::run(plan, report).await,
        "tenants" => tenants::run(plan, report).await,
        "several" => several::run(plan, report).await,
        "rate" => total_rate::run(report).await,
        "dlq" => dlq::run(plan, report).await,
        _ => bail!("there is no benchmark {part}"),
    }
}
