//! Settings, parsed into types once.

pub mod catalog;
mod context;
mod file;
#[cfg(test)]
mod fuzz;
mod namespace;
mod nats;
mod sources;
pub mod values;

use std::time::Duration;

use tracing::level_filters::LevelFilter;

use catalog::{Kind, SETTINGS};
pub use file::read_text;
pub use namespace::Namespace;
pub use nats::{Nats, Server, server};
pub use sources::{Pairs, Sources};
use values::Parsed;
pub use values::{AppAddress, Secret};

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
}

#[derive(Clone, Debug)]
pub struct Console {
    pub token: Option<Secret>,
    pub hosts: Vec<String>,
}

/// Which consumers a command is about. Unset means all.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub stream: Option<String>,
    pub consumer: Option<String>,
}

/// redrive's own streams.
#[derive(Clone, Debug)]
pub struct Streams {
    pub namespace: Namespace,
    pub replicas: Option<u32>,
    pub max_bytes: Option<u64>,
    pub max_age: Option<Duration>,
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
    pub path: String,
    pub token: Option<Secret>,
    pub health_path: Option<String>,
    pub timeout: Duration,
    /// Unset means `auto`.
    pub content_type: Option<String>,
    pub cloudevents: bool,
    pub batch: usize,
}

#[derive(Clone, Debug)]
pub struct Sidecar {
    pub create_consumer: bool,
    pub filter: Vec<String>,
    pub deliver_new: bool,
    pub concurrency: u32,
    /// The time between two messages at `REDRIVE_RATE`.
    pub rate: Option<Duration>,
    pub memory: usize,
    /// Zero is unlimited.
    pub max_attempts: u32,
    pub backoff: Vec<Duration>,
    pub reject_status: Vec<u16>,
    pub outage_grace: Duration,
    pub shutdown_grace: Duration,
}

/// Everything that is wrong with the settings or the command line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct Invalid(pub Vec<String>);

impl Invalid {
    pub fn one(problem: impl Into<String>) -> Self {
        Self(vec![problem.into()])
    }
}

impl Config {
    /// Parses every setting, and reports all the bad ones together. The keys in `required` must be set.
    pub fn parse(sources: &Sources, required: &[&str]) -> Result<Self, Invalid> {
        use values::{duration, list, number, one_of, positive_duration, secret};
        let mut read = Reader { sources, required, problems: sources.problems.clone() };
        let (address, url_path) = read.optional("app", values::app).unzip();
        let config = Self {
            scope: Scope {
                stream: read.optional("stream", values::name),
                consumer: read.optional("consumer", values::name),
            },
            nats: Nats::read(&mut read),
            streams: Streams {
                namespace: read.value("namespace", Namespace::parse),
                replicas: read.optional("dlq_replicas", number(1..=5)),
                max_bytes: read.optional("dlq_max_bytes", values::size),
                max_age: read.optional("dlq_max_age", duration).filter(|age| !age.is_zero()),
            },
            log: Log {
                level: read.optional("log", one_of(LEVELS)).unwrap_or(LevelFilter::INFO),
                json: read.optional("log_format", one_of(&[("text", false), ("json", true)])),
            },
            app: App {
                address,
                path: read.optional("app_path", values::http_path).or(url_path).unwrap_or_default(),
                token: read.optional("app_token", |text| secret(&values::header_text(text)?)),
                health_path: read.optional("health_path", values::http_path),
                timeout: read.value("timeout", positive_duration),
                content_type: read.optional("content_type", values::header_text).filter(|kind| kind != "auto"),
                cloudevents: read.value("format", one_of(&[("raw", false), ("cloudevents", true)])),
                batch: read.value("batch", number(1..=10_000)) as usize,
            },
            sidecar: Sidecar {
                create_consumer: read.value("create_consumer", values::switch),
                filter: read.value("filter", list(values::pattern)),
                deliver_new: read.value("deliver", one_of(&[("all", false), ("new", true)])),
                concurrency: read.value("concurrency", number(1..=10_000)),
                rate: read.optional("rate", values::rate),
                memory: usize::try_from(read.value("memory", values::size)).unwrap_or(usize::MAX),
                max_attempts: read.value("max_attempts", number(0..=1_000_000)),
                backoff: read.value("backoff", values::waits),
                reject_status: read.value("reject_status", values::reject_statuses),
                outage_grace: read.value("outage_grace", duration),
                shutdown_grace: read.value("shutdown_grace", duration),
            },
            admin_addr: read
                .optional(
                    "admin_addr",
                    |text| if text == "off" { Ok(None) } else { values::listen_address(text).map(Some) },
                )
                .flatten(),
            console: Console {
                token: read.optional("console_token", |text| secret(&values::header_text(text.trim())?)),
                hosts: read.value("console_host", list(values::host)),
            },
            clear_source: read.value("clear_source", values::switch),
        };
        let App { batch, path, cloudevents, .. } = &config.app;
        read.refuse([
            (
                *batch > 1 && path.contains("{subject}"),
                "a batch has many subjects; take {subject} out of the app's path, or set REDRIVE_BATCH to 1",
            ),
            (
                *batch > 1 && *cloudevents,
                "REDRIVE_FORMAT=cloudevents sends one event a request; set REDRIVE_BATCH to 1",
            ),
        ]);
        if read.problems.is_empty() { Ok(config) } else { Err(Invalid(read.problems)) }
    }
}

const LEVELS: &[(&str, LevelFilter)] = &[
    ("off", LevelFilter::OFF),
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];

/// A setting's text with its secrets hidden.
pub fn shown(kind: Kind, text: &str) -> String {
    let hide_credentials = |url: &str| match url.rsplit_once('@') {
        Some((before, host)) => match before.split_once("://") {
            Some((scheme, _)) => format!("{scheme}://***@{host}"),
            None => format!("***@{host}"),
        },
        None => url.to_owned(),
    };
    match kind {
        _ if kind == Kind::Secret || values::holds_a_seed(text) => "***".into(),
        // A comma may be part of a password, unless another URL follows it.
        Kind::Url if text.split(',').all(|url| url.contains("://")) => {
            text.split(',').map(hide_credentials).collect::<Vec<_>>().join(",")
        }
        _ => match hide_credentials(text).split_once('?') {
            // A query may carry a token.
            Some((path, _)) if path.contains('/') => format!("{path}?***"),
            _ => hide_credentials(text),
        },
    }
}

struct Reader<'a> {
    sources: &'a Sources,
    required: &'a [&'a str],
    problems: Vec<String>,
}

impl Reader<'_> {
    fn optional<T>(&mut self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Option<T> {
        let setting = SETTINGS.iter().find(|setting| setting.key == key)?;
        let problem = match self.sources.get(key).map(|found| (found, parse(&found.text))) {
            Some((_, Ok(value))) => return Some(value),
            Some((found, Err(why))) => format!("{} is {:?}: {why}", found.spelling, shown(setting.kind, &found.text)),
            None if self.required.contains(&key) => {
                format!("{} (or --{}) is not set", catalog::variable(key), catalog::flag(key))
            }
            None => return None,
        };
        self.problems.push(format!("{problem}; for example {}", setting.example));
        None
    }

    /// Reports each combination of settings that is present.
    fn refuse<const N: usize>(&mut self, clashes: [(bool, &str); N]) {
        self.problems
            .extend(clashes.into_iter().filter(|(present, _)| *present).map(|(_, problem)| problem.to_owned()));
    }

    /// A setting that has a default. After a problem, the stand-in that this returns is never used.
    fn value<T: Default>(&mut self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> T {
        self.optional(key, parse).unwrap_or_default()
    }
}

impl Scope {
    pub fn one(stream: &str, consumer: &str) -> Self {
        Self { stream: Some(stream.to_owned()), consumer: Some(consumer.to_owned()) }
    }

    /// `<stream>.<consumer>`, with `*` for whichever is unset.
    pub fn tokens(&self) -> String {
        format!("{}.{}", self.stream.as_deref().unwrap_or("*"), self.consumer.as_deref().unwrap_or("*"))
    }

    pub fn includes(&self, stream: &str, consumer: &str) -> bool {
        self.stream.as_ref().is_none_or(|name| name == stream)
            && self.consumer.as_ref().is_none_or(|name| name == consumer)
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.stream, &self.consumer) {
            (Some(stream), Some(consumer)) => write!(f, "consumer {consumer} of stream {stream}"),
            (Some(stream), None) => write!(f, "any consumer of stream {stream}"),
            (None, Some(consumer)) => write!(f, "consumer {consumer} of any stream"),
            (None, None) => f.write_str("any stream or consumer"),
        }
    }
}
