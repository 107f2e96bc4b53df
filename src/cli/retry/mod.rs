//! `redrive retry`.

mod take;

use super::connect::connect;
use super::dlq::{change, list, selection};
use super::exit::Exit;
use super::output::Format;
use crate::config::Config;
use crate::dlq::retries::{Action, Mover};
use crate::nats::{BRIEFLY, retry};
use crate::store::{Dlq, ReplayStream, RetryStream};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the messages that wait for a retry, the longest waiting first
    #[command(after_help = "Example:\n  redrive retry ls --consumer billing")]
    Ls(ListArgs),
    /// Make waiting messages due at once
    #[command(after_help = "Example:\n  redrive retry now --consumer billing --all")]
    Now(change::Args),
    /// Move waiting messages to the DLQ
    #[command(after_help = "Example:\n  redrive retry give-up --subject 'orders.acme.>'")]
    GiveUp(change::Args),
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    selection: selection::Args,
}

pub(super) async fn run(command: Command, config: &Config) -> anyhow::Result<Exit> {
    let (action, args) = match command {
        Command::Ls(ListArgs { format, selection }) => {
            list::print(&*open(config).await?, &selection.within(&config.scope), format, false).await?;
            return Ok(Exit::Fine);
        }
        Command::Now(args) => (Action::Now, args),
        Command::GiveUp(args) => (Action::GiveUp, args),
    };
    let selection = args.selection(&config.scope)?;
    let retries = open(config).await?;
    let (replays, dlq) = (ReplayStream::new(&retries.js, &config.streams), Dlq::new(&retries.js, &config.streams));
    take::run(action, &args, &selection, &Mover { retries, replays, dlq }).await
}

async fn open(config: &Config) -> anyhow::Result<RetryStream> {
    let retries = RetryStream::new(&connect(config).await?, &config.streams);
    anyhow::ensure!(
        retry(BRIEFLY, || retries.js.stream(&retries.stream)).await?.is_some(),
        "there is no retry queue (the stream {}), so messages wait in their consumers; \
         `redrive setup --retry-queue on` creates it",
        retries.stream
    );
    Ok(retries)
}
