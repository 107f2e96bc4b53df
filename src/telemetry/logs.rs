//! Logs, on standard error.

use std::io::IsTerminal;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::config;

pub fn start(settings: config::Log) {
    let terminal = std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(settings.level)
        .with_target(false)
        .log_internal_errors(false);
    // async-nats logs credentials and messages. What matters of its news is logged by `nats`.
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), LevelFilter::TRACE);
    if settings.json.unwrap_or(!terminal) {
        logs.json().flatten_event(true).finish().with(own).init();
    } else {
        logs.with_ansi(console::colors_enabled_stderr()).finish().with(own).init();
    }
}
