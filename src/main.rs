//! redrive: a dead-letter and redelivery sidecar for NATS JetStream.
//!
//! `docs/architecture.md` is the map of these modules.

mod advisories;
mod app;
mod cli;
mod config;
mod console;
mod dlq;
mod doctor;
#[cfg(test)]
mod fuzz;
mod inspect;
mod message;
mod nats;
mod policy;
mod replay;
mod setup;
mod sidecar;
mod store;
mod telemetry;
mod util;

fn main() -> std::process::ExitCode {
    cli::main()
}
