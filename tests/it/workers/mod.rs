//! `once` and `lines`.

mod lines;
mod once;
mod processes;

use tempfile::TempDir;

use crate::support::*;

/// Reads lines, and runs what follows with `$id` and `$data`.
const EACH_LINE: &str = r#"say() { printf '{"id":"%s","status":%s%s}\n' "$id" "$1" "$2"; }
while read -r line; do id=${line#*'"id":"'}; id=${id%%'"'*}; data=${line#*'"data":"'}; data=${data%'"}'};"#;

struct Shop {
    rig: Rig,
    folder: TempDir,
}

impl Shop {
    async fn new() -> Self {
        Self { rig: Rig::new().await, folder: tempfile::tempdir().unwrap() }
    }

    /// The script has `$DIR` to write in.
    fn once(&self, script: &str) -> Redrive {
        let run = self.rig.redrive(&["run", "--stream", STREAM, "--consumer", CONSUMER, "--backoff", "50ms"]);
        run.env("REDRIVE_EXEC", script).env("DIR", self.folder.path()).env("PATH", "/usr/bin:/bin")
    }

    fn lines(&self, script: &str) -> Redrive {
        self.once(&format!("{EACH_LINE} {script}; done")).env("REDRIVE_PROTOCOL", "lines")
    }

    fn written(&self, name: &str) -> Vec<String> {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    async fn wait_for_written(&self, name: &str, count: usize) -> Vec<String> {
        eventually(&format!("{count} lines in {name}"), async || self.written(name).len() >= count).await;
        self.written(name)
    }

    async fn publish(&self, bodies: &[&'static str]) {
        for body in bodies {
            self.rig.publish(*body).await;
        }
    }

    /// By sequence.
    async fn dead(&self, count: usize) -> Vec<Value> {
        self.rig.wait_until_settled().await;
        let mut dead = self.rig.wait_for_dead_letters(count).await;
        dead.sort_by_key(|entry| entry["sequence"].as_u64());
        dead
    }
}
