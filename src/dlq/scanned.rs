//! How far the reading of a selection has come, for a front end to show meanwhile.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

/// Its clones count together.
#[derive(Clone, Debug, Default)]
pub struct Scanned(Arc<Mutex<ScanCounts>>);

#[derive(Debug, Default)]
pub struct ScanCounts {
    /// Selected or not.
    pub entries: u64,
    /// Entries whose body could not be searched, because it is missing.
    pub payload_missing: u64,
    /// Bodies that `--where` could not judge.
    pub not_json: u64,
    pub failed: u64,
    pub first_failure: Option<String>,
}

impl Scanned {
    pub fn counts(&self) -> MutexGuard<'_, ScanCounts> {
        self.0.lock()
    }
}
