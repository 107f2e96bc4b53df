//! `redrive doctor`.

mod report;

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use url::Url;

use super::confirm::Consent;
use super::output::{self, Format};
use super::progress::Progress;
use super::{Verdict, connect};
use crate::config::{Config, values};
use crate::doctor::verify::Verification;
use crate::doctor::{Diagnosis, Doctor, Severity, Treatment};
use crate::nats::JetStream;
use crate::util::text;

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

pub async fn run(args: Args, config: &Config) -> anyhow::Result<Verdict> {
    if args.fix {
        args.consent.check()?;
    }
    let saved = args.verify.as_deref().map(read_saved).transpose()?;
    // Opened now, so that a wrong path does not cost a whole window.
    let save = args.save.as_deref().map(|path| {
        let file = std::fs::File::options().create(true).append(true).open(path);
        file.with_context(|| format!("cannot write {}; check --save", path.display()))
    });
    let save = save.transpose()?;
    let js = connect(config).await?;
    let doctor = Doctor {
        js: &js,
        namespace: &config.streams.namespace,
        scope: &config.scope,
        window: args.window,
        monitor: args.monitor_url.as_ref(),
    };
    let mut diagnoses = tokio::select! {
        diagnoses = doctor.run() => diagnoses?,
        never = count_seconds(args.window) => never,
    };
    if let Some(saved) = &saved {
        diagnoses.retain_mut(|after| {
            let before =
                saved.iter().find(|before| (&before.stream, &before.consumer) == (&after.stream, &after.consumer));
            after.verify = before.map(|before| Verification::of(before, after));
            before.is_some()
        });
        ensure!(!diagnoses.is_empty(), "none of the saved consumers was found for {}; check --verify", config.scope);
    }
    if diagnoses.is_empty() {
        output::note(format!("Nothing to examine: no consumer exists for {}.", config.scope));
    }
    let printed = report::print(&diagnoses, args.format);
    if let Some(mut file) = save {
        let lines = diagnoses.iter().map(|diagnosis| serde_json::to_string(diagnosis).map(|line| line + "\n"));
        let lines = lines.collect::<Result<String, _>>()?;
        if file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        file.write_all(lines.as_bytes()).context("cannot save the diagnosis")?;
    }
    printed?;
    if args.fix {
        fix(&js, &diagnoses, args.consent).await?;
    }
    let is_fine =
        |one: &Diagnosis| one.severity() == Severity::Info && one.verify.as_ref().is_none_or(Verification::is_proven);
    Ok(if diagnoses.iter().all(is_fine) { Verdict::Fine } else { Verdict::ProblemFound })
}

async fn count_seconds<T>(window: Duration) -> T {
    let (start, mut progress) = (Instant::now(), Progress::new("Measuring", Some(window.as_secs())));
    progress.note("seconds");
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        progress.set(start.elapsed().min(window).as_secs());
    }
}

/// The consumers that had trouble, or all of them if none had.
fn read_saved(path: &Path) -> anyhow::Result<Vec<Diagnosis>> {
    #[derive(serde::Deserialize)]
    struct Saved {
        findings: Vec<serde_json::Value>,
        #[serde(flatten)]
        diagnosis: Diagnosis,
    }
    const LARGEST: u64 = 32 << 20;
    let mut bytes = Vec::new();
    let size = std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}; check --verify", path.display()))?;
    ensure!(
        size as u64 <= LARGEST,
        "{} is larger than 32 MiB; check --verify, or save one --stream at a time",
        path.display()
    );
    let lines = serde_json::Deserializer::from_reader(std::io::BufReader::new(text::decode(&bytes[..]))).into_iter();
    let mut saved: Vec<Saved> = lines
        .collect::<Result<_, _>>()
        .with_context(|| format!("{} is not what `doctor --save` writes", path.display()))?;
    ensure!(!saved.is_empty(), "{} holds no diagnosis; make one with `doctor --save`", path.display());
    let had_trouble = |one: &Saved| one.findings.iter().any(|finding| finding["severity"] != "info");
    if saved.iter().any(had_trouble) {
        saved.retain(had_trouble);
    }
    Ok(saved.into_iter().map(|one| one.diagnosis).collect())
}

async fn fix(js: &JetStream, diagnoses: &[Diagnosis], consent: Consent) -> anyhow::Result<()> {
    let mut offered = false;
    for Diagnosis { stream, consumer, findings, .. } in diagnoses {
        let treatment = Treatment::of(findings);
        if treatment == Treatment::default() {
            continue;
        }
        offered = true;
        let config =
            js.consumer(stream, consumer).await?.with_context(|| format!("{stream}/{consumer} is gone"))?.config;
        output::note(format!("Change for {stream}/{consumer}:"));
        treatment.describe(&config).iter().for_each(|change| output::note(format!("  {change}")));
        if !consent.agrees("Apply it?").await? {
            continue;
        }
        let changes = treatment.changes().into_iter().map(|(field, value, _)| (field, value));
        js.edit_consumer(stream, consumer, changes)
            .await
            .with_context(|| format!("cannot change {stream}/{consumer}"))?;
        output::note(format!("Changed. To undo: {}", treatment.undo(&config).command(stream, consumer)));
        if treatment.drop_backoff {
            output::note(format!("Then, with --interactive, set backoff to {:?}.", config.backoff));
        }
    }
    if !offered {
        output::note("Nothing was changed: no finding has a setting as its cure.");
    }
    Ok(())
}
