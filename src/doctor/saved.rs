//! Diagnoses in a file, a line of JSON each, to verify a fix against later.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::diagnosis::Diagnosis;
use super::finding::Severity;
use super::verification::Verification;
use crate::config::Scope;
use crate::util::text;

const MAX_FILE_SIZE: u64 = 32 << 20;

/// Opened before measuring, so that a wrong path does not cost a whole window.
pub struct SaveFile(File);

impl SaveFile {
    /// What the file holds stays until [`Self::write`].
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let file = File::options().create(true).append(true).open(path);
        file.map(Self).with_context(|| format!("cannot write {}; check --save", path.display()))
    }

    pub fn write(mut self, diagnoses: &[Diagnosis]) -> anyhow::Result<()> {
        let lines = diagnoses.iter().map(|diagnosis| serde_json::to_string(diagnosis).map(|line| line + "\n"));
        let lines = lines.collect::<Result<String, _>>()?;
        if self.0.metadata()?.is_file() {
            self.0.set_len(0)?;
        }
        self.0.write_all(lines.as_bytes()).context("cannot save the diagnosis")
    }
}

/// Diagnoses from before a fix: of the consumers that had a finding above info, or of all if none had.
pub struct Baseline(Vec<Diagnosis>);

#[derive(Deserialize)]
struct Saved {
    /// Left as JSON, because another version of redrive may have other findings.
    findings: Vec<Value>,
    #[serde(flatten)]
    diagnosis: Diagnosis,
}

impl Baseline {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        let size = File::open(path)
            .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}; check --verify", path.display()))?;
        ensure!(
            size as u64 <= MAX_FILE_SIZE,
            "{} is larger than 32 MiB; check --verify, or save one --stream at a time",
            path.display()
        );
        let lines = serde_json::Deserializer::from_reader(BufReader::new(text::decode(&bytes[..]))).into_iter();
        let mut saved: Vec<Saved> = lines
            .collect::<Result<_, _>>()
            .with_context(|| format!("{} is not what `doctor --save` writes", path.display()))?;
        ensure!(!saved.is_empty(), "{} holds no diagnosis; make one with `doctor --save`", path.display());
        let info = json!(Severity::Info);
        let above_info = |one: &Saved| one.findings.iter().any(|finding| finding["severity"] != info);
        if saved.iter().any(above_info) {
            saved.retain(above_info);
        }
        Ok(Self(saved.into_iter().map(|one| one.diagnosis).collect()))
    }

    /// Keeps the diagnoses of the baseline's consumers, each with its verification. `scope` is what was examined.
    pub fn verify(&self, mut diagnoses: Vec<Diagnosis>, scope: &Scope) -> anyhow::Result<Vec<Diagnosis>> {
        diagnoses.retain_mut(|after| {
            let before =
                self.0.iter().find(|before| (&before.stream, &before.consumer) == (&after.stream, &after.consumer));
            let has_fault = after.findings.iter().any(|finding| finding.severity > Severity::Info);
            after.verify = before.map(|before| {
                Verification::of((before.backlog, before.rates), (after.backlog, after.rates), has_fault)
            });
            before.is_some()
        });
        ensure!(!diagnoses.is_empty(), "none of the saved consumers was found for {scope}; check --verify");
        Ok(diagnoses)
    }
}
