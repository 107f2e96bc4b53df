//! `redrive dlq replay`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use indicatif::HumanCount;
use serde_json::json;

use super::change;
use crate::cli::connect::connect;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Format, Output};
use crate::cli::progress::Progress;
use crate::cli::serve::stop_signal;
use crate::config::{Config, Invalid, Scope, values};
use crate::dlq::Selection;
use crate::nats::{BRIEFLY, retry};
use crate::replay::republish::Audience;
use crate::replay::{self, Destination, Options, Replay, StopReason, Totals};
use crate::store::{Dlq, ReplayQueue, ReplayStream};
use crate::telemetry::Status;
use crate::util::text;

/// The largest `max_payload` that a server allows.
const MAX_BODY_SIZE: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Queue everything and return, without waiting for the outcome
    #[arg(long)]
    no_wait: bool,
    /// Most messages per time: 100/s, 600/m
    #[arg(long = "rate", value_name = "RATE", value_parser = values::rate)]
    replay_rate: Option<Duration>,
    /// Do not stop when most replays are failing
    #[arg(long)]
    keep_going: bool,
    /// Publish on the original subject, where every consumer sees it again
    #[arg(long, conflicts_with = "to")]
    republish: bool,
    /// Publish on this subject
    #[arg(long, value_name = "SUBJECT", value_parser = values::literal)]
    to: Option<String>,
    /// Send one entry with this body (- is standard input); if it fails, the original stays
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Return queued replays to the DLQ; all of them, unless there is a selection
    #[arg(long, conflicts_with_all = ["no_wait", "replay_rate", "keep_going", "republish", "to", "data", "entries"])]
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
        data: args.data.as_deref().map(read_body).transpose()?,
        rate: args.replay_rate,
        no_wait: args.no_wait,
        keep_going: args.keep_going,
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
    let replay = Replay::prepare(&dlq, &replays, plan.await?, options).await?;
    if let Some(audience) = audience.filter(|_| replay.plan.len() > 0) {
        output::note(match &retry(BRIEFLY, || audience.consumers(&js)).await?[..] {
            [] => "No consumer takes these subjects now.".into(),
            names => format!("These consumers will all see them: {}.", names.join(", ")),
        });
    }
    if holding > 0 {
        let holding = crate::util::text::count(holding, "entry holds its key", "entries hold their keys");
        output::note(format!("{holding}, and will stay in the DLQ; replay without --republish or --to."));
    }
    replay.stopped.iter().for_each(|scope| {
        output::note(format!("No sidecar is running for {scope}; its replays will wait in the replay queue."))
    });
    for (scope, _) in replay.plan.consumers.iter().filter(|_| !args.republish && args.to.is_none()) {
        let queue = ReplayQueue { store: replays.clone(), scope: scope.clone() };
        let is_served = !replay.stopped.contains(scope) && !replay.unserved.contains(scope);
        if is_served && let Ok(Some(Status { blocked_cause: Some(cause), .. })) = queue.sidecar_status().await {
            output::note(format!("Replays for {scope} may have to wait: {cause}"));
        }
    }
    match &replay.unserved[..] {
        [scope] if replay.all_unserved() && !args.change.dry_run => bail!(no_sidecar(scope)),
        all => all.iter().for_each(|scope| output::note(format!("Left in the DLQ: {}.", no_sidecar(scope)))),
    }
    if args.change.dry_run {
        output::note("Dry run: nothing was sent.");
        return Ok(Exit::Fine);
    }
    if replay.plan.len() > 0 && !replay.all_unserved() {
        args.change.consent.ask("Send them again?").await?;
    }
    send(&replay, args.change.format, stop_signal()?).await
}

fn no_sidecar(scope: &Scope) -> String {
    format!(
        "no sidecar serves {scope}, so nothing would deliver its replays; start `redrive run` for it (--no-wait queues for one that is only stopped), or use --republish or --to"
    )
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

pub async fn send(replay: &Replay, format: Format, stop: impl Future<Output = ()>) -> anyhow::Result<Exit> {
    let mut progress = Progress::new("Replaying", Some(replay.plan.len()));
    let mut shown = (0, None);
    let totals = replay
        .run(stop, |totals| {
            if (totals.failed, &totals.waiting_on) != (shown.0, &shown.1) {
                shown = (totals.failed, totals.waiting_on.clone());
                progress.note(match &totals.waiting_on {
                    Some((scope, Some(state))) => format!("(the app is {}: {scope})", state.name()),
                    Some((scope, None)) => format!("(no sidecar answers: {scope})"),
                    None => format!("({} failed)", totals.failed),
                });
            }
            progress.set(totals.finished());
        })
        .await;
    drop(progress);
    report(&totals, format)?;
    match totals.stop_reason {
        Some(StopReason::Interrupted) => bail!("the replay was interrupted; what was not sent is still in the DLQ"),
        Some(StopReason::Cancelled) => bail!("another command cancelled the replay"),
        Some(StopReason::NoSidecar(scope)) => bail!("no sidecar serves {scope} any more"),
        Some(StopReason::Error(error)) => bail!("{error}; what was not sent is still in the DLQ"),
        _ if totals.failed + totals.payload_missing > 0 => Ok(Exit::ProblemFound),
        _ if !replay.unserved.is_empty() => bail!("some entries stay in the DLQ, because no sidecar serves them"),
        _ => Ok(Exit::Fine),
    }
}

fn report(totals: &Totals, format: Format) -> anyhow::Result<()> {
    let [selected, processed, failed, remaining] =
        [totals.selected, totals.processed, totals.failed, totals.remaining].map(HumanCount);
    Output::report(
        format,
        totals,
        format!("{selected} selected: {processed} processed, {failed} failed, {remaining} remaining."),
    )?;
    for (cause, count) in totals.causes.values() {
        output::note(format!("{:>9}  {}", HumanCount(*count).to_string(), text::clip(cause, 200)));
    }
    let notes = [
        (totals.failed, "Failed, and in the DLQ"),
        (totals.queued, "Waiting in a replay queue (--cancel, with the same consumer and selection, returns them)"),
        (totals.payload_missing, "Not sent, because the payload is missing"),
        (totals.skipped, "Already replayed or deleted by another command, and not counted"),
    ];
    for (count, note) in notes.into_iter().filter(|(count, _)| *count > 0) {
        output::note(format!("{note}: {}.", HumanCount(count)));
    }
    if totals.stop_reason == Some(StopReason::MostAreFailing) && totals.remaining > 0 {
        output::note("Stopped, because most replays are failing; --keep-going sends the rest anyway.");
    }
    Ok(())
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
    let (mut progress, mut returned) = (Progress::new("Returning", Some(plan.len())), 0);
    replay::cancel(dlq, replays, &plan, |count| {
        returned += count;
        progress.set(returned);
    })
    .await?;
    drop(progress);
    let line = format!("Returned {} to the DLQ.", text::count(returned, "entry", "entries"));
    Output::report(args.format, &json!({ "selected": plan.len(), "returned": returned }), line)?;
    if returned < plan.len() {
        output::note(format!("A sidecar already had the other {}.", HumanCount(plan.len() - returned)));
    }
    Ok(Exit::Fine)
}
