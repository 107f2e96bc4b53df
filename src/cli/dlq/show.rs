//! `redrive dlq show`.

use std::io::IsTerminal;

use anyhow::{Context, bail};
use console::style;

use super::listing::age;
use crate::cli::connect::connect;
use crate::cli::exit::Exit;
use crate::cli::output::{Format, Output};
use crate::config::Config;
use crate::dlq::view::FullEntry;
use crate::message::{Message, json};
use crate::nats::{BRIEFLY, retry};
use crate::store::{Dlq, Entry};
use crate::util::text::{self, harmless};

#[derive(clap::Args)]
pub struct Args {
    /// The entry's number, as `dlq ls` shows it
    #[arg(value_parser = super::selection::positive_number)]
    entry: u64,
    /// Write the body alone, byte for byte
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Exit> {
    let dlq = Dlq::new(&connect(config).await?, &config.streams);
    let (entry, message) = retry(BRIEFLY, || dlq.load(args.entry, None)).await?.with_context(|| {
        format!(
            "{} has no entry {}; it may have been replayed or deleted, and `redrive dlq ls` lists the rest",
            dlq.stream, args.entry
        )
    })?;
    let mut out = Output::new();
    match &entry.head.record.missing {
        _ if args.format.json => out.json(&FullEntry::new(&entry, &message))?,
        _ if !args.raw => describe(&mut out, &entry, &message)?,
        Some(why) => bail!("entry {} has no body: {why}", entry.number),
        None if std::io::stdout().is_terminal() => {
            json::text(&message.body).lines().try_for_each(|line| out.line(harmless(line)))?;
        }
        None => out.bytes(&message.body)?,
    }
    out.flush()?;
    Ok(Exit::Fine)
}

fn describe(out: &mut Output, entry: &Entry, message: &Message) -> anyhow::Result<()> {
    let (record, origin) = (&entry.head.record, &entry.head.record.origin);
    let label = record.label();
    out.line(style(harmless(&format!("Entry {}: {}: {label}", entry.number, record.reason_and_status()))).bold())?;
    if record.error.trim() != label && !record.error.trim().is_empty() {
        section(out, "Error", json::readable_lines(record.error.as_bytes()))?;
    }
    if let Some(first) = &record.first_cause {
        let title = format!("First cause: {}", first.reason.with_status(first.status));
        let has_error = !first.error.trim().is_empty();
        section(out, &title, if has_error { json::readable_lines(first.error.as_bytes()) } else { Vec::new() })?;
    }
    out.line("")?;
    let attempts = text::count(record.attempts.into(), "attempt", "attempts");
    let facts = [
        ("Died", format!("{} ({} ago), after {attempts}", record.died.whole_seconds(), age(record.died))),
        ("Replays", record.replays.to_string()),
        ("Group", entry.head.group.clone()),
        ("Consumer", origin.consumer.to_string()),
        ("Stream", format!("{}, sequence {}", origin.stream, origin.sequence)),
        ("Subject", json::text(&message.subject)),
        ("Key", record.key.as_ref().map(ToString::to_string).unwrap_or_default()),
        ("Published", origin.published.map(|time| time.whole_seconds().to_string()).unwrap_or_default()),
        ("Id", origin.id()),
    ];
    for (name, value) in facts.iter().filter(|(_, value)| !value.is_empty()) {
        out.line(format!("{name:<10} {}", harmless(value)))?;
    }
    if !message.headers.is_empty() {
        let fields =
            message.headers.fields().map(|(name, value)| format!("{}: {}", json::text(name), json::text(value)));
        section(out, "Headers", fields.collect())?;
    }
    match &record.missing {
        Some(why) => section(out, "Payload missing", vec![why.clone()]),
        None => section(
            out,
            &format!("Body ({})", text::count(message.body.len() as u64, "byte", "bytes")),
            json::readable_lines(&message.body),
        ),
    }
}

fn section(out: &mut Output, title: &str, lines: Vec<String>) -> anyhow::Result<()> {
    out.line(format!("\n{}", style(title).bold()))?;
    lines.iter().try_for_each(|line| out.line(format!("  {}", harmless(&line.replace('\t', "    ")))))
}
