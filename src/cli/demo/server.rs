//! A nats-server that lives as long as the demo.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::process::{Child, Command};

use crate::util::RetryPolicy;

pub struct Server {
    process: Child,
    url: String,
}

impl Server {
    /// Starts one on a free loopback port, with its data in `folder`.
    pub async fn start(folder: &Path) -> anyhow::Result<Self> {
        let program =
            std::env::var_os("NATS_SERVER_BIN").filter(|path| !path.is_empty()).unwrap_or("nats-server".into());
        let mut command = Command::new(&program);
        command.args(["--jetstream", "--addr", "127.0.0.1", "--port", "-1", "--store_dir"]).arg(folder);
        command.arg("--ports_file_dir").arg(folder).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut process = command.kill_on_drop(true).spawn().with_context(|| {
            format!(
                "cannot start {}; put nats-server on PATH, set NATS_SERVER_BIN, or use `make demo`",
                program.display()
            )
        })?;
        let wait = RetryPolicy::every(Duration::from_millis(20)).for_at_most(Duration::from_secs(10));
        tokio::select! {
            url = wait.run(|| async { announced_url(folder).ok_or(()) }, |()| true) => match url {
                Ok(url) => Ok(Self { process, url }),
                Err(()) => bail!("{} did not start listening in 10s", program.display()),
            },
            status = process.wait() => {
                bail!("{} ended at once ({}); check that it is nats-server 2.9 or later", program.display(), status?)
            }
        }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub async fn stop(mut self) {
        let _ = self.process.kill().await;
    }
}

fn announced_url(folder: &Path) -> Option<String> {
    let mut paths = std::fs::read_dir(folder).ok()?.flatten().map(|file| file.path());
    let ports = std::fs::read(paths.find(|path| path.extension().is_some_and(|end| end == "ports"))?).ok()?;
    Some(serde_json::from_slice::<serde_json::Value>(&ports).ok()?["nats"][0].as_str()?.to_owned())
}
