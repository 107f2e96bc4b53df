//! `redrive reprocess`.

use serde_json::json;

use super::confirm::Consent;
use super::connect::connect;
use super::dlq::selection::positive_number;
use super::exit::Exit;
use super::output::{self, Format, Output};
use super::scan_progress::ScanProgress;
use super::sending::{self, Pace};
use super::serve::stop_signal;
use super::table::{Column, Table};
use crate::config::{Config, Invalid, values};
use crate::dlq::Selection;
use crate::message::{Origin, Time, json};
use crate::nats::Stored;
use crate::nats::info::Retention;
use crate::replay::reprocess::{self, LeftOut};
use crate::replay::{Replay, Source};
use crate::store::{Dlq, ReplayStream, RetryStream};
use crate::util::text;

#[derive(clap::Args)]
#[group(id = "reprocess")]
pub struct Args {
    /// Published at or after this: 2h (ago), 2026-03-01 (UTC) or 2026-03-01T09:30:00+01:00
    #[arg(long, value_name = "TIME", value_parser = Time::parse_loosely, allow_hyphen_values = true)]
    since: Time,
    /// Published before this
    #[arg(long, value_name = "TIME", value_parser = Time::parse_loosely, allow_hyphen_values = true)]
    until: Option<Time>,
    /// Only this subject, with NATS wildcards
    #[arg(long, value_parser = values::pattern)]
    subject: Option<String>,
    /// At most this many, the oldest
    #[arg(long, value_parser = positive_number)]
    limit: Option<u64>,
    /// List the messages, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Exit> {
    let Args { since, until, subject, limit, dry_run, pace, consent, format } = args;
    let scope = config.scope.clone();
    if scope.stream.is_none() || scope.consumer.is_none() {
        Err(Invalid::one("reprocess sends to one consumer; give --stream and --consumer"))?;
    }
    if let Some(why) = Time::pointless_bounds(Some(since), until) {
        Err(Invalid::one(why.replace("entry", "message")))?;
    }
    if !dry_run {
        consent.check()?;
    }
    let (js, selection) = (
        connect(config).await?,
        Selection { scope, subject, since: Some(since), until, limit, ..Selection::default() },
    );
    let columns = [Column::Number("SEQUENCE"), Column::Fixed("PUBLISHED"), Column::Text("SUBJECT")];
    let (mut table, mut out, mut listed) = (Table::new(&columns), Output::new(), Ok(()));
    let progress = ScanProgress::new(&selection.scanned);
    let list = |stored: &Stored| {
        if dry_run && listed.is_ok() {
            progress.make_way();
            listed = list(&mut out, &mut table, format, &selection, stored);
        }
    };
    let (plan, left_out) =
        progress.during(reprocess::plan(&RetryStream::new(&js, &config.streams), &selection, list)).await?;
    progress.end();
    listed.and_then(|()| table.flush(&mut out))?;
    let stream = selection.scope.names()[0];
    output::note(format!("Selected {} in {stream} for {selection}.", text::count(plan.len(), "message", "messages")));
    note_left_out(stream, &left_out);

    let (dlq, replays) = (Dlq::new(&js, &config.streams), ReplayStream::new(&js, &config.streams));
    let replay = Replay::prepare(&dlq, &replays, (Source::Stream, plan), pace.options()).await?;
    if !sending::agree(&replay, dry_run, consent).await? {
        return Ok(Exit::Fine);
    }
    let totals = sending::send(&replay, stop_signal()?).await;
    sending::report(&replay, &totals, format, &left_out)?;
    if let Some(sequence) = totals.first_unsent
        && let Ok(Some((next, _))) = reprocess::load(&js, &replay.plan, sequence).await
    {
        output::note(format!("To go on from there, run it again with --since {}", next.stored));
    }
    sending::exit(&replay, totals)
}

fn list(
    out: &mut Output,
    table: &mut Table,
    format: Format,
    selection: &Selection,
    stored: &Stored,
) -> anyhow::Result<()> {
    let ([stream, consumer], &Stored { sequence, time, .. }) = (selection.scope.names(), stored);
    let subject = json::text(&stored.message.subject);
    if !format.json {
        return table.row(out, &[&sequence.to_string(), &time.whole_seconds().to_string(), &subject]);
    }
    let id = Origin { stream: stream.into(), consumer: consumer.into(), sequence, published: Some(time) }.id();
    out.json(&json!({ "id": id, "sequence": sequence, "subject": subject, "published": time }))
}

fn note_left_out(stream: &str, left_out: &LeftOut) {
    let LeftOut { gone_before, all_gone, gaps, some_pending, retention } = *left_out;
    let gaps = (gaps > 0).then(|| text::count(gaps, "message", "messages"));
    let notes = [
        all_gone.then(|| format!("{stream} no longer holds any of the messages that it has had.")),
        gone_before.map(|time| {
            format!("{stream} no longer holds anything from before {}, its oldest message.", time.whole_seconds())
        }),
        gaps.map(|gaps| format!("{stream} no longer holds {gaps} of about that time, on any subject.")),
        (retention != Retention::Limits)
            .then(|| format!("{stream} has {retention} retention, which removes messages once they are acknowledged.")),
        some_pending.then(|| {
            "Messages that have yet to be delivered, or wait for a retry, are left to take their turn.".into()
        }),
    ];
    notes.into_iter().flatten().for_each(output::note);
}
