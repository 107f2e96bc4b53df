//! `make bench`: the redrive binary and its contenders, on a real nats-server.
//!
//! Work that was not really done is an error. A missed target is only reported, because it depends on the machine.

mod app;
mod dlq;
mod measure;
mod plan;
mod process;
mod redrive;
mod report;
mod samples;
mod server;

use anyhow::{Result, ensure};

use plan::Plan;
use report::Report;

const PARTS: &[&str] = &["dlq"];

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, usage_file, program, args @ ..] = &args[..]
        && flag == measure::FLAG
    {
        return measure::supervise(usage_file, program, args);
    }
    // `cargo test --all-targets` runs this too, without the flag.
    if !args.iter().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let named: Vec<&str> = args.iter().map(String::as_str).filter(|arg| !arg.starts_with('-')).collect();
    for name in &named {
        ensure!(PARTS.contains(name), "there is no benchmark {name}; BENCH takes {}", PARTS.join(", "));
    }
    let wanted = |part| named.is_empty() || named.contains(&part);
    let plan = Plan::from_env()?;
    let runtime = tokio::runtime::Runtime::new()?;
    if wanted("dlq") {
        let mut report = Report::new("dlq", &plan)?;
        runtime.block_on(dlq::run(&plan, &mut report))?;
        report.publish()?;
    }
    Ok(())
}
