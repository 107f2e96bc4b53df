//! Prints entries a line each, for `ls` and for a dry run.

use std::time::Duration;

use crate::cli::output::{self, Format, Output};
use crate::cli::table::{Column, Table};
use crate::dlq::view::ListedEntry;
use crate::dlq::{Selection, is_retry_queue};
use crate::message::{Time, json};
use crate::policy::Reason;
use crate::store::{Entry, EntryStore, Parked};
use crate::util::text;

pub async fn note_none_found(store: &EntryStore, selection: &Selection) {
    let what = if is_retry_queue(store) { "waiting retries" } else { "dead letters" };
    output::note(format!("No {what} in {} for {selection}.", store.stream));
    if let Some(stream) = &selection.scope.stream
        && let Ok(None) = store.js.stream(stream).await
    {
        output::note(format!("There is no stream {stream} either; names are case-sensitive."));
    }
}

/// Entries, a line each.
pub struct Listing {
    format: Format,
    of_retries: bool,
    out: Output,
    table: Table,
    count: u64,
}

impl Listing {
    pub fn new(store: &EntryStore, format: Format) -> Self {
        use Column::{Fixed, Number, Optional, Text};
        let of_retries = is_retry_queue(store);
        let times: &[Column] = if of_retries { &[Number("DUE"), Number("ATTEMPTS")] } else { &[Number("AGE")] };
        let columns = [
            &[Number("ENTRY")],
            times,
            &[Text("CONSUMER"), Text("SUBJECT"), Optional("KEY"), Fixed("REASON"), Text("ERROR")],
        ]
        .concat();
        Self { format, of_retries, out: Output::new(), table: Table::new(&columns), count: 0 }
    }

    /// `waiting_behind` is for a dead letter that holds its key.
    pub fn add(&mut self, entry: &Entry, waiting_behind: Option<u64>) -> anyhow::Result<()> {
        self.count += 1;
        let record = &entry.head.record;
        let listed = ListedEntry::new(entry, self.of_retries, waiting_behind);
        if self.format.json {
            return self.out.json(&listed);
        }
        let is_in_line = record.parked == Some(Parked::Queue);
        let remark = match waiting_behind {
            Some(waiting) => format!("(holds its key; {} behind it) ", text::count(waiting, "message", "messages")),
            None if record.holds_key => "(holds its key) ".into(),
            None if record.missing.is_some() => "(payload missing) ".into(),
            None => String::new(),
        };
        let mut cells = vec![entry.number.to_string()];
        match listed.due {
            Some(_) if is_in_line => cells.extend(["in turn".into(), record.attempts.to_string()]),
            Some(due) => cells.extend([from_now(due), record.attempts.to_string()]),
            None => cells.push(age(record.died)),
        }
        cells.extend([
            format!("{}/{}", record.origin.stream, record.origin.consumer),
            json::text(&entry.head.subject),
            record.key.as_ref().map(ToString::to_string).unwrap_or_default(),
            match record
                .status
                .filter(|_| record.wait.is_some_and(|wait| wait.refusals.step > 0) && record.attempts == 0)
            {
                Some(status) => format!("busy {status}"),
                None if record.wait.is_some() && record.attempts == 0 && record.reason == Reason::Undeliverable => {
                    "untried".into()
                }
                None => record.reason_and_status(),
            },
            remark + &record.label(),
        ]);
        self.table.row(&mut self.out, &cells.iter().map(String::as_str).collect::<Vec<_>>())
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

/// As in `in 5m` or `3s ago`.
pub fn from_now(time: Time) -> String {
    match time.since(Time::now()) {
        Duration::ZERO => format!("{} ago", age(time)),
        left => format!("in {}", text::duration(Duration::from_secs(left.as_secs() + 1))),
    }
}
