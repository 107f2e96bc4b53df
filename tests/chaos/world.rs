//! Everything that one run starts, and what is recorded about it.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::cluster::Cluster;
use crate::format::Entry;
use crate::native::{self, Verdict};
use crate::outage::Outage;
use crate::port::Port;
use crate::process::{Process, lock};
use crate::proxy::Link;
use crate::report::Report;
use crate::settings::Settings;
use crate::tap::Tap;

pub const ORDERS: &str = "ORDERS";
pub const BILLING: &str = "billing";
pub const NATIVE: &str = "NATIVE";
pub const WORKER: &str = "worker";
pub const DLQ: &str = "REDRIVE_DLQ";
pub const REPLAY_STREAM: &str = "REDRIVE_REPLAY";
pub const RETRY_STREAM: &str = "REDRIVE_RETRY";
pub const SIDECARS: usize = 3;
pub const WATCHERS: usize = 2;
pub const ACK_WAIT_MILLIS: u64 = 2000;
pub const CONCURRENCY: u64 = 16;
pub const MEMORY_MIB: u64 = 8;

pub struct World {
    pub settings: Settings,
    pub home: PathBuf,
    pub cluster: Cluster,
    pub apps: Vec<Arc<Process>>,
    pub sidecars: Vec<Arc<Process>>,
    pub watchers: Vec<Arc<Process>>,
    /// The sidecars', then the watchers', then the operator's.
    pub links: Vec<Arc<Link>>,
    /// Where the first sidecar and the first watcher serve their metrics.
    pub admin: [Port; 2],
    pub tap: Arc<Mutex<Tap>>,
    pub publishing: AtomicBool,
    /// When each message was sent, by its number, from 1.
    pub sent: Mutex<Vec<Timestamp>>,
    /// Each confirmed message's number, and its sequence in its stream.
    pub confirmed: Mutex<Vec<(u64, u64)>>,
    pub orders_confirmed: AtomicU64,
    pub verdicts: Mutex<HashMap<u64, Verdict>>,
    /// When each sidecar's link last went silent.
    pub silenced: Mutex<[Option<Instant>; SIDECARS]>,
    /// How many faults are keeping up each outage.
    pub outages: Mutex<HashMap<Outage, usize>>,
    /// Held by the fault that is acting on the DLQ.
    pub dlq_turn: tokio::sync::Mutex<()>,
    /// Likewise for the retry stream.
    pub retry_turn: tokio::sync::Mutex<()>,
    /// What the DLQ held each time that it was deleted.
    pub deleted: Mutex<Vec<Vec<Entry>>>,
    /// The streams and sequences whose entries may have gone with it.
    pub forfeited: Mutex<HashSet<(String, u64)>>,
    pub report: Mutex<Report>,
    journal: File,
}

/// As in redrive's logs, so that they can be merged.
pub fn now() -> String {
    format!("{:.3}", Timestamp::now())
}

impl World {
    pub async fn start(settings: Settings, home: PathBuf) -> Arc<Self> {
        let cluster = Cluster::start(&settings.server_binary(), &home).await;
        for (stream, consumer, max_deliver) in
            [(ORDERS, BILLING, settings.max_deliver), (NATIVE, WORKER, native::MAX_DELIVER as i64)]
        {
            let subjects = [format!("{}.>", stream.to_lowercase())];
            let mut config =
                json!({"name": stream, "subjects": subjects, "retention": settings.retention, "num_replicas": 3});
            if stream == ORDERS {
                settings.limit.configure(&mut config);
            }
            cluster.create_stream(config).await;
            let request = json!({"stream_name": stream, "config": {
                "durable_name": consumer, "ack_policy": "explicit", "ack_wait": ACK_WAIT_MILLIS * 1_000_000,
                "max_deliver": max_deliver, "max_ack_pending": 20_000,
            }});
            let endpoint = format!("CONSUMER.DURABLE.CREATE.{stream}.{consumer}");
            cluster.retry(60, &endpoint, request).await.expect("a consumer");
        }
        let tap = Arc::new(Mutex::new(Tap::new(File::create(home.join("wire.log")).unwrap())));
        let names = (0..SIDECARS).map(|n| format!("sidecar{n}")).chain((0..WATCHERS).map(|n| format!("watcher{n}")));
        let mut links = Vec::new();
        for name in names.chain(["operator".into()]) {
            links.push(Link::open(name, &cluster.addresses, tap.clone()).await);
        }
        let admin = [Port::reserve(), Port::reserve()];
        let start = |link: &Link, mut command: Command, admin: Option<&Port>| {
            command.envs(admin.map(|port| ("REDRIVE_ADMIN_ADDR", port.address.to_string())));
            Process::spawn(&home, &link.name, command, Signal::SIGKILL)
        };
        let sidecar = |(index, link): (usize, &Arc<Link>)| {
            start(link, sidecar(&settings, &home, index, link), (index == 0).then_some(&admin[0]))
        };
        let watcher = |(index, link): (usize, &Arc<Link>)| {
            start(link, redrive(&settings, link, &["watch"]), (index == 0).then_some(&admin[1]))
        };
        Arc::new(Self {
            apps: (0..SIDECARS).map(|index| app(&settings, &home, index)).collect(),
            sidecars: links[..SIDECARS].iter().enumerate().map(sidecar).collect(),
            watchers: links[SIDECARS..][..WATCHERS].iter().enumerate().map(watcher).collect(),
            journal: File::create(home.join("faults.log")).unwrap(),
            report: Mutex::new(Report::new(&settings, &cluster.version)),
            publishing: true.into(),
            sent: Default::default(),
            confirmed: Default::default(),
            orders_confirmed: Default::default(),
            verdicts: Default::default(),
            silenced: Default::default(),
            outages: Default::default(),
            dlq_turn: Default::default(),
            retry_turn: Default::default(),
            deleted: Default::default(),
            forfeited: Default::default(),
            settings,
            home,
            cluster,
            links,
            admin,
            tap,
        })
    }

    /// Replays only what failed by its own fault, so that a wrong death stays for the checker to find.
    pub fn replay(&self, name: &str, more: &[&str]) -> Arc<Process> {
        let args = ["dlq", "replay", "--consumer", BILLING, "--error", crate::app::BAD, "--limit", "150"];
        let mut command = redrive(&self.settings, &self.links[SIDECARS + WATCHERS], &args);
        command.args(more).args(["--yes", "--json"]).args((!more.contains(&"--cancel")).then_some("--keep-going"));
        Process::spawn(&self.home, name, command, Signal::SIGKILL)
    }

    pub fn record_of(&self, app: usize) -> PathBuf {
        self.home.join(format!("app{app}.accepted"))
    }

    pub fn work_done_by(&self, app: usize) -> u64 {
        fs::metadata(self.record_of(app)).map_or(0, |file| file.len())
    }

    pub fn log(&self, text: &str) {
        let _ = (&self.journal).write_all(format!("{} {text}\n", now()).as_bytes());
    }

    pub fn fail(&self, check: &str, text: String) {
        self.log(&format!("FAILED {check}: {text}"));
        lock(&self.report).failures.entry(check.into()).or_default().add(text);
    }

    pub fn count(&self, figure: &str, amount: u64) {
        *lock(&self.report).figures.entry(figure.into()).or_default() += amount;
    }

    pub fn peak(&self, figure: &str, value: u64) {
        let mut report = lock(&self.report);
        let peak = report.figures.entry(figure.into()).or_default();
        *peak = value.max(*peak);
    }
}

/// With no environment, so that the user's own NATS settings cannot send it elsewhere.
fn redrive(settings: &Settings, link: &Link, args: &[&str]) -> Command {
    let mut command = Command::new(&settings.redrive);
    command.env_clear().env("NATS_URL", &link.urls).args(args);
    command.env("REDRIVE_DLQ_MAX_BYTES", crate::ballast::limit(settings).to_string());
    command
}

fn app(settings: &Settings, home: &Path, index: usize) -> Arc<Process> {
    let (name, mut command) = (format!("app{index}"), Command::new(std::env::current_exe().unwrap()));
    command.args(["app", &settings.seed.to_string()]).arg(home).arg(index.to_string());
    Process::spawn(home, &name, command, Signal::SIGKILL)
}

fn sidecar(settings: &Settings, home: &Path, index: usize, link: &Link) -> Command {
    let mut command = redrive(settings, link, &["run", "--stream", ORDERS, "--consumer", BILLING]);
    command.envs([
        ("REDRIVE_APP", format!("unix://{}/app{index}.sock", home.display())),
        ("REDRIVE_BATCH", settings.batch.to_string()),
        ("REDRIVE_CONCURRENCY", CONCURRENCY.to_string()),
        ("REDRIVE_MEMORY", format!("{MEMORY_MIB}MiB")),
        // Enough for a flaky message, and soon spent in an outage, should that be counted.
        ("REDRIVE_MAX_ATTEMPTS", "5".into()),
        // Only a wait that costs no attempt reaches the last step, which moves the message to the retry queue.
        ("REDRIVE_BACKOFF", "30ms,30ms,30ms,30ms,2500ms".into()),
        ("REDRIVE_RETRY_QUEUE", "on".into()),
        ("REDRIVE_TIMEOUT", "3s".into()),
        ("REDRIVE_SHUTDOWN_GRACE", "2s".into()),
    ]);
    command.envs(settings.checks_order().then_some(("REDRIVE_KEY_FROM", "subject:2,4")));
    command.envs((settings.order == "key").then_some(("REDRIVE_ORDER", "key")));
    command
}
