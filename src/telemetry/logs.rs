//! Logs, on standard error.

use std::io::IsTerminal;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

pub use super::log_buffer::flush;
use super::log_buffer::{self, LogBuffer};
use crate::config;

/// With `buffered`, logging never waits for the reader, and the process must [`flush`] before it exits.
pub fn start(settings: config::Log, buffered: bool) {
    let writer = match buffered && std::thread::Builder::new().spawn(log_buffer::write_to_stderr).is_ok() {
        true => BoxMakeWriter::new(|| LogBuffer),
        false => BoxMakeWriter::new(std::io::stderr),
    };
    let terminal = std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt()
        .with_writer(writer)
        .with_max_level(settings.level)
        .with_target(false)
        .log_internal_errors(false);
    // async-nats logs credentials and messages. What matters of its news is logged by `nats`.
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), LevelFilter::TRACE);
    if settings.json.unwrap_or(!terminal) {
        logs.json().flatten_event(true).with_span_list(false).finish().with(own).init();
    } else {
        logs.with_ansi(console::colors_enabled_stderr()).finish().with(own).init();
    }
}
