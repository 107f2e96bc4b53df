//! `redrive dlq rm`.

use super::change;
use crate::cli::connect::connect;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Output};
use crate::cli::progress::Progress;
use crate::cli::serve::stop_signal;
use crate::config::Config;
use crate::dlq::held_keys::HeldKeys;
use crate::dlq::{Ending, Removal, Removed};
use crate::store::Dlq;
use crate::util::text;

#[derive(clap::Args)]
pub struct Args {
    /// Keep no copy in the history: to erase personal data, or to free space
    #[arg(long)]
    forever: bool,
    #[command(flatten)]
    change: change::Args,
}

pub async fn run(Args { forever, change: args }: Args, config: &Config) -> anyhow::Result<Exit> {
    let selection = args.selection(&config.scope)?;
    let dlq = Dlq::new(&connect(config).await?, &config.streams);
    let mut held = HeldKeys::default();
    let take = |entry: &_| {
        held.add(entry);
        true
    };
    let plan = args.plan(&dlq, &selection, take).await?;
    if held.len() > 0 {
        let waiting =
            held.waiting(&dlq).await.map_or("whatever waits".into(), |count| text::count(count, "message", "messages"));
        output::note(format!(
            "That releases {}, with {waiting} behind.",
            text::count(held.len(), "held key", "held keys")
        ));
    }
    let removal = Removal::prepare(&dlq, plan, forever).await?;
    let kept = removal.kept_for().map(text::time_limit);
    if removal.leaves_earlier_copies() {
        output::note("Copies that an earlier `rm` left in the history stay; to erase those too, restore them first.");
    }
    if args.dry_run {
        output::note("Dry run: nothing was deleted.");
        return Ok(Exit::Fine);
    }
    if removal.plan.len() > 0 {
        let question = kept.as_ref().map(|kept| format!("Delete them? The history keeps a copy for {kept}."));
        args.consent.ask(question.as_deref().unwrap_or("Delete them for good?")).await?;
    }
    let mut progress = Progress::new("Deleting", Some(removal.plan.len()));
    let (removed, Ending { stopped, error }) = removal.run(stop_signal()?, |deleted| progress.set(deleted)).await;
    drop(progress);
    let Removed { deleted, restore, .. } = removed;
    if error.is_none() {
        Output::report(args.format, &removed, format!("Deleted {}.", text::count(deleted, "entry", "entries")))?;
    }
    if let Some((number, kept)) = restore.zip(kept).filter(|_| deleted > 0) {
        output::note(format!("For {kept}, this undoes it: redrive dlq restore {number}"));
    }
    if let Some(error) = error {
        return Err(error.context(format!("stopped after deleting {deleted}")));
    }
    anyhow::ensure!(!stopped, "interrupted; the rest is still in the DLQ");
    Ok(Exit::Fine)
}
