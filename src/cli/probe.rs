//! `redrive probe`: a health check for images that have no curl.

use anyhow::{Context, ensure};

use super::exit::Exit;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// Ask whether it is connected and bound, not only alive
    #[arg(long)]
    ready: bool,
}

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Exit> {
    let address = config.admin_addr.as_deref().context("REDRIVE_ADMIN_ADDR is off, so there is nothing to ask")?;
    let address = match address.rsplit_once(':') {
        Some(("0.0.0.0", port)) => format!("127.0.0.1:{port}"),
        Some(("[::]", port)) => format!("[::1]:{port}"),
        _ => address.to_owned(),
    };
    let answer = crate::util::http::get(&address, if args.ready { "/readyz" } else { "/healthz" }).await;
    let (status, body) = answer.with_context(|| format!("nothing answers on {address} (REDRIVE_ADMIN_ADDR)"))?;
    ensure!(status.is_success(), "{status}: {}", crate::util::text::clip(String::from_utf8_lossy(&body).trim(), 300));
    Ok(Exit::Fine)
}
