//! The harness. Most tests need only a [`Rig`]:
//!
//! ```text
//! let rig = Rig::new().await;
//! rig.app.answer(|_| Reply::status(422));
//! rig.publish("an order").await;
//! let _sidecar = rig.sidecar().start().await;
//! let dead = rig.wait_for_dead_letters(1).await;
//! ```
//!
//! Whatever it starts ends when dropped, and prints its log if the test is failing.

mod app;
mod batch;
mod browser;
mod cluster;
mod http;
mod jetstream;
mod operator;
mod port;
mod process;
mod raw;
mod redrive;
mod reply;
mod rig;
mod server;
mod wait;
mod worker;

pub use app::App;
pub use batch::partly;
pub use browser::Browser;
pub use cluster::Cluster;
pub use http::{Answer, http};
pub use jetstream::{JetStream, nanos};
pub use nix::sys::signal::Signal;
pub use operator::{REPLAY_STREAM, column, orders};
pub use port::Port;
pub use process::Process;
pub use raw::RawClient;
pub use redrive::Redrive;
pub use reply::{Gate, Reply};
pub use rig::{CONSUMER, DLQ, RETRY, Rig, STREAM, SUBJECT};
pub use serde_json::{Value, json};
pub use server::Server;
pub use wait::{eventually, eventually_some, within};
pub use worker::Traffic;

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Checks the fields that `expected` names, and ignores the rest.
#[track_caller]
pub fn assert_fields(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().expect("an object") {
        assert_eq!(&actual[name], value, "field {name} of {actual}");
    }
}
