//! `redrive dlq ls`.

use std::time::Duration;

use super::listing::{Listing, note_none_found};
use crate::cli::connect::connect;
use crate::cli::exit::Exit;
use crate::cli::output::Format;
use crate::cli::scan_progress::ScanProgress;
use crate::config::Config;
use crate::dlq::held_keys::waiting_behind;
use crate::dlq::{Entries, Selection};
use crate::nats::{UNTIL_ANSWERED, retry};
use crate::store::{Dlq, EntryStore};

/// When no entry comes for this long, what has been found is shown.
const FLUSH_AFTER: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Keep printing new dead letters
    #[arg(long, short, conflicts_with = "entries")]
    follow: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    selection: super::selection::Args,
}

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Exit> {
    let dlq = Dlq::new(&connect(config).await?, &config.streams);
    while args.follow && retry(UNTIL_ANSWERED, || dlq.js.stream(&dlq.stream)).await?.is_none() {
        tokio::time::sleep(FLUSH_AFTER).await;
    }
    print(&dlq, &args.selection.within(&config.scope), args.format, args.follow).await?;
    Ok(Exit::Fine)
}

pub async fn print(store: &EntryStore, selection: &Selection, format: Format, follow: bool) -> anyhow::Result<()> {
    let mut entries = Entries::open(store, selection, follow).await?;
    let (mut listing, progress) = (Listing::new(store, format), ScanProgress::new(&selection.scanned));
    loop {
        let mut next = std::pin::pin!(entries.next());
        let entry = match tokio::time::timeout(FLUSH_AFTER, &mut next).await {
            Ok(entry) => entry,
            Err(_) => {
                listing.flush()?;
                if follow { next.await } else { progress.during(next).await }
            }
        };
        progress.make_way();
        match entry {
            Ok(Some(entry)) => listing.add(&entry, waiting_behind(store, &entry).await)?,
            end => break listing.flush().and(end.map(drop))?,
        }
    }
    progress.end();
    if listing.is_empty() {
        note_none_found(store, selection).await;
    }
    Ok(())
}
