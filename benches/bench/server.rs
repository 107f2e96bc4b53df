//! A nats-server on a free loopback port, with a temporary store.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_nats::{HeaderMap, jetstream};
use tempfile::TempDir;
use tokio::process::Command;

use crate::process::Process;

pub const TIMEOUT: Duration = Duration::from_secs(300);
const UNCONFIRMED_BYTES: usize = 256 << 10;

pub struct Server {
    // Declared first, so that the process ends before its store is removed.
    pub process: Process,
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
        js.set_timeout(Duration::from_secs(60));
        Ok(Self { process, home, url, js })
    }

    pub async fn messages_in(&self, stream: &str) -> Result<u64> {
        Ok(self.js.get_stream(stream).await?.cached_info().state.messages)
    }

    pub async fn wait_until_it_holds(&self, stream: &str, messages: u64) -> Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let held = self.messages_in(stream).await?;
            if held == messages {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "{stream} holds {held} messages, not {messages}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Takes subjects, headers and bodies, and returns once all are confirmed.
    pub async fn publish_all(&self, messages: impl Iterator<Item = (String, HeaderMap, String)>) -> Result<()> {
        let mut acks = VecDeque::new();
        for (subject, headers, body) in messages {
            let size = body.len();
            acks.push_back(self.js.publish_with_headers(subject, headers, body.into()).await?);
            while acks.len() * size > UNCONFIRMED_BYTES
                && let Some(ack) = acks.pop_front()
            {
                ack.await?;
            }
        }
        for ack in acks {
            ack.await?;
        }
        Ok(())
    }
}
