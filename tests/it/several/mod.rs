//! One process for several consumers.

mod isolation;
mod reports;
mod settings;

use std::io::Write;

use tempfile::NamedTempFile;

use crate::support::*;

const BOTH: &str = "ORDERS/billing,ORDERS/shipping";

async fn add_shipping(rig: &Rig) {
    rig.js.add_consumer(STREAM, "shipping", json!({})).await;
}

/// Each posts to a path of its own.
fn run(rig: &Rig, consumers: &str) -> Redrive {
    let run = rig.redrive(&["run", "--consumers", consumers, "--app", &rig.app.url(), "--backoff", "50ms"]);
    run.env("REDRIVE_APP_PATH", "/{stream}/{consumer}")
}

fn file(text: &str) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

fn requests_of(rig: &Rig, consumer: &str) -> usize {
    rig.app.requests().iter().filter(|request| request.path == format!("/{STREAM}/{consumer}")).count()
}

async fn wait_for_requests(rig: &Rig, consumer: &str, count: usize) {
    eventually(&format!("{count} requests of {consumer}"), async || requests_of(rig, consumer) >= count).await;
}
