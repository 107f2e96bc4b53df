//! The ways in which an app fails although the message is sound. Each lasts while a file of its name exists.

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outage {
    /// Every answer of this app is 500.
    OneApp(usize),
    AllApps,
    /// Every answer is 500 in every other second.
    Flapping,
    /// One tenant's messages get 503.
    TenantBusy,
    /// Another's get 429, with a `Retry-After`.
    TenantThrottled,
}

impl Outage {
    pub fn flag(self, home: &Path) -> PathBuf {
        home.join(format!("{self:?}.outage"))
    }
}
