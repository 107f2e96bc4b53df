//! `redrive dlq restore`.

use crate::cli::connect::connect;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Format, Output};
use crate::cli::progress::Progress;
use crate::cli::serve::stop_signal;
use crate::config::Config;
use crate::dlq::Restore;
use crate::store::Dlq;
use crate::util::text;

#[derive(clap::Args)]
pub struct Args {
    /// The number of the `rm`, as `redrive history` shows it. All of it is restored, whatever the scope
    #[arg(value_parser = super::selection::positive_number)]
    number: u64,
    /// Changes nothing: a restore does not ask
    #[arg(long = "yes", short = 'y')]
    _yes: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Exit> {
    let dlq = Dlq::new(&connect(config).await?, &config.streams);
    let restore = Restore::prepare(&dlq, args.number).await?;
    let mut progress = Progress::new("Restoring", Some(restore.plan.len()));
    let (totals, ending) = restore.run(stop_signal()?, |done| progress.set(done)).await;
    drop(progress);
    let line = format!("Restored {} to {}.", text::count(totals.restored, "entry", "entries"), dlq.stream);
    Output::report(args.format, &totals, line)?;
    let removed = restore.action.ended.as_ref().map_or(0, |(_, ended)| ended.count);
    output::note_counts(&[
        (totals.already_there, "Already there"),
        (
            removed.saturating_sub(restore.plan.len()),
            "No longer in the history, since they were restored or have expired",
        ),
    ]);
    ending.cause().map_or(Ok(Exit::Fine), |cause| anyhow::bail!("{cause}; running it again restores the rest"))
}
