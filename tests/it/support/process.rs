//! A child process whose output is kept, and which never outlives its test.

use std::fs::{self, File};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::wait::eventually_some;

const LINES_ON_FAILURE: usize = 60;

pub struct Process {
    name: String,
    child: Child,
    output: TempDir,
}

impl Process {
    pub(super) fn spawn(name: String, command: &mut Command) -> Self {
        Self::spawn_with(name, command, None)
    }

    pub(super) fn spawn_with(name: String, command: &mut Command, stderr: Option<Stdio>) -> Self {
        let output = tempfile::tempdir().unwrap();
        let kept = File::create(output.path().join("stderr")).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(File::create(output.path().join("stdout")).unwrap())
            .stderr(stderr.unwrap_or(kept.into()))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}; try `make test`"));
        Self { name, child, output }
    }

    pub fn stdout_bytes(&self) -> Vec<u8> {
        fs::read(self.output.path().join("stdout")).unwrap()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.stdout_bytes()).into_owned()
    }

    pub fn stderr(&self) -> String {
        let bytes = fs::read(self.output.path().join("stderr")).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Standard output as JSON Lines.
    pub fn json_lines(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).expect("a line of JSON");
        self.stdout().lines().map(parse).collect()
    }

    /// The JSON log lines so far.
    pub fn logs(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).ok();
        self.stderr().lines().filter_map(parse).collect()
    }

    /// The JSON log lines whose message starts with `prefix`.
    pub fn logged(&self, prefix: &str) -> Vec<Value> {
        let mut logs = self.logs();
        logs.retain(|log| log["message"].as_str().unwrap().starts_with(prefix));
        logs
    }

    /// Waits for a line of standard error that holds `text`, and returns it.
    pub async fn wait_for_log(&mut self, text: &str) -> String {
        let what = format!("{} to log {text:?}", self.name);
        eventually_some(&what, async || {
            // Asked first, so that a line written just before the exit is still seen.
            let running = self.is_running();
            let stderr = self.stderr();
            let mut lines = stderr.split_inclusive('\n');
            let line = lines.find(|line| line.ends_with('\n') && line.contains(text));
            assert!(running || line.is_some(), "exit while waiting for {what}");
            line.map(str::to_owned)
        })
        .await
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "{} has already exited", self.name);
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub async fn wait(&mut self) -> ExitStatus {
        let what = format!("{} to exit", self.name);
        eventually_some(&what, async || self.child.try_wait().unwrap()).await
    }

    pub async fn expect_exit(&mut self, code: i32) {
        let status = self.wait().await;
        assert_eq!(status.code(), Some(code), "{}: {status}", self.name);
    }

    /// Sends SIGTERM, and expects exit code 0.
    pub async fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        self.expect_exit(0).await;
    }

    pub async fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.wait().await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let output = self.stdout() + &self.stderr();
            let skipped = output.lines().count().saturating_sub(LINES_ON_FAILURE);
            eprintln!("---- {} ({skipped} earlier lines left out)", self.name);
            for line in output.lines().skip(skipped) {
                eprintln!("{line:.600}");
            }
        }
    }
}
