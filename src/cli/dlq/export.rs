//! `redrive dlq export`.

use super::listing::note_none_found;
use crate::cli::connect::connect;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Output};
use crate::cli::progress::Progress;
use crate::config::Config;
use crate::dlq::Export;
use crate::dlq::view::FullEntry;
use crate::store::Dlq;
use crate::util::text;

#[derive(clap::Args)]
pub struct Args {
    /// Changes nothing: an export is always JSON Lines
    #[arg(long = "json")]
    _json: bool,
    #[command(flatten)]
    selection: super::selection::Args,
}

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Exit> {
    let dlq = Dlq::new(&connect(config).await?, &config.streams);
    let selection = args.selection.within(&config.scope);
    let mut export = Export::open(&dlq, &selection).await?;
    let (mut out, mut progress, mut count) = (Output::new(), Progress::new("Exporting", None), 0);
    let entries = |count| text::count(count, "dead letter", "dead letters");
    let cut_short = |error: anyhow::Error, count| {
        error.context(format!("the export is incomplete, at {}; run it again", entries(count)))
    };
    while let Some((entry, message)) = export.next().await.map_err(|error| cut_short(error, count))? {
        out.json(&FullEntry::new(&entry, &message))?;
        count += 1;
        progress.set(count);
    }
    out.flush()?;
    drop(progress);
    match count {
        0 => note_none_found(&dlq, &selection).await,
        _ => output::note(format!("Exported {} from {} for {selection}.", entries(count), dlq.stream)),
    }
    Ok(Exit::Fine)
}
