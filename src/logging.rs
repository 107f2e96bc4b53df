//! Logs, on standard error.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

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

/// Lets a lasting trouble be logged at once, and then now and again.
#[derive(Debug, Default)]
pub struct Reminder(Option<Instant>);

impl Reminder {
    pub fn is_due(&mut self) -> bool {
        let due = self.0.is_none_or(|last| last.elapsed() >= Duration::from_secs(30));
        if due {
            self.0 = Some(Instant::now());
        }
        due
    }

    /// Ends the trouble, and tells whether there was any.
    pub fn clear(&mut self) -> bool {
        self.0.take().is_some()
    }
}
