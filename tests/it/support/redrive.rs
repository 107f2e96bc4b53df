//! The `redrive` binary, run with only the environment that the test gives it.

use std::ffi::OsStr;
use std::process::Command;

use super::process::Process;

#[must_use]
pub struct Redrive(Command);

impl Redrive {
    pub fn new(args: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_redrive"));
        command.env_clear().args(args);
        Self(command)
    }

    /// With its heap capped, where the system can do that.
    pub fn within_mib(mib: u64, args: &[&str]) -> Self {
        Self::under_ulimit(&format!("-d {}", mib * 1024), args)
    }

    pub fn under_ulimit(limit: &str, args: &[&str]) -> Self {
        let mut command = Command::new("/bin/sh");
        let script = format!("ulimit {limit} && exec \"$0\" \"$@\"");
        command.env_clear().args(["-c", &script, env!("CARGO_BIN_EXE_redrive")]).args(args);
        Self(command)
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.0.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn spawn(mut self) -> Process {
        let args: Vec<_> = self.0.get_args().map(OsStr::to_string_lossy).collect();
        Process::spawn(format!("redrive {}", args.join(" ")), &mut self.0)
    }

    /// Its standard error goes to the pipe.
    pub fn spawn_with_log_pipe(mut self) -> (Process, std::io::PipeReader) {
        let (reader, writer) = std::io::pipe().unwrap();
        (Process::spawn_with("redrive".into(), &mut self.0, Some(writer.into())), reader)
    }

    /// Spawns a sidecar or a watcher, and waits until it is bound or listening.
    pub async fn start(self) -> Process {
        let watches = self.0.get_args().any(|arg| arg == "watch");
        let mut process = self.spawn();
        process.wait_for_log(if watches { r#""message":"watching"# } else { r#""message":"running"# }).await;
        process
    }

    /// Runs to the end with nobody reading standard output, as after `| head`.
    pub async fn output_to_closed_pipe(mut self) -> std::process::Output {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        self.0.stdout(writer);
        tokio::task::spawn_blocking(move || self.0.output().unwrap()).await.unwrap()
    }

    /// Runs to the end, and expects the exit code.
    pub async fn exits(self, code: i32) -> Process {
        let mut process = self.spawn();
        process.expect_exit(code).await;
        process
    }
}
