//! `redrive demo`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::console::Console;
use crate::support::*;

/// A place for the demo's files, and a `nats-server` that notes its process id.
struct DemoDirs {
    bin: TempDir,
    tmp: TempDir,
}

impl DemoDirs {
    fn new() -> Self {
        let (bin, tmp) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let script = bin.path().join("nats-server");
        let text = "#!/bin/sh\necho $$ >\"$0.pid\"\nPATH=$REAL_PATH exec \"$REAL_SERVER\" \"$@\"\n";
        fs::write(&script, text).unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        Self { bin, tmp }
    }

    fn demo(&self) -> Redrive {
        Redrive::new(&["demo"])
            .env("TMPDIR", self.tmp.path())
            .env("REAL_SERVER", Server::binary())
            .env("REAL_PATH", std::env::var_os("PATH").unwrap_or_default())
    }

    fn server(&self) -> Option<Pid> {
        let pid = fs::read_to_string(self.bin.path().join("nats-server.pid")).ok()?;
        pid.trim().parse().ok().map(Pid::from_raw)
    }

    fn assert_clean(&self) {
        let server = self.server().expect("a server to have been started");
        assert!(kill(server, None).is_err(), "the server is still running");
        assert_eq!(fs::read_dir(&self.tmp).unwrap().count(), 0, "files are left");
    }
}

#[tokio::test]
async fn it_shows_dead_letters_and_cleans_up() {
    let dirs = DemoDirs::new();
    let demo = dirs.demo().env("NATS_SERVER_BIN", dirs.bin.path().join("nats-server"));
    let demo = demo.exits(0).await;
    assert_contains(
        &demo.stdout(),
        &["rejected", "failed", "200 were billed, and 0 became dead letters", "2 selected: 2 processed"],
    );
    dirs.assert_clean();
}

#[tokio::test]
async fn it_finds_a_server_on_the_path_and_cleans_up_when_interrupted() {
    let dirs = DemoDirs::new();
    let mut demo = dirs.demo().env("PATH", dirs.bin.path()).spawn();
    eventually("the demo to start its server", async || dirs.server().is_some()).await;
    demo.signal(Signal::SIGINT);
    demo.wait().await;
    assert!(!demo.stdout().contains("2 selected: 2 processed"), "it ran to its end");
    dirs.assert_clean();
}

#[tokio::test]
async fn with_console_it_prints_a_working_link_keeps_publishing_and_cleans_up() {
    let dirs = DemoDirs::new();
    let mut console = Console::start(dirs.demo().env("PATH", dirs.bin.path()).args(&["--console"])).await;
    assert_contains(&console.get("entries").await.to_string(), &["billing", "rejected"]);
    eventually("live traffic", async || {
        let rows = console.get("consumers").await;
        rows.as_array().unwrap().iter().any(|row| row["rates"]["arrivals"].as_f64() > Some(0.0))
    })
    .await;
    console.process.stop().await;
    dirs.assert_clean();
}

#[tokio::test]
async fn with_no_server_it_says_how_to_get_one() {
    let dirs = DemoDirs::new();
    let failed = dirs.demo().env("PATH", dirs.tmp.path()).exits(1).await;
    assert_contains(&failed.stderr(), &["nats-server", "NATS_SERVER_BIN"]);
}
