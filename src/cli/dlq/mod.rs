//! `redrive dlq`.

mod export;
mod import;
pub mod list;
mod selection;
mod show;

use super::Verdict;
use crate::config::Config;

#[derive(clap::Subcommand)]
pub enum Command {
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
}

pub(super) async fn run(command: Command, config: &Config) -> anyhow::Result<Verdict> {
    match command {
        Command::Ls(args) => list::run(args, config).await,
        Command::Show(args) => show::run(args, config).await,
        Command::Export(args) => export::run(args, config).await,
        Command::Import(args) => import::run(args, config).await,
    }
}
