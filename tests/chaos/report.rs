//! What a run found: one line for people, and one of JSON in target/chaos/runs.jsonl.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::settings::Settings;

const EXAMPLES: usize = 5;
/// The figures for what the stream's limits removed.
pub const REMOVED: [&str; 3] = ["removed", "removed_dead_whole", "removed_dead_accepted"];

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// Of the process that made it.
    pub id: u32,
    pub command: String,
    pub seed: u64,
    pub server: String,
    pub retention: String,
    #[serde(default)]
    pub limit: String,
    pub batch: u64,
    pub max_deliver: i64,
    pub faults: BTreeMap<String, u64>,
    /// One that is absent is 0.
    pub figures: BTreeMap<String, u64>,
    pub failures: BTreeMap<String, Failures>,
}

/// Those of one check. They are all in the run's faults.log.
#[derive(Default, Serialize, Deserialize)]
pub struct Failures {
    count: u64,
    examples: Vec<String>,
}

impl Failures {
    pub fn add(&mut self, text: String) {
        self.count += 1;
        if self.examples.len() < EXAMPLES {
            self.examples.push(text);
        }
    }
}

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("chaos")
}

pub fn history() -> PathBuf {
    folder().join("runs.jsonl")
}

impl Report {
    pub fn new(settings: &Settings, server: &str) -> Self {
        Self {
            id: std::process::id(),
            command: format!("make chaos {}", settings.args().join(" ")),
            seed: settings.seed,
            server: server.into(),
            retention: settings.retention.clone(),
            limit: settings.limit.name().into(),
            batch: settings.batch,
            max_deliver: settings.max_deliver,
            ..Self::default()
        }
    }

    pub fn get(&self, figure: &str) -> u64 {
        self.figures.get(figure).copied().unwrap_or(0)
    }

    pub fn lost_by_server(&self) -> u64 {
        self.get("server_never_delivered") + self.get("server_never_redelivered") + self.get("server_dropped_copy")
    }

    /// It failed only in ways that follow from replicas that drift, on the version that is known for it.
    pub fn met_known_drift(&self) -> bool {
        let follows =
            |check: &String| ["1 lost", "1 whole", "1 stuck", "2 twice"].iter().any(|name| check.starts_with(name));
        self.server.starts_with("2.9.")
            && self.get("numbers_given_twice") > 0
            && !self.failures.is_empty()
            && self.failures.keys().all(follows)
    }

    /// With their headings.
    pub fn columns(&self) -> Vec<(&'static str, String)> {
        let seconds = |figure| format!("{:.1} s", self.get(figure) as f64 / 1000.0);
        let missed = |name: &str| {
            format!("{} + {}", self.get(&format!("{name}_no_entry")), self.get(&format!("{name}_no_payload")))
        };
        let watch = |name: &str| format!("{} of {}", missed(name), self.get(name));
        vec![
            ("seed", self.seed.to_string()),
            ("server", self.server.clone()),
            ("retention", self.retention.clone()),
            ("limit", self.limit.clone()),
            ("batch", self.batch.to_string()),
            ("max_deliver", self.max_deliver.to_string()),
            ("faults", self.faults.values().sum::<u64>().to_string()),
            ("messages", self.get("messages").to_string()),
            ("lost", self.get("lost").to_string()),
            ("doubled", self.get("doubled").to_string()),
            ("healthy dead", self.get("healthy_dead").to_string()),
            ("removed by limits", REMOVED.map(|figure| self.get(figure).to_string()).join(" + ")),
            ("moved to the retry queue", self.get("moved_to_retry").to_string()),
            ("lost by the server", self.lost_by_server().to_string()),
            ("never reached the native worker", self.get("native_never_delivered").to_string()),
            ("numbers given twice", self.get("numbers_given_twice").to_string()),
            ("repeats", self.get("repeats").to_string()),
            ("refused as full", self.get("refused_as_full").to_string()),
            ("able to serve", seconds("serving_ms")),
            ("pulled in vain", seconds("server_stall_ms")),
            ("resume", seconds("resume_ms")),
            ("after silence", seconds("resume_after_silence_ms")),
            ("growth", format!("{} KiB", self.get("growth_memory_kib"))),
            ("max_deliver missed", missed("max_deliver")),
            ("watch missed exhausted", watch("watch_exhausted")),
            ("watch missed terminated", watch("watch_terminated")),
        ]
    }

    /// True if the run passed. Its logs are kept if it did not, or if something was lost that the checks excuse.
    pub fn publish(&self, home: &Path) -> bool {
        let passed = self.failures.is_empty();
        let line = serde_json::to_string(self).unwrap() + "\n";
        File::options().create(true).append(true).open(history()).unwrap().write_all(line.as_bytes()).unwrap();
        let columns: Vec<_> = self.columns().iter().map(|(name, value)| format!("{name} {value}")).collect();
        println!("{} in {} s: {}", if passed { "ok" } else { "FAILED" }, self.get("seconds"), columns.join(", "));
        if self.met_known_drift() {
            println!(
                "  the server's replicas drifted apart, as they do on 2.9 without redrive: see docs/reliability.md"
            );
        }
        for (check, failures) in &self.failures {
            println!("  check {check}: {} in all", failures.count);
            failures.examples.iter().for_each(|failure| println!("    {failure}"));
        }
        if passed && self.get("max_deliver_no_entry") == 0 {
            fs::remove_dir_all(home).unwrap();
        } else {
            println!("  logs: {}\n  again: {}", home.display(), self.command);
        }
        passed
    }
}
