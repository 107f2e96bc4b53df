//! `redrive dlq`.

pub mod change;
mod export;
mod import;
pub mod list;
pub mod listing;
mod remove;
mod replay;
mod restore;
pub mod selection;
mod show;
pub mod stats;

use super::exit::Exit;
use crate::config::Config;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count dead letters by consumer and failure group
    #[command(after_help = "Example:\n  redrive dlq stats --since 2h")]
    Stats(stats::Args),
    /// List dead letters, oldest first
    #[command(after_help = "Example:\n  redrive dlq ls --consumer billing --since 2h")]
    Ls(list::Args),
    /// Show one dead letter: its cause, headers and body
    #[command(after_help = "Example:\n  redrive dlq show 42")]
    Show(show::Args),
    /// Write dead letters to standard output as JSON Lines, losing nothing
    #[command(after_help = "Example:\n  redrive dlq export --consumer billing > billing.jsonl")]
    Export(export::Args),
    /// Add an export's dead letters to the DLQ, skipping those that are there
    #[command(after_help = "Example:\n  redrive dlq import billing.jsonl")]
    Import(import::Args),
    /// Send dead letters again, to only the consumer that failed
    #[command(
        after_help = "Example:\n  redrive dlq replay 42\n  redrive dlq replay --group 5d1c09aa --rate 100/s\n  redrive dlq replay --error CHF --transform '.currency = \"EUR\"'"
    )]
    Replay(replay::Args),
    /// Delete dead letters
    #[command(after_help = "Example:\n  redrive dlq rm --reason rejected --until 30d")]
    Rm(remove::Args),
    /// Bring back what an `rm` removed, from the history
    #[command(after_help = "Example:\n  redrive dlq restore 7")]
    Restore(restore::Args),
}

pub(super) async fn run(command: Command, config: &Config) -> anyhow::Result<Exit> {
    match command {
        Command::Stats(args) => stats::run(args, config).await,
        Command::Replay(args) => replay::run(args, config).await,
        Command::Rm(args) => remove::run(args, config).await,
        Command::Restore(args) => restore::run(args, config).await,
        Command::Ls(args) => list::run(args, config).await,
        Command::Show(args) => show::run(args, config).await,
        Command::Export(args) => export::run(args, config).await,
        Command::Import(args) => import::run(args, config).await,
    }
}
