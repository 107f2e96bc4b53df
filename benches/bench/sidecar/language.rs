//! Installing and starting the contenders of each language.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::process::Process;
use crate::{contender, report};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Rust,
    Python,
    Node,
}

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches");

impl Language {
    fn home(self) -> PathBuf {
        report::folder().join(format!("{self:?}").to_lowercase())
    }

    /// Puts the pinned packages in the build folder, unless they are there.
    pub async fn install(self) -> Result<()> {
        let (sources, home) = (Path::new(SOURCES), self.home());
        let pins = match self {
            Self::Rust => return Ok(()),
            Self::Python => sources.join("python/requirements.txt"),
            Self::Node => sources.join("node/package.json"),
        };
        std::fs::create_dir_all(&home)?;
        if self == Self::Node {
            // Node looks for packages beside the script.
            std::fs::copy(sources.join("node/contender.mjs"), home.join("contender.mjs"))?;
        }
        let stamp = home.join("installed");
        if std::fs::read(&stamp).ok() == Some(std::fs::read(&pins)?) {
            return Ok(());
        }
        if self == Self::Node {
            std::fs::copy(&pins, home.join("package.json"))?;
            let flags = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"];
            finish(Command::new("npm").arg("install").args(flags).current_dir(&home)).await?;
        } else {
            finish(Command::new("python3").args(["-m", "venv"]).arg(&home)).await?;
            finish(Command::new(home.join("bin/python")).args(["-m", "pip", "install", "-r"]).arg(&pins)).await?;
        }
        std::fs::copy(pins, stamp)?;
        Ok(())
    }

    fn program_and_script(self) -> Result<(PathBuf, PathBuf)> {
        Ok(match self {
            Self::Rust => (std::env::current_exe()?, contender::FLAG.into()),
            Self::Python => (self.home().join("bin/python"), Path::new(SOURCES).join("python/contender.py")),
            Self::Node => ("node".into(), self.home().join("contender.mjs")),
        })
    }

    /// For `--exec`. What it reports goes to the file `log`.
    pub fn lines_command(self, first: u64, last: u64, log: &Path) -> Result<String> {
        let (program, script) = self.program_and_script()?;
        let path = std::env::var("PATH")?;
        Ok(format!("PATH={path:?} exec {program:?} {script:?} {first} {last} lines 2>{log:?}"))
    }

    pub async fn start(self, first: u64, last: u64, role: &[&str]) -> Result<Process> {
        let (program, script) = self.program_and_script()?;
        let mut command = Command::new(program);
        command.arg(script).args([first.to_string(), last.to_string()]).args(role);
        Process::start(&mut command, "ready\n").await
    }
}

async fn finish(command: &mut Command) -> Result<()> {
    let name = command.as_std().get_program().display().to_string();
    let output = command.output().await.with_context(|| format!("cannot run {name}, which this part needs"))?;
    ensure!(output.status.success(), "{name} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
