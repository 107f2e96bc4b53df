//! Long work shows a bar on a terminal, and a line now and then elsewhere.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use super::output;
use crate::util::text;

const LINE_EVERY: Duration = Duration::from_secs(5);
/// Work that is over sooner shows nothing.
const BAR_AFTER: Duration = Duration::from_millis(300);

pub struct Progress {
    verb: String,
    total: Option<u64>,
    note: String,
    bar: Option<ProgressBar>,
    terminal: bool,
    shown: Instant,
}

impl Progress {
    pub fn new(verb: &str, total: Option<u64>) -> Self {
        let terminal = std::io::stderr().is_terminal();
        Self { verb: verb.to_owned(), total, note: String::new(), bar: None, terminal, shown: Instant::now() }
    }

    /// Shown after the count.
    pub fn note(&mut self, note: impl AsRef<str>) {
        self.note = text::harmless(note.as_ref());
        if let Some(bar) = &self.bar {
            bar.set_message(self.note.clone());
        }
    }

    pub fn set(&mut self, done: u64) {
        match &self.bar {
            Some(bar) => bar.set_position(done),
            None if self.terminal && self.shown.elapsed() >= BAR_AFTER => self.bar = Some(self.new_bar(done)),
            None if self.shown.elapsed() >= LINE_EVERY => {
                self.shown = Instant::now();
                let total = self.total.map(|total| format!(" of {}", HumanCount(total))).unwrap_or_default();
                output::note(format!("{}: {}{total} {}", self.verb, HumanCount(done), self.note).trim_end());
            }
            None => {}
        }
    }

    fn new_bar(&self, done: u64) -> ProgressBar {
        let template = match self.total {
            Some(_) => "{prefix} {bar:24} {human_pos}/{human_len} {wide_msg}",
            None => "{prefix} {spinner} {human_pos} {wide_msg}",
        };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(self.total.unwrap_or(0)).with_style(style).with_prefix(self.verb.clone());
        bar.with_message(self.note.clone()).with_position(done)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}
