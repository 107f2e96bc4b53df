//! A nats-server on a free loopback port, with a temporary store.

use std::ffi::OsString;

use anyhow::{Context, Result};
use async_nats::jetstream;
use tempfile::TempDir;
use tokio::process::Command;

use crate::process::Process;

pub struct Server {
    // Declared first, so that the process ends before its store is removed.
    _process: Process,
    pub home: TempDir,
    pub url: String,
    pub js: jetstream::Context,
}

impl Server {
    pub fn binary() -> OsString {
        std::env::var_os("NATS_SERVER_BIN").filter(|path| !path.is_empty()).unwrap_or_else(|| "nats-server".into())
    }

    pub async fn start() -> Result<Self> {
        let home = tempfile::tempdir()?;
        let mut command = Command::new(Self::binary());
        // Port -1 has the server choose one.
        command.args(["-a", "127.0.0.1", "-p", "-1", "-js", "-sd"]).arg(home.path());
        let process = Process::start(&mut command, "Server is ready").await?;
        let log = process.log()?;
        let address = log.lines().find_map(|line| Some(line.split_once("client connections on ")?.1));
        let url = format!("nats://{}", address.context("the server did not log its port")?);
        let mut js = jetstream::new(async_nats::connect(&url).await?);
        js.set_timeout(std::time::Duration::from_secs(60));
        Ok(Self { _process: process, home, url, js })
    }

    pub async fn messages_in(&self, stream: &str) -> Result<u64> {
        Ok(self.js.get_stream(stream).await?.cached_info().state.messages)
    }
}
