//! A child that runs in the background, and ends with its owner.

use std::path::PathBuf;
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

    /// From now on, its log is this file.
    pub fn with_log(self, log: NamedTempFile) -> Self {
        Self { log, ..self }
    }

    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&std::fs::read(&self.log)?).into_owned())
    }

    pub fn check(&mut self) -> Result<()> {
        ensure!(self.child.try_wait()?.is_none(), "a process ended early:\n{}", self.log()?);
        Ok(())
    }

    /// Of the threads that are alive. `stat` would count the others too, but only in steps of 10 ms.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let mut nanoseconds = 0.0;
        for thread in std::fs::read_dir(self.proc()?.join("task"))? {
            nanoseconds += first_number(&std::fs::read_to_string(thread?.path().join("schedstat"))?)?;
        }
        Ok(nanoseconds / 1e9)
    }

    pub async fn percent_of_a_core(&self, window: Duration) -> Result<f64> {
        let (before, start) = (self.cpu_seconds()?, Instant::now());
        tokio::time::sleep(window).await;
        Ok((self.cpu_seconds()? - before) / start.elapsed().as_secs_f64() * 100.0)
    }

    pub fn peak_mib(&self) -> Result<f64> {
        let status = std::fs::read_to_string(self.proc()?.join("status"))?;
        Ok(first_number(status.split_once("VmHWM:").context("/proc has no peak memory")?.1)? / 1024.0)
    }

    fn proc(&self) -> Result<PathBuf> {
        let folder = PathBuf::from(format!("/proc/{}", self.child.id().context("the process has ended")?));
        ensure!(folder.exists(), "this part reads /proc, so it runs only on Linux");
        Ok(folder)
    }

    pub async fn kill(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }
}

fn first_number(text: &str) -> Result<f64> {
    Ok(text.split_whitespace().next().unwrap_or_default().parse()?)
}
