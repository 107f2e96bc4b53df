//! The figures: a Markdown table on standard output, and JSON in the build folder.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::plan::Plan;
use crate::samples::Samples;
use crate::server::Server;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Serialize)]
pub struct Report {
    part: &'static str,
    setup: String,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    work: String,
    unit: &'static str,
    redrive: Samples,
    against: Option<Samples>,
    verdict: Option<Verdict>,
}

#[derive(Serialize)]
struct Verdict {
    result: f64,
    target: Target,
    met: bool,
}

impl Verdict {
    fn new(result: f64, target: Target) -> Self {
        let met = match target {
            Target::AtLeast(bound) => result >= bound,
            Target::AtMost(bound) => result <= bound,
        };
        Self { result, target, met }
    }

    fn cells(&self, unit: &str) -> String {
        let target = match self.target {
            Target::AtLeast(bound) => format!("at least {bound}"),
            Target::AtMost(bound) => format!("at most {bound}"),
        };
        format!("{:.2}{unit} | {target}{unit} | {}", self.result, if self.met { "met" } else { "**missed**" })
    }
}

impl Report {
    pub fn new(part: &'static str, plan: &Plan) -> Result<Self> {
        let server = Command::new(Server::binary()).arg("--version").output();
        let server = server.context("cannot run nats-server; set NATS_SERVER_BIN")?.stdout;
        let setup = format!(
            "{} build, {}, {} {}, cores: {}, rounds: {}",
            if crate::redrive::BINARY.ends_with("debug/redrive") { "Unoptimized" } else { "Release" },
            String::from_utf8_lossy(&server).trim(),
            std::env::consts::OS,
            std::env::consts::ARCH,
            std::thread::available_parallelism()?,
            plan.rounds,
        );
        Ok(Self { part, setup, rows: Vec::new() })
    }

    /// Judges the ratio of the medians.
    pub fn compare(&mut self, work: String, unit: &'static str, redrive: Samples, against: &Samples, target: Target) {
        let verdict = Some(Verdict::new(redrive.median() / against.median(), target));
        self.rows.push(Row { work, unit, redrive, against: Some(against.clone()), verdict });
    }

    /// Gives the ratio of the medians, where there is no target.
    pub fn contrast(&mut self, work: String, unit: &'static str, redrive: Samples, against: &Samples) {
        self.rows.push(Row { work, unit, redrive, against: Some(against.clone()), verdict: None });
    }

    /// Judges the worst run, because a limit holds for every one.
    pub fn limit(&mut self, work: String, unit: &'static str, redrive: Samples, max: f64) {
        let verdict = Some(Verdict::new(redrive.max(), Target::AtMost(max)));
        self.rows.push(Row { work, unit, redrive, against: None, verdict });
    }

    pub fn note(&mut self, work: String, unit: &'static str, redrive: Samples) {
        self.rows.push(Row { work, unit, redrive, against: None, verdict: None });
    }

    pub fn publish(&self) -> Result<()> {
        println!("{}. Medians, with the lowest and highest run.\n", self.setup);
        println!("| Work | redrive | Against | Result | Target | |\n|---|---|---|---|---|---|");
        for Row { work, unit, redrive, against, verdict } in &self.rows {
            let result_unit = if against.is_some() { "×".into() } else { format!(" {unit}") };
            let ratio = against.as_ref().map(|against| format!("{:.2}× ", redrive.median() / against.median()));
            let verdict =
                verdict.as_ref().map_or(ratio.unwrap_or_default() + "| |", |verdict| verdict.cells(&result_unit));
            let against = against.as_ref().map(|samples| spread(samples, unit)).unwrap_or_default();
            println!("| {work} | {} | {against} | {verdict} |", spread(redrive, unit));
        }
        let folder = folder();
        std::fs::create_dir_all(&folder)?;
        let path = folder.join(format!("{}.json", self.part));
        std::fs::write(&path, serde_json::to_vec_pretty(self)?)?;
        eprintln!("Every run is in {}", path.display());
        Ok(())
    }
}

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench")
}

fn spread(samples: &Samples, unit: &str) -> String {
    let places = usize::from(samples.median() < 100.0) + usize::from(samples.median() < 1.0);
    format!("{:.places$} {unit} ({:.places$}–{:.places$})", samples.median(), samples.min(), samples.max())
}
