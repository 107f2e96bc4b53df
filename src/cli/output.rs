//! Results go to standard output; everything else to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, Stdout, Write};

use console::style;
use indicatif::HumanCount;
use serde::Serialize;

use crate::util::text;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// The reader went away, as `head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct Closed;

pub struct Output(BufWriter<Stdout>);

impl Output {
    pub fn new() -> Self {
        Self(BufWriter::new(io::stdout()))
    }

    /// A command's whole result: one object, or one line.
    pub fn report(format: Format, object: &impl Serialize, line: String) -> anyhow::Result<()> {
        let mut out = Self::new();
        if format.json { out.json(object) } else { out.line(line) }.and_then(|()| out.flush())
    }

    /// The caller has made any text from a message harmless.
    pub fn line(&mut self, line: impl Display) -> anyhow::Result<()> {
        checked(writeln!(self.0, "{line}"))
    }

    pub fn json(&mut self, value: &impl Serialize) -> anyhow::Result<()> {
        self.line(text::harmless_json(serde_json::to_string(value)?))
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        checked(self.0.write_all(bytes))
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        checked(self.0.flush())
    }
}

fn checked(result: io::Result<()>) -> anyhow::Result<()> {
    result.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Closed.into(),
        _ => anyhow::Error::new(error).context("cannot write the output"),
    })
}

pub fn note(note: impl Display) {
    let _ = writeln!(io::stderr(), "{}", text::harmless(&note.to_string()));
}

/// A note for each count that is not zero.
pub fn note_counts(counts: &[(u64, &str)]) {
    for (count, what) in counts.iter().filter(|(count, _)| *count > 0) {
        note(format!("{what}: {}.", HumanCount(*count)));
    }
}

pub fn problem(problem: &str) {
    let _ = writeln!(io::stderr(), "{} {}", style("error:").for_stderr().red().bold(), text::harmless(problem));
}
