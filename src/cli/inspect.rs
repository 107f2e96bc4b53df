//! `redrive inspect`.

use console::style;

use super::connect::connect;
use super::dlq::listing::from_now;
use super::dlq::selection::positive_number;
use super::exit::Exit;
use super::output::{Format, Output};
use super::scan_progress::ScanProgress;
use crate::config::{Config, Invalid};
use crate::inspect::{Inspector, Story};
use crate::message::Origin;
use crate::util::text::harmless;

#[derive(clap::Args)]
pub struct Args {
    /// The message's sequence in --stream, or its Redrive-Id. Without --consumer, a sequence is told for each consumer
    #[arg(value_name = "SEQUENCE-or-ID", value_parser = sequence_or_id)]
    message: Wanted,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone)]
enum Wanted {
    Sequence(u64),
    Id(Origin),
}

fn sequence_or_id(text: &str) -> Result<Wanted, String> {
    let as_id = |_| Origin::parse_id(text).map(Wanted::Id);
    positive_number(text.trim()).map(Wanted::Sequence).or_else(as_id).map_err(|_| {
        "give a sequence, from 1, or a Redrive-Id, such as ORDERS.billing.17.1772357400000000000; \
         `redrive dlq ls --contains` finds a dead letter by an id of your own"
            .into()
    })
}

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Exit> {
    if matches!(args.message, Wanted::Sequence(_)) && config.scope.stream.is_none() {
        Err(Invalid::one("a sequence belongs to a stream; add --stream, or give the message's Redrive-Id"))?;
    }
    let inspector = Inspector::new(&connect(config).await?, &config.streams);
    let origins = match args.message {
        Wanted::Id(origin) => vec![origin],
        Wanted::Sequence(sequence) => inspector.of_each_consumer(&config.scope, sequence).await?,
    };
    let mut out = Output::new();
    for (index, origin) in origins.iter().enumerate() {
        let story = ScanProgress::new(&inspector.scanned).during(inspector.inspect(origin)).await?;
        if args.format.json {
            out.json(&story)?;
        } else {
            (index > 0).then(|| out.line("")).transpose()?;
            describe(&mut out, &story)?;
        }
        out.flush()?;
    }
    Ok(Exit::Fine)
}

fn describe(out: &mut Output, story: &Story) -> anyhow::Result<()> {
    let Story { stream, consumer, sequence, state, detail, .. } = story;
    let state = format!("{state:?}").to_lowercase();
    out.line(style(harmless(&format!("Message {sequence} of {stream}/{consumer}: {state}"))).bold())?;
    let facts = [
        ("State", Some(detail.clone())),
        ("Attempts", story.attempts.map(|attempts| attempts.to_string())),
        ("Last error", story.error.clone()),
        ("Next due", story.due.map(|due| format!("{} ({})", due.whole_seconds(), from_now(due)))),
        ("Subject", story.subject.clone()),
        ("Published", story.published.map(|time| time.whole_seconds().to_string())),
        ("Id", story.id.clone()),
    ];
    for (name, value) in facts {
        if let Some(value) = value.or((name == "Attempts").then(|| "unknown".into())) {
            out.line(format!("{name:<11} {}", harmless(&value)))?;
        }
    }
    Ok(())
}
