//! Logs, on standard error.

use std::io::IsTerminal;

use crate::config;

pub fn start(settings: config::Log) {
    let terminal = std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(settings.level)
        .with_target(false)
        .log_internal_errors(false);
    if settings.json.unwrap_or(!terminal) {
        logs.json().flatten_event(true).init();
    } else {
        logs.with_ansi(console::colors_enabled_stderr()).init();
    }
}
