//! Batch mode, as the app sees it.

use serde_json::{Value, json};

use super::app::Request;
use super::{App, Redrive, Reply, Rig};

impl Request {
    /// The messages of a batch. A health check has none.
    pub fn items(&self) -> Vec<Value> {
        if self.body.is_empty() { Vec::new() } else { serde_json::from_slice(&self.body).expect("a JSON array") }
    }

    pub fn holds(&self, data: &str) -> bool {
        self.items().iter().any(|item| item["data"] == data)
    }
}

impl App {
    /// Every message of every batch so far.
    pub fn items(&self) -> Vec<Value> {
        self.requests().iter().flat_map(Request::items).collect()
    }

    pub fn batch_sizes(&self) -> Vec<usize> {
        self.requests().iter().map(|request| request.items().len()).collect()
    }
}

impl Rig {
    pub fn batching(&self, max: usize) -> Redrive {
        self.sidecar().env("REDRIVE_BATCH", max.to_string())
    }
}

/// A 207 that fails each message for which `status` gives one.
pub fn partly(request: &Request, mut status: impl FnMut(&Value) -> Option<u16>) -> Reply {
    let failure = |item: &Value| Some(json!({"id": item["id"], "status": status(item)?, "error": "its own error"}));
    let failed: Vec<_> = request.items().iter().filter_map(failure).collect();
    Reply::status(207).body(json!({"failed": failed}).to_string())
}
