//! The commands, as clap parses and describes them.

use clap::{Parser, Subcommand};

use super::{console, demo, dlq, doctor, inspect, output, probe, reprocess, retry, setup};

/// A dead-letter and redelivery sidecar for NATS JetStream.
///
/// Every setting is a flag, an environment variable, or a key in the TOML file, in that order of precedence.
#[derive(Parser)]
#[command(name = "redrive", version, max_term_width = 110, after_help = "Example:\n  redrive demo")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Pull from one consumer or several, post each message to the app, retry, and keep the dead letters
    #[command(
        after_help = "Example:\n  redrive run --stream ORDERS --consumer billing --app http://127.0.0.1:8080/events"
    )]
    Run,
    /// Keep the dead letters of consumers that stay as they are
    #[command(after_help = "Example:\n  redrive watch --stream ORDERS")]
    Watch,
    /// Count, find, replay, delete, restore, export and import dead letters
    #[command(subcommand, after_help = "Example:\n  redrive dlq stats")]
    Dlq(dlq::Command),
    /// List the messages that wait in the retry queue, send them now, or give them up
    #[command(subcommand, after_help = "Example:\n  redrive retry ls")]
    Retry(retry::Command),
    /// Say what became of one message
    #[command(after_help = "Example:\n  redrive inspect 4711 --stream ORDERS --consumer billing")]
    Inspect(inspect::Args),
    /// Send messages that are still in their stream to one consumer's sidecars again
    #[command(after_help = "Example:\n  redrive reprocess --stream ORDERS --consumer billing --since 3h --until 2h")]
    Reprocess(reprocess::Args),
    /// List who replayed, removed or changed what
    #[command(after_help = "Example:\n  redrive history --consumer billing")]
    History(output::Format),
    /// Say why a consumer lags, and what to change
    #[command(after_help = "Example:\n  redrive doctor --stream ORDERS --consumer billing --window 30s")]
    Doctor(doctor::Args),
    /// List the running sidecars
    #[command(after_help = "Example:\n  redrive status --stream ORDERS")]
    Status(output::Format),
    /// See it, and fix it, in a browser
    #[command(after_help = "Example:\n  redrive console --read-only")]
    Console(console::Args),
    /// Create redrive's streams ahead of time, or print what an administrator needs
    #[command(
        after_help = "Example:\n  redrive setup\n  redrive setup --print permissions --role run --stream ORDERS --consumer billing"
    )]
    Setup(setup::Args),
    /// Exit with 0 if the sidecar or watcher on this machine is alive
    #[command(after_help = "Example:\n  redrive probe --admin-addr 127.0.0.1:9464")]
    Probe(probe::Args),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  redrive completions bash > ~/.local/share/bash-completion/completions/redrive")]
    Completions { shell: clap_complete::Shell },
    /// Show the settings in force, and where each came from
    #[command(after_help = "Example:\n  redrive config --config redrive.toml")]
    Config(output::Format),
    /// See redrive at work, on a throwaway local server
    #[command(after_help = "Example:\n  NATS_SERVER_BIN=./nats-server redrive demo")]
    Demo(demo::Args),
}
