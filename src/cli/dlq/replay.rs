//! `redrive dlq replay`.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use bytes::Bytes;
use clap::builder::NonEmptyStringValueParser;
use indicatif::HumanCount;

use super::change;
use crate::cli::connect::connect;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Output};
use crate::cli::progress::Progress;
use crate::cli::sending::{self, Pace};
use crate::cli::serve::stop_signal;
use crate::config::{Config, Invalid, values};
use crate::dlq::Selection;
use crate::nats::{BRIEFLY, retry};
use crate::replay::republish::{Audience, Reach};
use crate::replay::{self, Cancelled, Correction, Destination, Options, Replay, Source};
use crate::store::{Dlq, ReplayStream};
use crate::util::text;

const MAX_BODY_SIZE: u64 = crate::nats::LARGEST_PAYLOAD as u64;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pace: Pace,
    /// Publish on the original subject, where every consumer sees it again
    #[arg(long, conflicts_with = "to")]
    republish: bool,
    /// Publish on this subject
    #[arg(long, value_name = "SUBJECT", value_parser = values::literal)]
    to: Option<String>,
    /// Send one entry with this body (- is standard input); if it fails, the original stays
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Send each JSON body as this jq expression rewrites it; an original stays until its correction is accepted
    #[arg(long, value_name = "JQ", conflicts_with = "data", value_parser = NonEmptyStringValueParser::new())]
    transform: Option<String>,
    /// Return queued replays to the DLQ; all of them, unless there is a selection
    #[arg(long, conflicts_with_all = ["no_wait", "replay_rate", "keep_going", "republish", "to", "data", "transform", "entries"])]
    cancel: bool,
    #[command(flatten)]
    change: change::Args,
}

pub async fn run(mut args: Args, config: &Config) -> anyhow::Result<Exit> {
    args.change.all |= args.cancel;
    let selection = args.change.selection(&config.scope)?;
    if args.data.is_some() && selection.entries.len() != 1 {
        bail!(Invalid::one("--data corrects one message; give exactly one entry number"));
    }
    let options = Options {
        destination: match &args.to {
            Some(subject) => Destination::Subject(subject.clone()),
            None if args.republish => Destination::OriginalSubject,
            None => Destination::ReplayQueue,
        },
        correction: match &args.transform {
            Some(expression) => Some(Correction::transform(expression).await?),
            None => args.data.as_deref().map(read_body).transpose()?.map(Correction::Body),
        },
        ..args.pace.options()
    };
    let js = connect(config).await?;
    let (dlq, replays) = (Dlq::new(&js, &config.streams), ReplayStream::new(&js, &config.streams));
    if args.cancel {
        return cancel(&args.change, &dlq, &replays, &selection).await;
    }

    let (mut audience, mut holding) = (Audience::of(&options.destination), 0);
    let plan = args.change.plan(&dlq, &selection, |entry| {
        holding += u64::from(entry.head.record.holds_key && audience.is_some());
        audience.iter_mut().for_each(|audience| audience.add(entry));
        true
    });
    let replay = Replay::prepare(&dlq, &replays, (Source::Dlq, plan.await?), options).await?;
    if let Some(transform @ Correction::Transform(_)) = &replay.options.correction {
        transform.preview(&dlq, &replay.plan).await?.into_iter().for_each(output::note);
    }
    if let Some(audience) = audience.filter(|_| replay.plan.len() > 0) {
        note_reach(&retry(BRIEFLY, || audience.reach(&js)).await?, &replay.options);
    }
    if holding > 0 {
        let holding = text::count(holding, "entry holds its key", "entries hold their keys");
        output::note(format!("{holding}, and will stay in the DLQ; replay without --republish or --to."));
    }
    if !sending::agree(&replay, args.change.dry_run, args.change.consent).await? {
        return Ok(Exit::Fine);
    }
    let totals = sending::send(&replay, stop_signal()?).await;
    sending::report(&replay, &totals, args.change.format, &())?;
    sending::exit(&replay, totals)
}

fn note_reach(Reach { consumers, buckets, renamed }: &Reach, options: &Options) {
    output::note(match &consumers[..] {
        [] => "No consumer takes these subjects now.".into(),
        names => format!("These consumers will all see them: {}.", names.join(", ")),
    });
    if let Some((subject, stored)) = renamed {
        output::note(format!("A subject transform applies again: {subject} will be stored as {stored}."));
    }
    for bucket in buckets {
        output::note(format!(
            "{bucket} keeps the latest value of each key, so this is a write. An entry whose key has a newer value stays in the DLQ."
        ));
    }
    if options.correction.is_some() {
        output::note(
            "The originals stay in the DLQ, since nothing tells whether a republished correction is accepted.",
        );
    }
}

fn read_body(path: &Path) -> anyhow::Result<Bytes> {
    let mut body = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin().take(MAX_BODY_SIZE + 1).read_to_end(&mut body),
        _ => std::fs::File::open(path).and_then(|file| file.take(MAX_BODY_SIZE + 1).read_to_end(&mut body)),
    };
    let size = read.with_context(|| format!("cannot read {}; check --data", path.display()))?;
    anyhow::ensure!(
        size as u64 <= MAX_BODY_SIZE,
        "{} is larger than 64 MiB, which no message is; check --data",
        path.display()
    );
    Ok(body.into())
}

async fn cancel(args: &change::Args, dlq: &Dlq, replays: &ReplayStream, selection: &Selection) -> anyhow::Result<Exit> {
    let plan = args.plan(replays, selection, replay::is_cancellable).await?;
    if args.dry_run {
        output::note("Dry run: nothing was returned.");
        return Ok(Exit::Fine);
    }
    if plan.len() > 0 {
        args.consent.ask("Return them to the DLQ?").await?;
    }
    let mut progress = Progress::new("Returning", Some(plan.len()));
    let totals = replay::cancel(dlq, replays, &plan, |taken| progress.set(taken)).await?;
    drop(progress);
    let Cancelled { selected, returned, dropped } = totals;
    Output::report(
        args.format,
        &totals,
        format!("Returned {} to the DLQ.", text::count(returned, "entry", "entries")),
    )?;
    if let Some(dropped) = dropped {
        output::note(format!("Dropped {} that waited to be reprocessed.", text::count(dropped, "message", "messages")));
    }
    if totals.taken() < selected {
        output::note(format!("A sidecar already had the other {}.", HumanCount(selected - totals.taken())));
    }
    Ok(Exit::Fine)
}
