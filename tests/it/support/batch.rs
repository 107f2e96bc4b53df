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

    /// Answers each message by its body, in a batch or not.
    pub fn answer_each(&self, mut status: impl FnMut(&str) -> u16 + Send + 'static) {
        self.answer(move |request| match request.headers.contains_key("redrive-id") {
            true => Reply::status(status(request.text())),
            false => {
                partly(request, |item| Some(status(item["data"].as_str().unwrap())).filter(|status| *status != 200))
            }
        });
    }

    /// The body and the attempt of each message sent so far, in a batch or not.
    pub fn tries(&self) -> Vec<(String, u64)> {
        let of_item = |item: &Value| (item["data"].as_str().unwrap().to_owned(), item["attempt"].as_u64().unwrap());
        let of_request = |request: &Request| match request.headers.contains_key("redrive-id") {
            true => vec![(request.text().to_owned(), request.header("redrive-attempt").parse().unwrap())],
            false => request.items().iter().map(of_item).collect(),
        };
        self.requests().iter().flat_map(of_request).collect()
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
