//! `redrive inspect`.

use console::style;

use super::connect::connect;
use super::dlq::listing::from_now;
use super::dlq::selection::positive_number;
use super::exit::Exit;
use super::output::{Format, Output};
use super::scan_progress::ScanProgress;
use crate::config::{Config, Invalid, Scope};
use crate::inspect::{Inspector, Story};
use crate::message::Origin;
use crate::nats::{BRIEFLY, JetStream, retry};
use crate::util::text::harmless;

/// Each takes about a second.
const MAX_CONSUMERS: usize = 20;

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
    let js = connect(config).await?;
    let origins = match args.message {
        Wanted::Id(origin) => vec![origin],
        Wanted::Sequence(sequence) => of_each_consumer(&js, &config.scope, sequence).await?,
    };
    let (inspector, mut out) = (Inspector::new(&js, &config.streams), Output::new());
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

async fn of_each_consumer(js: &JetStream, scope: &Scope, sequence: u64) -> anyhow::Result<Vec<Origin>> {
    let [stream, _] = scope.names();
    let names = match &scope.consumer {
        Some(name) => vec![name.clone()],
        None if retry(BRIEFLY, || js.stream(stream)).await?.is_none() => {
            anyhow::bail!("there is no stream {stream}; check --stream, which is case-sensitive")
        }
        None => retry(BRIEFLY, || js.consumer_names(stream)).await?,
    };
    let count = names.len();
    anyhow::ensure!((1..=MAX_CONSUMERS).contains(&count), "{stream} has {count} consumers; name one with --consumer");
    Ok(names
        .iter()
        .map(|name| Origin { stream: stream.into(), consumer: (**name).into(), sequence, published: None })
        .collect())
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
