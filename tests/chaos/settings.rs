//! What one run is, from `NAME=value` arguments. An empty value means unset.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::limit::Limit;

#[derive(Clone)]
pub struct Settings {
    pub seed: u64,
    /// A version that `scripts/nats-server.sh` knows, or empty for its default.
    pub server: String,
    pub retention: String,
    pub limit: Limit,
    /// Empty; `key`; or `unkept`, which checks the order of sidecars that only isolate the keys, and so fails.
    pub order: String,
    pub batch: u64,
    pub max_deliver: i64,
    pub seconds: u64,
    pub rate: u64,
    /// Faults that are left out, by the start of their names.
    pub spare: Vec<String>,
    pub redrive: PathBuf,
    pub full: bool,
    /// Tries the server alone, with no redrive.
    pub control: bool,
    pub jobs: usize,
}

impl Settings {
    pub fn parse(args: &[String]) -> Result<Self, String> {
        let full = args.iter().any(|arg| arg == "FULL=1");
        let mut settings = Self {
            seed: 1,
            server: String::new(),
            retention: "limits".into(),
            limit: Limit::Subject,
            order: String::new(),
            batch: 1,
            max_deliver: -1,
            seconds: if full { 54 } else { 30 },
            rate: if full { 1250 } else { 200 },
            spare: Vec::new(),
            control: false,
            redrive: env!("CARGO_BIN_EXE_redrive").into(),
            full,
            jobs: 2,
        };
        for arg in args {
            let (name, value) = arg.split_once('=').ok_or(format!("{arg} is not NAME=value; try `make chaos`"))?;
            let number =
                || value.parse::<u64>().ok().filter(|n| *n > 0).ok_or(format!("{name} needs a number above 0"));
            match (name, value) {
                (_, "") | ("FULL", "0" | "1") | ("MAX_DELIVER", "-1") => {}
                ("SEED", _) => settings.seed = number()?,
                ("SERVER", _) => settings.server = value.into(),
                ("RETENTION", "limits" | "interest" | "workqueue") => settings.retention = value.into(),
                ("RETENTION", _) => return Err("RETENTION is limits, interest or workqueue".into()),
                ("LIMIT", _) => {
                    let limit = Limit::ALL.into_iter().find(|limit| limit.name() == value);
                    settings.limit = limit.ok_or("LIMIT is none, subject or age")?;
                }
                ("ORDER", "key" | "unkept") => settings.order = value.into(),
                ("ORDER", _) => return Err("ORDER is key or unkept".into()),
                ("BATCH", _) => settings.batch = number()?,
                ("MAX_DELIVER", _) => settings.max_deliver = number()? as i64,
                ("SECONDS", _) => settings.seconds = number()?,
                ("RATE", _) => settings.rate = number()?,
                ("SPARE", _) => settings.spare = value.split(',').map(String::from).collect(),
                ("CONTROL", "0" | "1") => settings.control = value == "1",
                ("JOBS", _) => settings.jobs = number()? as usize,
                ("REDRIVE_BIN", _) => {
                    settings.redrive = std::fs::canonicalize(value).map_err(|error| format!("{arg}: {error}"))?;
                }
                _ => return Err(format!("{arg} is unknown; the Makefile lists the variables")),
            }
        }
        if settings.checks_order() {
            // A message that the limits remove before its delivery is never finished.
            settings.limit = Limit::None;
        }
        Ok(settings)
    }

    pub fn checks_order(&self) -> bool {
        !self.order.is_empty()
    }

    pub fn spares(&self, fault: &str) -> bool {
        self.spare.iter().any(|name| fault.starts_with(name))
    }

    /// The arguments that repeat this run.
    pub fn args(&self) -> Vec<String> {
        vec![
            format!("SEED={}", self.seed),
            format!("SERVER={}", self.server),
            format!("RETENTION={}", self.retention),
            format!("LIMIT={}", self.limit.name()),
            format!("ORDER={}", self.order),
            format!("BATCH={}", self.batch),
            format!("MAX_DELIVER={}", self.max_deliver),
            format!("SECONDS={}", self.seconds),
            format!("RATE={}", self.rate),
            format!("SPARE={}", self.spare.join(",")),
            format!("REDRIVE_BIN={}", self.redrive.display()),
        ]
    }

    pub fn server_binary(&self) -> PathBuf {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/nats-server.sh"));
        let found = script.arg(&self.server).stderr(Stdio::inherit()).output().unwrap();
        assert!(found.status.success(), "there is no nats-server {}", self.server);
        std::fs::canonicalize(String::from_utf8_lossy(&found.stdout).trim()).unwrap()
    }
}
