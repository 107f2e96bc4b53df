//! A nats-server of the test's own.

use std::ffi::OsString;
use std::process::Command;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::port::Port;
use super::process::Process;

pub struct Server {
    // Declared first, so that the process ends before its store is removed.
    process: Option<Process>,
    port: Port,
    home: TempDir,
}

impl Server {
    pub fn binary() -> OsString {
        std::env::var_os("NATS_SERVER_BIN").filter(|path| !path.is_empty()).unwrap_or_else(|| "nats-server".into())
    }

    /// A running server with JetStream, and `config` added to its configuration file.
    pub async fn with_config(config: &str) -> Self {
        Self::launch(&format!("jetstream {{ store_dir: store }}\n{config}")).await
    }

    pub async fn without_jetstream() -> Self {
        Self::launch("").await
    }

    async fn launch(config: &str) -> Self {
        let (port, home) = (Port::reserve(), tempfile::tempdir().unwrap());
        let config = format!("listen: \"{}\"\n{config}\n", port.address);
        std::fs::write(home.path().join("nats.conf"), config).unwrap();
        let mut server = Self { process: None, port, home };
        server.start().await;
        server
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.port.address)
    }

    /// Starts a stopped server again, on the same port and store.
    pub async fn start(&mut self) {
        assert!(self.process.is_none(), "the server is already running");
        let mut command = Command::new(Self::binary());
        command.args(["-c", "nats.conf"]).current_dir(&self.home);
        let process = Process::spawn("nats-server".into(), &mut command);
        self.process.insert(process).wait_for_log("Server is ready").await;
    }

    /// Adds to the configuration for the next start. A key that is there already is replaced.
    pub fn configure(&self, config: &str) {
        let path = self.home.path().join("nats.conf");
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap() + config + "\n").unwrap();
    }

    /// As [`Self::configure`], while it runs.
    pub fn reload(&mut self, config: &str) {
        self.configure(config);
        self.process.as_mut().expect("a running server").signal(Signal::SIGHUP);
    }

    /// As a machine that has stalled: its connections stay open.
    pub fn freeze(&mut self, is_frozen: bool) {
        self.process.as_mut().expect("a running server").signal(if is_frozen {
            Signal::SIGSTOP
        } else {
            Signal::SIGCONT
        });
    }

    /// What a power cut can do to blocks that were not synced.
    pub fn lose_messages(&self, stream: &str) {
        assert!(!self.is_running());
        std::fs::remove_dir_all(self.home.path().join(format!("store/jetstream/$G/streams/{stream}/msgs"))).unwrap();
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// What it has logged since its last start.
    pub fn log(&self) -> String {
        self.process.as_ref().expect("a running server").stderr()
    }

    /// Ends it as a crash would.
    pub async fn kill(&mut self) {
        self.process.take().expect("a running server").kill().await;
    }

    /// Shuts down in good order, so that the store is flushed.
    pub async fn stop(&mut self) {
        let mut process = self.process.take().expect("a running server");
        process.signal(Signal::SIGINT);
        process.wait().await;
    }
}
