//! Deletes the parts that no entry names.

use std::collections::BTreeSet;
use std::time::Duration;

use tracing::{debug, warn};

use super::Shelf;
use crate::dlq::{Head, parts};
use crate::jetstream::{Error, Lookup};
use crate::message::{Time, subject};
use crate::text;

const LITTER_EVERY: Duration = Duration::from_secs(3600);

impl Shelf {
    /// Collects litter now, and then every hour, for ever.
    pub async fn keep_tidy(self) {
        loop {
            if let Err(error) = self.collect_litter().await {
                debug!("could not look for stray parts in {}: {error}", self.stream);
            }
            tokio::time::sleep(LITTER_EVERY).await;
        }
    }

    /// Deletes the parts of a head that is gone. What this misses is left to [`Self::keep_tidy`].
    pub async fn remove_parts(&self, head: &Head) {
        if let Some(parts) = &head.parts {
            let _ = self.delete_all(&format!("{}.{}.{}.*", self.parts, head.record.key(), parts.token)).await;
        }
    }

    /// Deletes the parts of writes that were cut short long ago.
    async fn collect_litter(&self) -> Result<(), Error> {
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
        let keys: BTreeSet<&str> = subjects.keys().filter_map(|subject| Some(self.split_part(subject)?.0)).collect();
        for key in keys {
            self.tidy(key, |token| parts::is_abandoned(token, now)).await?;
        }
        Ok(())
    }

    /// Deletes those of a key's parts that no head names, if their write is `over`.
    pub(super) async fn tidy(&self, key: &str, over: impl Fn(&str) -> bool) -> Result<(), Error> {
        let subjects = self.js.subjects(&self.stream, &format!("{}.{key}.*.*", self.parts)).await?;
        let head = format!("{}.{key}", self.heads);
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

    async fn delete_all(&self, subjects: &str) -> Result<(), Error> {
        let mut from = 1;
        while let Some(part) = self.js.get(&self.stream, Lookup::Next(subjects, from)).await? {
            self.js.delete(&self.stream, part.sequence).await?;
            from = part.sequence + 1;
        }
        Ok(())
    }

    /// The key and the token in a part's subject.
    fn split_part<'a>(&self, subject: &'a str) -> Option<(&'a str, &'a str)> {
        let rest = subject.strip_prefix(&self.parts)?.strip_prefix('.')?;
        let fits = subject::is_literal(rest) && rest.split('.').count() == 6;
        fits.then_some(rest)?.rsplit_once('.')?.0.rsplit_once('.')
    }
}
