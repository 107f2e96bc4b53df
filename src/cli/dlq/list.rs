//! `redrive dlq ls`.

use std::time::Duration;

use crate::cli::output::{self, Format, Output};
use crate::cli::table::{Column, Table};
use crate::cli::{Verdict, connect};
use crate::config::Config;
use crate::dlq::view::Listed;
use crate::dlq::{Entries, Selection};
use crate::message::{Time, json};
use crate::nats::{UNTIL_ANSWERED, retry};
use crate::store::{Dlq, Entry, EntryStore};
use crate::util::text;

/// When no entry comes for this long, what has been found is shown.
const LULL: Duration = Duration::from_millis(200);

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

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Verdict> {
    let dlq = Dlq::new(&connect(config).await?, &config.streams);
    while args.follow && retry(UNTIL_ANSWERED, || dlq.js.stream(&dlq.stream)).await?.is_none() {
        tokio::time::sleep(LULL).await;
    }
    print(&dlq, &args.selection.within(&config.scope), args.format, args.follow).await?;
    Ok(Verdict::Fine)
}

pub async fn print(dlq: &Dlq, selection: &Selection, format: Format, follow: bool) -> anyhow::Result<()> {
    let mut entries = Entries::open(dlq, selection, follow).await?;
    let mut listing = Listing::new(format);
    loop {
        let mut next = std::pin::pin!(entries.next());
        let entry = match tokio::time::timeout(LULL, &mut next).await {
            Ok(entry) => entry,
            Err(_) => {
                listing.flush()?;
                next.await
            }
        };
        match entry {
            Ok(Some(entry)) => listing.add(&entry)?,
            end => break listing.flush().and(end.map(drop))?,
        }
    }
    if listing.count == 0 {
        say_none(dlq, selection).await;
    }
    Ok(())
}

pub async fn say_none(store: &EntryStore, selection: &Selection) {
    output::note(format!("No dead letters in {} for {selection}.", store.stream));
    if let Some(stream) = &selection.scope.stream
        && let Ok(None) = store.js.stream(stream).await
    {
        output::note(format!("There is no stream {stream} either; names are case-sensitive."));
    }
}

/// Entries, a line each.
pub struct Listing {
    format: Format,
    out: Output,
    table: Table,
    count: u64,
}

impl Listing {
    pub fn new(format: Format) -> Self {
        use Column::{Fixed, Number, Text};
        let columns =
            [Number("ENTRY"), Number("AGE"), Text("CONSUMER"), Text("SUBJECT"), Fixed("REASON"), Text("ERROR")];
        Self { format, out: Output::new(), table: Table::new(&columns), count: 0 }
    }

    pub fn add(&mut self, entry: &Entry) -> anyhow::Result<()> {
        self.count += 1;
        if self.format.json {
            return self.out.json(&Listed::from(entry));
        }
        let record = &entry.head.record;
        let label =
            if record.missing.is_some() { format!("(payload missing) {}", record.label()) } else { record.label() };
        self.table.row(
            &mut self.out,
            &[
                &entry.number.to_string(),
                &age(record.died),
                &format!("{}/{}", record.origin.stream, record.origin.consumer),
                &json::text(&entry.head.subject),
                &record.verdict(),
                &label,
            ],
        )
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        self.table.flush(&mut self.out)
    }
}

pub fn age(time: Time) -> String {
    text::duration(Duration::from_secs(Time::now().since(time).as_secs()))
}
