//! The API's paged lists, which leave out what the server cannot reach.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::{Error, JetStream};

pub struct Listing<T> {
    pub found: Vec<T>,
    /// The names of those that are offline, or did not answer in time.
    pub missing: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Page<T> {
    total: usize,
    #[serde(default)]
    limit: usize,
    #[serde(alias = "streams", alias = "consumers")]
    items: Option<Vec<T>>,
    missing: Option<BTreeSet<String>>,
    offline: Option<BTreeMap<String, IgnoredAny>>,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self { found: Vec::new(), missing: BTreeSet::new() }
    }
}

impl<T> Listing<T> {
    /// Fails if any is missing. `of` says what was listed.
    pub fn whole(self, of: &str) -> Result<Vec<T>, Error> {
        self.check_whole(of).map(|()| self.found)
    }

    pub fn check_whole(&self, of: &str) -> Result<(), Error> {
        const NAMED: usize = 10;
        if self.missing.is_empty() {
            return Ok(());
        }
        let mut names: Vec<_> = self.missing.iter().take(NAMED).cloned().collect();
        names.extend((self.missing.len() > NAMED).then(|| format!("and {} more", self.missing.len() - NAMED)));
        Err(Error::Incomplete { of: of.to_owned(), missing: names.join(", ") })
    }
}

impl JetStream {
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        endpoint: &str,
        mut request: Value,
    ) -> Result<Listing<T>, Error> {
        let (mut listing, mut offset) = (Listing::default(), 0usize);
        loop {
            request["offset"] = offset.into();
            let page: Page<T> = self.call(endpoint, &request).await?;
            let (items, mut missing) = (page.items.unwrap_or_default(), page.missing.unwrap_or_default());
            missing.extend(page.offline.unwrap_or_default().into_keys());
            // The server's offsets count the missing too.
            let covered = items.len() + missing.len();
            offset = offset.saturating_add(covered.max(page.limit));
            listing.found.extend(items);
            listing.missing.extend(missing);
            // A 2.9 cluster gives the page's length as the total, so a full page is never taken for the last.
            if covered == 0 || (offset >= page.total && covered != page.limit) {
                return Ok(listing);
            }
        }
    }
}
