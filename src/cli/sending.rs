//! What `dlq replay` and `reprocess` have in common: the pace, the question, the progress and the report.

use std::time::Duration;

use anyhow::bail;
use indicatif::HumanCount;
use serde::Serialize;

use super::confirm::Consent;
use super::exit::Exit;
use super::output::{self, Format, Output};
use super::progress::Progress;
use crate::config::{Scope, values};
use crate::replay::{Options, Replay, Source, StopReason, Totals};
use crate::telemetry::Status;
use crate::util::text;

#[derive(clap::Args)]
pub struct Pace {
    /// Queue everything and return, without waiting for the outcome
    #[arg(long)]
    no_wait: bool,
    /// Most messages per time: 100/s, 600/m
    #[arg(long = "rate", value_name = "RATE", value_parser = values::rate)]
    replay_rate: Option<Duration>,
    /// Do not stop when most are failing
    #[arg(long)]
    keep_going: bool,
}

impl Pace {
    pub fn options(&self) -> Options {
        Options { rate: self.replay_rate, no_wait: self.no_wait, keep_going: self.keep_going, ..Options::default() }
    }
}

/// Says what stands in the way, and asks. False for a dry run.
pub async fn agree(replay: &Replay, dry_run: bool, consent: Consent) -> anyhow::Result<bool> {
    for scope in &replay.stopped {
        output::note(format!("No sidecar is running for {scope}; its replays will wait in the replay queue."));
    }
    for queue in &replay.served {
        if let Ok(Some(Status { blocked_cause: Some(cause), .. })) = queue.sidecar_status().await {
            output::note(format!("Replays for {} may have to wait: {cause}", queue.scope));
        }
    }
    let (left, otherwise) = match replay.source {
        Source::Dlq => ("Left in the DLQ", ", or use --republish or --to"),
        Source::Stream => ("Left out", ""),
    };
    let no_sidecar = |scope: &Scope| {
        format!(
            "no sidecar serves {scope}, so nothing would deliver its replays; start `redrive run` for it (--no-wait queues for one that is only stopped){otherwise}"
        )
    };
    match &replay.unserved[..] {
        [scope] if replay.all_unserved() && !dry_run => bail!(no_sidecar(scope)),
        all => all.iter().for_each(|scope| output::note(format!("{left}: {}.", no_sidecar(scope)))),
    }
    if dry_run {
        output::note("Dry run: nothing was sent.");
    } else if replay.plan.len() > 0 && !replay.all_unserved() {
        consent.ask("Send them again?").await?;
    }
    Ok(!dry_run)
}

pub async fn send(replay: &Replay, stop: impl Future<Output = ()>) -> Totals {
    let verb = if replay.source == Source::Dlq { "Replaying" } else { "Reprocessing" };
    let (mut progress, mut shown) = (Progress::new(verb, Some(replay.plan.len())), (0, None));
    let show = |totals: &Totals| {
        if (totals.failed, &totals.waiting_on) != (shown.0, &shown.1) {
            shown = (totals.failed, totals.waiting_on.clone());
            progress.note(shown.1.as_ref().map_or(format!("({} failed)", totals.failed), |delay| format!("({delay})")));
        }
        progress.set(totals.finished());
    };
    replay.run(stop, show).await
}

/// The fields of `more` join the totals in JSON.
pub fn report(replay: &Replay, totals: &Totals, format: Format, more: &impl Serialize) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Both<'a, T> {
        #[serde(flatten)]
        totals: &'a Totals,
        #[serde(flatten)]
        more: &'a T,
    }
    let [selected, processed, failed, remaining] =
        [totals.selected, totals.processed, totals.failed, totals.remaining].map(HumanCount);
    let line = format!("{selected} selected: {processed} processed, {failed} failed, {remaining} remaining.");
    Output::report(format, &Both { totals, more }, line)?;
    for (cause, count) in totals.causes.values() {
        output::note(format!("{:>9}  {}", HumanCount(*count).to_string(), text::clip(cause, 300)));
    }
    let skipped = match replay.source {
        Source::Dlq => "Already queued, replayed or deleted by another command, and not counted",
        Source::Stream => "Already in the replay queue, or no longer in the stream, and not counted",
    };
    output::note_counts(&[
        (totals.failed, "Failed, and in the DLQ"),
        (totals.not_transformed, "Not transformed, so not sent, and still in the DLQ"),
        (totals.payload_missing, "Not sent, because the payload is missing"),
        (totals.originals_kept, "Originals that stay in the DLQ, for `dlq rm` once their corrections have worked"),
        (totals.taken_back, "Taken back from the replay queue"),
        (totals.queued, "With the app, or in a replay queue (`dlq replay --cancel` takes back what it has not got)"),
        (
            totals.vanished,
            "Vanished from the replay queue with no word from a sidecar, so not known to be processed (it was purged, \
             or a connection was lost)",
        ),
        (totals.skipped, skipped),
    ]);
    if let Some(cause) = totals.short_of_room.as_ref().filter(|_| totals.finished() > 0) {
        output::note(format!("Fewer went at a time, because {cause}."));
    }
    if totals.stop_reason == Some(StopReason::MostAreFailing) && totals.remaining > 0 {
        output::note("Stopped, because most replays are failing; --keep-going sends the rest anyway.");
    }
    Ok(())
}

pub fn exit(replay: &Replay, totals: Totals) -> anyhow::Result<Exit> {
    let rest = if replay.source == Source::Dlq { "; what was not sent is still in the DLQ" } else { "" };
    match &totals.stop_reason {
        Some(StopReason::Interrupted) => bail!("the replay was interrupted{rest}"),
        Some(StopReason::Cancelled) => bail!("another command cancelled the replay"),
        Some(reason @ StopReason::NoSidecar(_)) => bail!("{reason}"),
        Some(StopReason::Error(error)) => bail!("{error}{rest}"),
        _ if totals.failed + totals.problems() > 0 => Ok(Exit::ProblemFound),
        _ if !replay.unserved.is_empty() => bail!("some entries stay in the DLQ, because no sidecar serves them"),
        _ => Ok(Exit::Fine),
    }
}
