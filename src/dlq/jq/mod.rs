//! jq expressions, run on bodies.
//!
//! An expression can loop, recurse or allocate without end, and a thread cannot be stopped. So it runs in a second
//! process of this binary, which has no environment, and limits its own time and memory.

mod evaluate;
mod frames;
mod worker;

use std::process::Stdio;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::config::Invalid;
use crate::util::text;
pub use frames::{Mode, Output};
pub use worker::serve_if_worker;

const MAX_EXPRESSION: usize = 16 << 10;

pub struct Jq {
    mode: Mode,
    child: Child,
    input: BufWriter<ChildStdin>,
    output: BufReader<ChildStdout>,
}

impl Jq {
    /// Fails with [`Invalid`] if it is no expression.
    pub async fn start(mode: Mode, expression: &str) -> anyhow::Result<Self> {
        let flag = mode.flag();
        if expression.len() > MAX_EXPRESSION {
            Err(Invalid::one(format!("{flag} is longer than 16 KiB; shorten it")))?;
        }
        let mut command = Command::new(std::env::current_exe()?);
        // In a group of its own, a Ctrl-C does not reach it while the command still finishes its work.
        command.args([worker::FLAG, flag]).env_clear().process_group(0).kill_on_drop(true);
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn())
            .with_context(|| format!("cannot start the process that runs {flag}"))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("a child has no pipes")?;
        let mut jq = Self { mode, child, input: BufWriter::new(input), output: BufReader::new(output) };
        let why = match jq.run(&[Bytes::copy_from_slice(expression.as_bytes())]).await {
            Ok(mut outputs) => match outputs.pop() {
                Some(Output::Failed(why)) => why,
                _ => return Ok(jq),
            },
            Err(_) => "it is nested too deeply".into(),
        };
        Err(Invalid::one(format!(
            "{flag} is not a jq expression that redrive can run: {why}. An example: {flag} '{}'",
            if mode == Mode::Where { ".order == 4711" } else { r#".currency = "EUR""# }
        )))?
    }

    /// One output for each body. After an error, or if the call is dropped, it is of no more use.
    pub async fn run(&mut self, bodies: &[Bytes]) -> anyhow::Result<Vec<Output>> {
        let Self { input, output, .. } = self;
        let write = async {
            for body in bodies {
                input.write_u64(body.len() as u64).await?;
                input.write_all(body).await?;
            }
            input.flush().await
        };
        let read = async {
            let mut outputs = Vec::with_capacity(bodies.len());
            for _ in bodies {
                let tag = output.read_u8().await?;
                let mut bytes = vec![0; output.read_u32().await? as usize];
                output.read_exact(&mut bytes).await?;
                outputs.push(Output::decode(tag, bytes));
            }
            Ok(outputs)
        };
        match tokio::try_join!(write, read) {
            Ok(((), outputs)) => Ok(outputs),
            Err(_) => Err(self.ending().await),
        }
    }

    async fn ending(&mut self) -> anyhow::Error {
        let flag = self.mode.flag();
        match self.child.wait().await.ok().and_then(|status| status.code()) {
            Some(worker::TOO_SLOW) => anyhow!(
                "{flag} was stopped, because it did not end within {} on one body; look for an endless loop in it",
                text::duration(worker::MAX_TIME)
            ),
            _ => anyhow!(
                "{flag} was stopped, because it ran out of memory or stack on one body; look for an endless loop or recursion in it"
            ),
        }
    }
}
