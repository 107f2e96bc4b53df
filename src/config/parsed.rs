//! The settings as types, and the parser that each one gets.

use std::net::SocketAddr;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::catalog::Setting;
use super::namespace::Namespace;
use super::nats::Nats;
use super::reader::Reader;
use super::scope::Scope;
use super::source::Source;
use super::values::{self, AppAddress, Secret};
use super::worker_environment::hidden_variables;
use crate::message::KeyFrom;

#[derive(Clone, Debug)]
pub struct Config {
    pub nats: Nats,
    pub scope: Scope,
    pub streams: Streams,
    pub log: Log,
    pub app: App,
    pub sidecar: Sidecar,
    pub clear_source: bool,
    pub admin_addr: Option<String>,
    pub console: Console,
    /// The settings of each consumer that `REDRIVE_CONSUMERS` or `[[consumers]]` names.
    pub consumers: Vec<Config>,
}

#[derive(Clone, Debug)]
pub struct Console {
    pub token: Option<Secret>,
    pub hosts: Vec<String>,
}

/// redrive's own streams.
#[derive(Clone, Debug)]
pub struct Streams {
    pub namespace: Namespace,
    pub replicas: Option<u32>,
    pub storage: Storage,
    pub max_bytes: Option<u64>,
    pub max_age: Option<Duration>,
    pub retry_queue: RetryQueueMode,
    /// Unset, it is the DLQ's.
    pub retry_max_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RetryQueueMode {
    /// Used where its stream exists, and created only together with the DLQ.
    #[default]
    Auto,
    On,
    /// Nothing more moves there. What waits is still sent.
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Storage {
    #[default]
    File,
    Memory,
}

impl Storage {
    /// As the JetStream API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Memory => "memory",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Log {
    pub level: LevelFilter,
    /// Unset, it depends on whether standard error is a terminal.
    pub json: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct App {
    pub address: Option<AppAddress>,
    pub exec: Option<String>,
    /// What the command's environment leaves out.
    pub hidden_variables: Vec<String>,
    pub protocol: Protocol,
    pub workers: usize,
    pub host: Option<String>,
    pub path: String,
    pub token: Option<Secret>,
    pub health_path: Option<String>,
    pub timeout: Duration,
    /// Unset means `auto`.
    pub content_type: Option<String>,
    pub cloudevents: bool,
    pub batch: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Lines,
    Once,
}

impl App {
    /// Whether a message that is being sent is also held as JSON.
    pub fn sends_json(&self) -> bool {
        self.batch > 1 || self.protocol == Protocol::Lines
    }
}

#[derive(Clone, Debug)]
pub struct Sidecar {
    pub create_consumer: bool,
    pub filter: Vec<String>,
    pub deliver_new: bool,
    pub concurrency: u32,
    /// The time between two messages at `REDRIVE_RATE`.
    pub rate: Option<Duration>,
    /// The same, at `REDRIVE_TOTAL_RATE`.
    pub total_rate: Option<Duration>,
    pub memory: usize,
    /// Zero is unlimited.
    pub max_attempts: u32,
    pub backoff: Vec<Duration>,
    pub reject_status: Vec<u16>,
    /// Zero is off.
    pub reject_limit: u32,
    pub busy_status: Vec<u16>,
    pub outage_grace: Duration,
    pub shutdown_grace: Duration,
    pub key_from: Option<KeyFrom>,
    pub order: Order,
    pub key_concurrency: Option<u32>,
    /// The time between two messages of a key at `REDRIVE_KEY_RATE`.
    pub key_rate: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    None,
    Key,
    /// A dead letter holds its key.
    Strict,
}

impl Order {
    pub fn is_kept(self) -> bool {
        self != Self::None
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Key => "key",
            Self::Strict => "strict",
        }
    }
}

impl Config {
    /// The settings of each consumer that `run` serves.
    pub fn served(&self) -> &[Self] {
        if self.consumers.is_empty() { std::slice::from_ref(self) } else { &self.consumers }
    }

    pub(super) fn read(read: &mut Reader) -> Self {
        use values::{duration, list, number, one_of, positive_duration, secret};
        let exec = read.optional(Setting::Exec, values::text);
        let has_app = exec.is_none() || read.found(Setting::App).is_some();
        let (address, url_path) = has_app.then(|| read.optional(Setting::App, values::app)).flatten().unzip();
        let protocol = read.optional(Setting::Protocol, one_of(PROTOCOLS));
        let protocol = protocol.unwrap_or(if exec.is_some() { Protocol::Once } else { Protocol::Http });
        let orders = [Order::None, Order::Key, Order::Strict].map(|order| (order.name(), order));
        let mut config = Self {
            scope: Scope {
                stream: read.optional(Setting::Stream, values::name),
                consumer: read.optional(Setting::Consumer, values::name),
            },
            nats: Nats::read(read),
            streams: Streams {
                namespace: read.value(Setting::Namespace, Namespace::parse),
                replicas: read.optional(Setting::DlqReplicas, number(1..=5)),
                storage: read
                    .value(Setting::DlqStorage, one_of(&[("file", Storage::File), ("memory", Storage::Memory)])),
                max_bytes: read.optional(Setting::DlqMaxBytes, values::size),
                max_age: read.value(Setting::DlqMaxAge, values::max_age),
                retry_queue: read.value(Setting::RetryQueue, one_of(RETRY_QUEUE_MODES)),
                retry_max_bytes: read.optional(Setting::RetryMaxBytes, values::size),
            },
            log: Log {
                level: read.optional(Setting::Log, one_of(LEVELS)).unwrap_or(LevelFilter::INFO),
                json: read.optional(Setting::LogFormat, one_of(&[("text", false), ("json", true)])),
            },
            app: App {
                address,
                hidden_variables: if exec.is_some() { hidden_variables(read) } else { Vec::new() },
                exec,
                protocol,
                workers: read.value(Setting::Workers, number(1..=256)) as usize,
                host: read.optional(Setting::AppHost, values::authority),
                path: read.optional(Setting::AppPath, values::http_path).or(url_path).unwrap_or_default(),
                token: read.optional(Setting::AppToken, |text| secret(&values::header_text(text)?)),
                health_path: read.optional(Setting::HealthPath, values::http_path),
                timeout: read.value(Setting::Timeout, positive_duration),
                content_type: read
                    .optional(Setting::ContentType, values::header_text)
                    .filter(|kind| !kind.eq_ignore_ascii_case("auto")),
                cloudevents: read.value(Setting::Format, one_of(&[("raw", false), ("cloudevents", true)])),
                batch: read.value(Setting::Batch, number(1..=10_000)) as usize,
            },
            sidecar: Sidecar {
                create_consumer: read.value(Setting::CreateConsumer, values::switch),
                filter: read.value(Setting::Filter, list(values::pattern)),
                deliver_new: read.value(Setting::Deliver, one_of(&[("all", false), ("new", true)])),
                concurrency: read.value(Setting::Concurrency, number(1..=10_000)),
                rate: read.optional(Setting::Rate, values::rate),
                total_rate: read.optional(Setting::TotalRate, values::rate),
                memory: usize::try_from(read.value(Setting::Memory, values::size)).unwrap_or(usize::MAX),
                max_attempts: read.value(Setting::MaxAttempts, number(0..=1_000_000)),
                backoff: read.value(Setting::Backoff, values::waits),
                reject_status: read.value(Setting::RejectStatus, values::statuses),
                reject_limit: read.value(Setting::RejectLimit, number(0..=1_000_000)),
                busy_status: read.value(Setting::BusyStatus, values::statuses),
                outage_grace: read.value(Setting::OutageGrace, duration),
                shutdown_grace: read.value(Setting::ShutdownGrace, duration),
                key_from: read.optional(Setting::KeyFrom, str::parse),
                order: read.value(Setting::Order, one_of(&orders)),
                key_concurrency: read.optional(Setting::KeyConcurrency, number(1..=10_000)),
                key_rate: read.optional(Setting::KeyRate, values::rate),
            },
            admin_addr: read
                .optional(Setting::AdminAddr, |text| {
                    if text.eq_ignore_ascii_case("off") { Ok(None) } else { values::listen_address(text).map(Some) }
                })
                .flatten(),
            console: Console {
                token: read.optional(Setting::ConsoleToken, |text| secret(&values::header_text(text.trim())?)),
                hosts: read.value(Setting::ConsoleHost, list(values::host)),
            },
            clear_source: read.value(Setting::ClearSource, values::switch),
            consumers: Vec::new(),
        };
        if config.sidecar.key_from.is_some() && config.streams.retry_queue == RetryQueueMode::Auto {
            config.streams.retry_queue = RetryQueueMode::On;
        }
        if protocol == Protocol::Lines
            && read.found(Setting::Concurrency).is_some_and(|it| it.source == Source::Default)
        {
            config.sidecar.concurrency = LINES_IN_FLIGHT;
        }
        for path in [&mut config.app.path].into_iter().chain(&mut config.app.health_path) {
            *path = values::with_names(path, &config.scope);
        }
        if let Some(AppAddress::Unix(socket)) = &mut config.app.address {
            let [stream, consumer] = config.scope.names();
            *socket = socket.to_string_lossy().replace("{stream}", stream).replace("{consumer}", consumer).into();
        }
        config
    }

    /// Reports the settings that cannot go together.
    pub(super) fn check(&self, read: &mut Reader) {
        self.contradictions().for_each(|problem| read.report_conflict(problem));
        let Sidecar { reject_status, busy_status, order, key_concurrency, key_rate, .. } = &self.sidecar;
        if read.found(Setting::KeyFrom).is_none()
            && (order.is_kept() || key_concurrency.is_some() || key_rate.is_some())
        {
            read.report_conflict(
                "REDRIVE_ORDER, REDRIVE_KEY_CONCURRENCY and REDRIVE_KEY_RATE go by a message's key; say where that is \
                 with REDRIVE_KEY_FROM, for example subject:2",
            );
        }
        if let Some(status) = reject_status.iter().find(|status| busy_status.contains(status)) {
            read.report_conflict(&format!(
                "{status} means \"not now\", so it cannot reject a message; take it out of REDRIVE_REJECT_STATUS or of \
                 REDRIVE_BUSY_STATUS"
            ));
        }
    }

    fn contradictions(&self) -> impl Iterator<Item = &'static str> {
        let App { address, exec, protocol, workers, batch, path, cloudevents, health_path, .. } = &self.app;
        let rules = [
            (address.is_some() && exec.is_some(), "REDRIVE_APP and REDRIVE_EXEC are both set; keep one"),
            (
                *protocol == Protocol::Http && exec.is_some(),
                "a command speaks once or lines; for HTTP, start the server yourself, and set REDRIVE_APP",
            ),
            (
                *protocol == Protocol::Once && address.is_some() && exec.is_none(),
                "REDRIVE_PROTOCOL=once starts a command for each message; set REDRIVE_EXEC in place of REDRIVE_APP",
            ),
            (
                matches!((protocol, address), (Protocol::Lines, Some(AppAddress::Tcp(_)))),
                "with REDRIVE_PROTOCOL=lines, REDRIVE_APP starts with tcp:// or unix://",
            ),
            (
                matches!((protocol, address), (Protocol::Http, Some(AppAddress::PlainTcp(_)))),
                "tcp:// is for REDRIVE_PROTOCOL=lines; set that, or write http:// in REDRIVE_APP",
            ),
            (
                *protocol != Protocol::Http && (*batch > 1 || *cloudevents || health_path.is_some()),
                "REDRIVE_BATCH, REDRIVE_FORMAT and REDRIVE_HEALTH_PATH are for HTTP; unset them for a worker",
            ),
            (
                *protocol != Protocol::Lines && *workers > 1,
                "REDRIVE_WORKERS is for REDRIVE_PROTOCOL=lines; otherwise REDRIVE_CONCURRENCY says how many run at once",
            ),
            (
                *batch > 1 && path.contains("{subject}"),
                "a batch has many subjects; take {subject} out of the app's path, or set REDRIVE_BATCH to 1",
            ),
            (
                *batch > 1 && *cloudevents,
                "REDRIVE_FORMAT=cloudevents sends one event a request; set REDRIVE_BATCH to 1",
            ),
            (
                health_path.as_ref().is_some_and(|path| path.contains("{subject}")),
                "a health check has no subject; take {subject} out of REDRIVE_HEALTH_PATH",
            ),
            (
                self.sidecar.order.is_kept() && self.streams.retry_queue == RetryQueueMode::Off,
                "REDRIVE_ORDER parks a stuck key in the retry queue, which is off; unset REDRIVE_RETRY_QUEUE",
            ),
            (
                self.sidecar.order.is_kept() && self.sidecar.key_concurrency > Some(1),
                "with REDRIVE_ORDER a key has one request in flight; unset REDRIVE_KEY_CONCURRENCY",
            ),
            (
                self.posts_to_itself(),
                "REDRIVE_APP and REDRIVE_ADMIN_ADDR have the same port, so redrive would post the messages to itself; \
                 give REDRIVE_ADMIN_ADDR another",
            ),
        ];
        rules.into_iter().filter_map(|(broken, problem)| broken.then_some(problem))
    }

    fn posts_to_itself(&self) -> bool {
        let (Some(AppAddress::Tcp(app)), Some(admin)) = (&self.app.address, &self.admin_addr) else { return false };
        let socket = |address: &str| address.replace("localhost:", "127.0.0.1:").parse::<SocketAddr>().ok();
        let reaches = |(app, admin): (SocketAddr, SocketAddr)| {
            let every_address = admin.ip().is_unspecified() && app.is_ipv4() == admin.is_ipv4();
            app == admin || (every_address && app.ip().is_loopback() && app.port() == admin.port())
        };
        app == admin || socket(app).zip(socket(admin)).is_some_and(reaches)
    }
}

/// Enough for a worker that takes ten microseconds over a message never to wait.
const LINES_IN_FLIGHT: u32 = 1024;

const PROTOCOLS: &[(&str, Protocol)] =
    &[("http", Protocol::Http), ("lines", Protocol::Lines), ("once", Protocol::Once)];

const RETRY_QUEUE_MODES: &[(&str, RetryQueueMode)] =
    &[("auto", RetryQueueMode::Auto), ("on", RetryQueueMode::On), ("off", RetryQueueMode::Off)];

const LEVELS: &[(&str, LevelFilter)] = &[
    ("off", LevelFilter::OFF),
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];
