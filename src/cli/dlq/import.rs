//! `redrive dlq import`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use indicatif::HumanCount;

use crate::cli::connect::connect;
use crate::cli::exit::Exit;
use crate::cli::output::{Format, Output};
use crate::cli::progress::Progress;
use crate::config::Config;
use crate::dlq::{Import, retry_stream_for_new_dlq};
use crate::nats::{BRIEFLY, retry};
use crate::store::Dlq;
use crate::util::text;

#[derive(clap::Args)]
pub struct Args {
    /// What `dlq export` wrote, or - for standard input. All of it is imported, whatever the scope
    #[arg(value_name = "FILE")]
    export: PathBuf,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Exit> {
    let input = open(&args.export)?;
    let dlq = Dlq::new(&connect(config).await?, &config.streams);
    let retries = retry(BRIEFLY, || retry_stream_for_new_dlq(&dlq.js, &config.streams)).await?;
    retry(BRIEFLY, || dlq.ensure()).await?;
    if let Some(retries) = retries {
        retries.create().await?;
    }

    let (mut import, mut progress) = (Import::new(&dlq), Progress::new("Importing", None));
    let outcome = import
        .run(args.export.display().to_string(), input, move |totals| {
            progress.set(totals.imported + totals.already_there)
        })
        .await;
    let totals = import.totals;
    let mut summary =
        format!("Imported {} into {}", text::count(totals.imported, "dead letter", "dead letters"), dlq.stream);
    if totals.already_there > 0 {
        summary += &format!("; {} already there", HumanCount(totals.already_there));
    }
    outcome.map_err(|error| anyhow!("{error:#}. {summary}. Importing again skips what is there."))?;

    Output::report(args.format, &totals, format!("{summary}."))?;
    Ok(Exit::Fine)
}

fn open(path: &Path) -> anyhow::Result<Box<dyn Read + Send>> {
    const REMEDY: &str = "give a file that `redrive dlq export` wrote, or - for standard input";
    if path == Path::new("-") {
        return Ok(Box::new(std::io::stdin()));
    }
    ensure!(!path.is_dir(), "{} is a folder; {REMEDY}", path.display());
    Ok(Box::new(File::open(path).map_err(|error| anyhow!("cannot open {}: {error}; {REMEDY}", path.display()))?))
}
