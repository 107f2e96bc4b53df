//! redrive: a dead-letter and redelivery sidecar for NATS JetStream.
//!
//! `docs/architecture.md` is the map of these modules.

mod admin;
mod app;
mod catcher;
mod cli;
mod config;
mod console;
mod dlq;
mod doctor;
#[cfg(test)]
mod fuzz;
mod jetstream;
mod logging;
mod message;
mod policy;
mod replay;
mod sidecar;
mod text;
mod vitals;
mod web;

use std::time::Instant;

fn main() -> std::process::ExitCode {
    cli::main()
}

/// Letters and digits that no other process will come up with, or guess.
fn unique_token() -> String {
    use std::hash::{BuildHasher, RandomState};
    // `RandomState` is keyed by the operating system, where `fastrand` starts from the clock.
    let random = RandomState::new();
    format!("{:016x}{:08x}", random.hash_one(0), random.hash_one(1) as u32)
}

/// Waits until then, or for ever.
async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
