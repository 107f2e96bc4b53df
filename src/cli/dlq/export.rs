//! `redrive dlq export`.

use super::listing::note_none_found;
use crate::cli::connect::connect;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Output};
use crate::cli::scan_progress::ScanProgress;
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
    let (mut out, progress, mut count) = (Output::new(), ScanProgress::new(&selection.scanned), 0);
    let entries = |count| text::count(count, "dead letter", "dead letters");
    let cut_short = |error: anyhow::Error, count| {
        error.context(format!("the export is incomplete, at {}; run it again", entries(count)))
    };
    while let Some((entry, message)) = progress.during(export.next()).await.map_err(|error| cut_short(error, count))? {
        progress.make_way();
        out.json(&FullEntry::new(&entry, &message))?;
        count += 1;
    }
    out.flush()?;
    progress.end();
    match count {
        0 => note_none_found(&dlq, &selection).await,
        _ => output::note(format!("Exported {} from {} for {selection}.", entries(count), dlq.stream)),
    }
    Ok(Exit::Fine)
}
