//! Running the redrive binary against the benchmark's server.

use std::io::{BufRead, BufReader};

use anyhow::Result;
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::app::App;
use crate::measure::{self, Usage};
use crate::process::Process;
use crate::server::Server;

pub const BINARY: &str = env!("CARGO_BIN_EXE_redrive");

pub struct Finished {
    pub usage: Usage,
    pub stdout: NamedTempFile,
}

impl Finished {
    pub fn lines(&self) -> Result<u64> {
        Ok(BufReader::new(self.stdout.reopen()?).lines().try_fold(0, |count, line| line.map(|_| count + 1))?)
    }

    /// The total of a field over every JSON value printed.
    pub fn sum(&self, field: &str) -> Result<u64> {
        let values = serde_json::Deserializer::from_reader(BufReader::new(self.stdout.reopen()?)).into_iter::<Value>();
        values.map(|value| Ok(value?[field].as_u64().unwrap_or(0))).sum()
    }
}

pub async fn command(server: &Server, args: &[&str]) -> Result<Finished> {
    let stdout = NamedTempFile::new_in(&server.home)?;
    let usage = measure::run(BINARY, &[args, &["--nats-url", &server.url]].concat(), stdout.reopen()?).await?;
    Ok(Finished { usage, stdout })
}

pub async fn sidecar(server: &Server, app: &App, args: &[&str]) -> Result<Process> {
    daemon(&server.url, &[&["run", "--create-consumer", "--app", &app.url], args].concat(), "running").await
}

/// Returns once it has logged the message `ready`.
pub async fn daemon(url: &str, args: &[&str], ready: &str) -> Result<Process> {
    let mut command = Command::new(BINARY);
    command.env_clear().args(args).args(["--nats-url", url]);
    Process::start(&mut command, &format!(r#""message":"{ready}"#)).await
}
