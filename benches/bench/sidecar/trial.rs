//! One run: a fresh consumer, the processes that drain it, and the proof that they did.

use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::consumer::{DeliverPolicy, PullConsumer, pull};
use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::{Language, STREAM};
use crate::contender::{Outcome, now};
use crate::process::Process;
use crate::redrive;
use crate::server::{Server, TIMEOUT};

const ACK_WAIT: Duration = Duration::from_secs(30);
static TRIALS: AtomicU64 = AtomicU64::new(0);

pub struct Trial<'a> {
    server: &'a Server,
    sequences: RangeInclusive<u64>,
    pub name: String,
    pub consumer: PullConsumer,
    /// The app or the native client, with the CPU that it took to start.
    contender: Option<(Process, f64)>,
    pub sidecars: Vec<Process>,
}

pub struct Figures {
    /// Messages a second, from the first delivery to the last ack.
    pub rate: f64,
    /// CPU a message, in microseconds.
    pub contender_cpu: f64,
    pub sidecar_cpu: f64,
    pub peak_mib: f64,
    pub outcome: Outcome,
}

impl<'a> Trial<'a> {
    pub async fn new(server: &'a Server, sequences: RangeInclusive<u64>) -> Result<Self> {
        Self::with_ack_wait(server, sequences, ACK_WAIT).await
    }

    /// For runs that share what redrive keeps for a consumer.
    pub async fn named(server: &'a Server, sequences: RangeInclusive<u64>, name: &str) -> Result<Self> {
        Self::create(server, sequences, ACK_WAIT, name.into()).await
    }

    pub async fn with_ack_wait(server: &'a Server, sequences: RangeInclusive<u64>, ack_wait: Duration) -> Result<Self> {
        let name = format!("run{:03}", TRIALS.fetch_add(1, Ordering::Relaxed));
        Self::create(server, sequences, ack_wait, name).await
    }

    async fn create(
        server: &'a Server,
        sequences: RangeInclusive<u64>,
        ack_wait: Duration,
        name: String,
    ) -> Result<Self> {
        let config = pull::Config {
            durable_name: Some(name.clone()),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: *sequences.start() },
            ack_wait,
            // Room for every contender, so that the consumer holds none back.
            max_ack_pending: 65_536,
            ..Default::default()
        };
        let consumer = server.js.create_consumer_on_stream(config, STREAM).await?;
        Ok(Self { server, sequences, name, consumer, contender: None, sidecars: Vec::new() })
    }

    async fn contend(&mut self, language: Language, role: &[&str]) -> Result<()> {
        let process = language.start(*self.sequences.start(), *self.sequences.end(), role).await?;
        // An interpreter's start is long. A Rust contender's is not, and it may be at work already.
        let start = if language == Language::Rust { 0.0 } else { process.cpu_seconds()? };
        self.contender = Some((process, start));
        Ok(())
    }

    pub async fn native(mut self, language: Language, role: &str, args: &[&str]) -> Result<Self> {
        let (url, name) = (self.server.url.clone(), self.name.clone());
        self.contend(language, &[&[role, &url, &name], args].concat()).await?;
        Ok(self)
    }

    pub async fn app(mut self, language: Language, args: &[&str]) -> Result<Self> {
        let socket = self.socket();
        self.contend(language, &[&["app", &socket], args].concat()).await?;
        Ok(self)
    }

    /// The sidecar starts the worker, and takes the contender's place: the CPU that is counted there is its own.
    pub async fn lines(mut self, language: Language) -> Result<Self> {
        let log = tempfile::NamedTempFile::new()?;
        let worker = language.lines_command(*self.sequences.start(), *self.sequences.end(), log.path())?;
        let args = ["run", "--stream", STREAM, "--consumer", &self.name, "--protocol", "lines", "--exec", &worker];
        self.contender = Some((redrive::daemon(&self.server.url, &args, "running").await?.with_log(log), 0.0));
        Ok(self)
    }

    pub async fn sidecar(self, args: &[&str]) -> Result<Self> {
        let url = self.server.url.clone();
        self.sidecars(1, &url, args).await
    }

    pub async fn sidecars(mut self, count: u64, url: &str, args: &[&str]) -> Result<Self> {
        let app = format!("unix://{}", self.socket());
        let args = [&["run", "--stream", STREAM, "--consumer", &self.name, "--app", &app], args].concat();
        let sidecars = try_join_all((0..count).map(|_| redrive::daemon(url, &args, "running"))).await?;
        self.sidecars = sidecars;
        Ok(self)
    }

    fn socket(&self) -> String {
        format!("{}/{}.sock", self.server.home.path().display(), self.name)
    }

    /// Waits until the contender has had every sequence.
    pub async fn delivered(&mut self) -> Result<Outcome> {
        let (contender, _) = self.contender.as_mut().context("the run has no contender")?;
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let log = contender.log()?;
            if let Some((outcome, _)) = log.split_once("done ").and_then(|(_, rest)| rest.split_once('\n')) {
                return Ok(serde_json::from_str(outcome)?);
            }
            ensure!(Instant::now() < deadline, "the contender did not get every message:\n{log}");
            self.sidecars.iter_mut().chain([&mut *contender]).try_for_each(Process::check)?;
            sleep(Duration::from_millis(4)).await;
        }
    }

    /// Waits until the server has every ack. The server is not asked before that is near, because asking slows it.
    pub async fn drained(&mut self) -> Result<Outcome> {
        let outcome = self.delivered().await?;
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let info = self.consumer.info().await?;
            if info.num_pending == 0 && info.num_ack_pending == 0 {
                return Ok(outcome);
            }
            ensure!(Instant::now() < deadline, "{} messages were never acknowledged", info.num_ack_pending);
            sleep(Duration::from_millis(1)).await;
        }
    }

    pub async fn finish(mut self) -> Result<Figures> {
        let outcome = self.drained().await?;
        let socket = self.socket();
        let seconds = now() - outcome.began;
        let messages = (self.sequences.end() + 1 - self.sequences.start()) as f64;
        let (contender, start) = self.contender.context("the run has no contender")?;
        let contender_cpu = (contender.cpu_seconds()? - start) * 1e6 / messages;
        let mut figures = Figures { rate: messages / seconds, contender_cpu, sidecar_cpu: 0.0, peak_mib: 0.0, outcome };
        for sidecar in self.sidecars {
            figures.sidecar_cpu += sidecar.cpu_seconds()? * 1e6 / messages;
            figures.peak_mib = figures.peak_mib.max(sidecar.peak_mib()?);
            sidecar.kill().await?;
        }
        contender.kill().await?;
        if let Err(error) = std::fs::remove_file(socket) {
            ensure!(error.kind() == ErrorKind::NotFound, error);
        }
        self.server.js.delete_consumer_from_stream(&self.name, STREAM).await?;
        Ok(figures)
    }
}
