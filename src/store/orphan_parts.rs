//! Deletes the parts that no entry names.

use std::collections::BTreeSet;
use std::time::Duration;

use tracing::{debug, warn};

use super::entry_store::Subjects;
use super::{EntryStore, parts};
use crate::message::{Time, subject};
use crate::nats::{Error, Lookup};
use crate::util::text;

const EVERY: Duration = Duration::from_secs(3600);

impl EntryStore {
    /// Deletes orphan parts now, and then every hour, for ever.
    pub async fn keep_deleting_orphan_parts(&self) {
        loop {
            if let Err(error) = self.delete_abandoned_parts().await {
                debug!("could not look for orphan parts in {}: {error}", self.stream);
            }
            tokio::time::sleep(EVERY).await;
        }
    }

    /// Deletes the parts of writes that were cut short long ago.
    async fn delete_abandoned_parts(&self) -> Result<(), Error> {
        let now = Time::now();
        let subjects = self.js.subjects(&self.stream, &format!("{}.>", self.parts)).await?;
        let foreign: Vec<_> = subjects.keys().filter(|subject| self.split_part(subject).is_none()).collect();
        if let Some(first) = foreign.first() {
            let (stream, count, first) = (&self.stream, foreign.len(), text::harmless(text::clip(first, 256)));
            warn!(
                subjects = count,
                first, "{stream} has messages among the parts that redrive did not write; they are left alone"
            );
        }
        let ends: BTreeSet<&str> = subjects.keys().filter_map(|subject| Some(self.split_part(subject)?.0)).collect();
        for end in ends {
            match self.spec.subjects {
                Subjects::ByDeath => self.delete_orphan_parts(end, |token| parts::is_abandoned(token, now)).await?,
                Subjects::ByDelay => self.delete_parts_older_than_every_head(end, now).await?,
            }
        }
        Ok(())
    }

    /// Where a subject's end does not lead to its head, parts are known to be orphans once the consumer has no head as old.
    async fn delete_parts_older_than_every_head(&self, end: &str, now: Time) -> Result<(), Error> {
        let scope = end.rsplitn(3, '.').last().unwrap_or_default();
        let oldest = self.js.get_small(&self.stream, Lookup::Next(&format!("{}.{scope}.>", self.heads), 1)).await?;
        let oldest = oldest.map_or(now, |head| head.time);
        for subject in self.js.subjects(&self.stream, &format!("{}.{end}.*.*", self.parts)).await?.keys() {
            if self.split_part(subject).is_some_and(|(_, token)| parts::is_abandoned(token, oldest)) {
                self.delete_all(subject).await?;
            }
        }
        Ok(())
    }

    /// Deletes those of a message's parts that no head names, if their write is `over`.
    pub(super) async fn delete_orphan_parts(&self, end: &str, over: impl Fn(&str) -> bool) -> Result<(), Error> {
        let subjects = self.js.subjects(&self.stream, &format!("{}.{end}.*.*", self.parts)).await?;
        let head = format!("{}.{end}", self.heads);
        let (newest, entries) = self.under(&head).await?;
        // A head in a newer format may name its parts in ways that this version cannot see.
        if newest != 0 && !entries.iter().any(|entry| entry.number == newest) {
            return Ok(());
        }
        let entries = if newest == 0 { self.all_under(&head).await? } else { entries };
        let named = |token: &str| entries.iter().any(|entry| entry.names(token));
        for subject in subjects.keys() {
            if self.split_part(subject).is_some_and(|(_, token)| over(token) && !named(token)) {
                self.delete_all(subject).await?;
            }
        }
        Ok(())
    }

    /// The end of the head's subject, and the token, in a part's subject.
    fn split_part<'a>(&self, subject: &'a str) -> Option<(&'a str, &'a str)> {
        let rest = subject.strip_prefix(&self.parts)?.strip_prefix('.')?;
        let fits = subject::is_literal(rest) && rest.split('.').count() == 6;
        fits.then_some(rest)?.rsplit_once('.')?.0.rsplit_once('.')
    }
}
