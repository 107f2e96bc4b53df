//! A child that runs in the background, and ends with its owner.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    /// Returns once the log holds `ready`.
    pub async fn start(command: &mut Command, ready: &str) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let name = command.as_std().get_program().display().to_string();
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.reopen()?).kill_on_drop(true);
        let mut process = Self { child: command.spawn().with_context(|| format!("cannot start {name}"))?, log };
        let deadline = Instant::now() + Duration::from_secs(30);
        while !process.log()?.contains(ready) {
            let hopeful = process.child.try_wait()?.is_none() && Instant::now() < deadline;
            ensure!(hopeful, "{name} did not get ready:\n{}", process.log()?);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(process)
    }

    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&std::fs::read(&self.log)?).into_owned())
    }

    pub async fn kill(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }
}
