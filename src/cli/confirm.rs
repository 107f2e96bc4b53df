//! Asking before a change.

use std::io::IsTerminal;

use crate::config::Invalid;

#[derive(Clone, Copy, clap::Args)]
pub struct Consent {
    /// Do not ask first; required when there is no terminal
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Fails early, before any long work, if there will be nobody to ask.
    pub fn check(self) -> Result<(), Invalid> {
        if self.yes || (std::io::stdin().is_terminal() && std::io::stderr().is_terminal()) {
            return Ok(());
        }
        Err(Invalid::one("there is no terminal to ask on; add --yes to go ahead"))
    }

    /// Only a yes lets the command go on.
    pub async fn ask(self, question: &str) -> anyhow::Result<()> {
        anyhow::ensure!(self.agrees(question).await?, "not confirmed; nothing was changed");
        Ok(())
    }

    pub async fn agrees(self, question: &str) -> anyhow::Result<bool> {
        self.check()?;
        if self.yes {
            return Ok(true);
        }
        eprint!("{question} [y/N] ");
        // On a thread of its own, so that the connection to NATS stays alive meanwhile.
        let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?;
        Ok(matches!(answer.unwrap_or_default().trim().to_lowercase().as_str(), "y" | "yes"))
    }
}
