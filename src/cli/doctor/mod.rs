//! `redrive doctor`.

mod report;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use url::Url;

use super::confirm::Consent;
use super::connect::connect;
use super::exit::Exit;
use super::output::{self, Format};
use super::progress::Progress;
use crate::config::{Config, values};
use crate::dlq::history::History;
use crate::doctor::{Baseline, Diagnosis, Doctor, Fix, SaveFile};
use crate::store::RetryStream;
use crate::store::history_stream::HistoryStream;

#[derive(clap::Args)]
pub struct Args {
    /// How long to measure; all consumers share one window
    #[arg(long, default_value = "60s", value_parser = values::positive_duration)]
    window: Duration,
    /// The server's monitoring port, for CPU, memory and slow consumers: http://127.0.0.1:8222
    #[arg(long, value_name = "URL", value_parser = values::http_url)]
    monitor_url: Option<Url>,
    /// Offer to change the settings that the findings name
    #[arg(long)]
    fix: bool,
    /// Keep the diagnosis, for a later --verify
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Judge a fix against a saved diagnosis
    #[arg(long, value_name = "FILE")]
    verify: Option<PathBuf>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Exit> {
    if args.fix {
        args.consent.check()?;
    }
    let baseline = args.verify.as_deref().map(Baseline::read).transpose()?;
    let save = args.save.as_deref().map(SaveFile::open).transpose()?;
    let js = connect(config).await?;
    let doctor = Doctor {
        retries: &RetryStream::new(&js, &config.streams),
        scope: &config.scope,
        window: args.window,
        monitor: args.monitor_url.as_ref(),
        hides_texts: false,
    };
    let mut diagnoses = tokio::select! {
        diagnoses = doctor.run() => diagnoses?,
        never = count_seconds(args.window) => never,
    };
    if let Some(baseline) = &baseline {
        diagnoses = baseline.verify(diagnoses, &config.scope)?;
    }
    if diagnoses.is_empty() {
        output::note(format!("Nothing to examine: no consumer exists for {}.", config.scope));
    }
    let printed = report::print(&diagnoses, args.format);
    if let Some(file) = save {
        file.write(&diagnoses)?;
    }
    printed?;
    if args.fix {
        offer_fixes(HistoryStream::new(&js, &config.streams), &diagnoses, args.consent).await?;
    }
    Ok(if diagnoses.iter().all(Diagnosis::is_fine) { Exit::Fine } else { Exit::ProblemFound })
}

async fn count_seconds<T>(window: Duration) -> T {
    let (start, mut progress) = (Instant::now(), Progress::new("Measuring", Some(window.as_secs())));
    progress.note("seconds");
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        progress.set(start.elapsed().min(window).as_secs());
    }
}

async fn offer_fixes(history: HistoryStream, diagnoses: &[Diagnosis], consent: Consent) -> anyhow::Result<()> {
    let mut offered = false;
    for diagnosis in diagnoses {
        let Some(fix) = Fix::propose(history.js(), diagnosis).await? else { continue };
        offered = true;
        output::note(format!("Change for {}/{}:", fix.stream, fix.consumer));
        fix.describe().iter().for_each(|change| output::note(format!("  {change}")));
        if !consent.agrees("Apply it?").await? {
            continue;
        }
        let undo = fix.apply(&History::open(history.clone()).await?).await?;
        output::note(format!("Changed. To undo: {}", undo.command));
        if let Some(backoff) = undo.backoff {
            output::note(format!("Then, with --interactive, set backoff to {backoff:?}."));
        }
    }
    if !offered {
        output::note("Nothing was changed: no finding has a setting as its cure.");
    }
    Ok(())
}
