//! `redrive console`.

use super::connect::connect;
use super::exit::Exit;
use super::output::{self, Output};
use super::serve;
use crate::config::{Config, values};
use crate::console::Limits;
use crate::nats::JetStream;

#[derive(clap::Args)]
#[group(id = "console_options")]
pub struct Args {
    /// Where the console listens
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8223", value_parser = values::listen_address)]
    listen: String,
    #[command(flatten)]
    limits: Limits,
}

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Exit> {
    let stop = serve::stop_signal()?;
    tokio::select! {
        failed = async { serve(&args, &connect(config).await?, config).await } => failed?,
        () = stop => {}
    }
    Ok(Exit::Fine)
}

/// Prints the link, and returns only if it cannot start.
pub async fn serve(args: &Args, js: &JetStream, config: &Config) -> anyhow::Result<()> {
    let (link, serving) = crate::console::open(js, config, &args.listen, args.limits).await?;
    output::note(match config.console.token {
        Some(_) => "The console is open, and will ask for REDRIVE_CONSOLE_TOKEN. Ctrl-C stops it.",
        None => "The console is open to whoever has this link. Ctrl-C stops it.",
    });
    let mut out = Output::new();
    out.line(link).and_then(|()| out.flush())?;
    serving.await;
    Ok(())
}
