//! Wall time, CPU and peak memory of a command.
//!
//! A fresh copy of this program starts the command and waits for it. The kernel adds up the usage of all of a
//! process's children, and starts a child's peak memory at its parent's, so the benchmark cannot be the parent.

use std::fs::File;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::process::Command;

pub const FLAG: &str = "--supervise";
/// The unit of `ru_maxrss`.
const RSS_BYTES: f64 = if cfg!(target_os = "macos") { 1.0 } else { 1024.0 };

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

/// Runs `program` to a successful end, with an empty environment.
pub async fn run(program: &str, args: &[&str], stdout: File) -> Result<Usage> {
    let usage = NamedTempFile::new()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(FLAG).arg(usage.path()).arg(program).args(args).env_clear();
    let output = command.stdin(Stdio::null()).stdout(stdout).stderr(Stdio::piped()).spawn()?.wait_with_output().await?;
    ensure!(
        output.status.success(),
        "{program} {} failed:\n{}",
        args.join(" "),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(serde_json::from_slice(&std::fs::read(&usage)?)?)
}

pub fn supervise(usage_file: &str, program: &str, args: &[String]) -> Result<()> {
    let start = Instant::now();
    let status = std::process::Command::new(program).args(args).status()?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(status.success(), "{status}");
    let used = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let usage = Usage {
        seconds,
        cpu_seconds: (used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6,
        peak_mib: used.max_rss() as f64 * RSS_BYTES / (1024.0 * 1024.0),
    };
    Ok(std::fs::write(usage_file, serde_json::to_vec(&usage)?)?)
}
