//! Prints entries a line each, for `ls` and for a dry run.

use std::time::Duration;

use crate::cli::output::{self, Format, Output};
use crate::cli::table::{Column, Table};
use crate::dlq::Selection;
use crate::dlq::view::EntrySummary;
use crate::message::{Time, json};
use crate::store::{Entry, EntryStore};
use crate::util::text;

pub async fn note_none_found(store: &EntryStore, selection: &Selection) {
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
            return self.out.json(&EntrySummary::from(entry));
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
                &record.reason_and_status(),
                &label,
            ],
        )
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        self.table.flush(&mut self.out)
    }
}

pub fn age(time: Time) -> String {
    text::duration(Duration::from_secs(Time::now().since(time).as_secs()))
}
