//! Shows how far the reading of a selection has come.

use std::cell::RefCell;
use std::io::IsTerminal;
use std::time::Duration;

use super::output;
use super::progress::Progress;
use crate::dlq::Scanned;
use crate::util::text;

const SHOW_EVERY: Duration = Duration::from_millis(100);

pub struct ScanProgress<'a> {
    scanned: &'a Scanned,
    progress: RefCell<Option<Progress>>,
    shares_terminal: bool,
}

impl<'a> ScanProgress<'a> {
    pub fn new(scanned: &'a Scanned) -> Self {
        Self { scanned, progress: RefCell::default(), shares_terminal: std::io::stdout().is_terminal() }
    }

    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            let done = tokio::time::timeout(SHOW_EVERY, &mut work).await;
            let mut progress = self.progress.borrow_mut();
            progress.get_or_insert_with(|| Progress::new("Reading", None)).set(self.scanned.counts().entries);
            if let Ok(done) = done {
                return done;
            }
        }
    }

    /// Comes before each row that is printed.
    pub fn make_way(&self) {
        if self.shares_terminal {
            self.progress.take();
        }
    }

    /// Says what could not be searched, which would otherwise look like no match.
    pub fn end(self) {
        self.progress.take();
        let counts = self.scanned.counts();
        if counts.payload_missing > 0 {
            let entries = text::count(counts.payload_missing, "entry", "entries");
            output::note(format!("Not searched, because the payload is missing: {entries}."));
        }
        if counts.not_json > 0 {
            let bodies = text::count(counts.not_json, "body that is", "bodies that are");
            output::note(format!("--where left out {bodies} not JSON."));
        }
        if let Some(first) = &counts.first_failure {
            let bodies = text::count(counts.failed, "body", "bodies");
            output::note(format!("--where left out {bodies} on which it fails. The first is {first}"));
        }
    }
}
