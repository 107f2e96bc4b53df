//! Headless Chromium, through the `chromedriver` on PATH.

use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::process::Process;
use super::wait::{eventually, eventually_some};
use super::{Port, http};

/// WebDriver's name for an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const DOWNLOADS: &str = "Downloads";
/// While a dialog is open, the rest of the page is out of reach.
const FRONT: &str = "(document.querySelector('dialog[open]') ?? document.body)";

pub struct Browser {
    session: String,
    /// The text last seen, which is printed if the test fails.
    seen: Mutex<String>,
    // Declared before its folder, so that it ends first.
    _driver: Process,
    port: Port,
    home: TempDir,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";

    pub async fn open(url: &str) -> Self {
        let found = Command::new("chromedriver").arg("--version").output();
        found.expect("chromedriver on PATH; install Debian's chromium and chromium-driver");
        let (port, home) = (Port::reserve(), tempfile::tempdir().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", port.address.port())).env("TMPDIR", home.path()).env("HOME", home.path());
        let driver = Process::spawn("chromedriver".into(), &mut command);
        eventually("chromedriver to listen", async || driver.stdout().contains("started successfully")).await;

        let mut args = vec![
            "--headless",
            "--window-size=1280,900",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            // Chromium ends when the pipe closes, so it cannot outlive the driver.
            "--remote-debugging-pipe",
        ];
        // As root, it does not start with its sandbox.
        if home.path().metadata().unwrap().uid() == 0 {
            args.push("--no-sandbox");
        }
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"args": args, "prefs": {"download.default_directory": home.path().join(DOWNLOADS)}},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }}});
        let created = http(port.address, "POST /session", &[], &wanted.to_string()).await.json(200);
        let session = created["value"]["sessionId"].as_str().unwrap().to_owned();
        let browser = Self { session, seen: Mutex::default(), _driver: driver, port, home };
        browser.go(url).await;
        browser
    }

    async fn try_call(&self, path: &str, body: Value) -> Result<Value, Value> {
        let line = format!("POST /session/{}/{path}", self.session);
        let answer = http(self.port.address, &line, &[], &body.to_string()).await;
        let value = answer.json(answer.status)["value"].take();
        if answer.status == 200 { Ok(value) } else { Err(value) }
    }

    async fn call(&self, path: &str, body: Value) -> Value {
        self.try_call(path, body).await.unwrap_or_else(|error| panic!("{path}: {}", error["message"]))
    }

    pub async fn go(&self, url: &str) {
        self.call("url", json!({"url": url})).await;
    }

    pub async fn reload(&self) {
        self.call("refresh", json!({})).await;
    }

    /// As if the window had this width, and the system preferred `light` or `dark`.
    pub async fn emulate(&self, width: u32, scheme: &str) {
        let size = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        for (command, params) in [("Emulation.setDeviceMetricsOverride", size), ("Emulation.setEmulatedMedia", media)] {
            self.call("goog/cdp/execute", json!({"cmd": command, "params": params})).await;
        }
    }

    /// Makes the calls whose URLs match fail, as on a broken network, and lets all others pass.
    pub async fn block(&self, patterns: &[&str]) {
        for (command, params) in [("Network.enable", json!({})), ("Network.setBlockedURLs", json!({"urls": patterns}))]
        {
            self.call("goog/cdp/execute", json!({"cmd": command, "params": params})).await;
        }
    }

    pub async fn set_time_zone(&self, zone: &str) {
        self.call("goog/cdp/execute", json!({"cmd": "Emulation.setTimezoneOverride", "params": {"timezoneId": zone}}))
            .await;
    }

    pub async fn back(&self) {
        self.eval("history.back()").await;
    }

    pub async fn eval(&self, expression: &str) -> Value {
        self.call("execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// The text in front, with each run of white space as one space.
    pub async fn text(&self) -> String {
        let text = self.eval(&format!("{FRONT}.innerText")).await;
        let text = text.as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        self.seen.lock().unwrap().clone_from(&text);
        text
    }

    /// Waits until the text in front holds all of `parts` at once, and returns it.
    pub async fn sees(&self, parts: &[&str]) -> String {
        let holds = |text: &String| parts.iter().all(|part| text.contains(part));
        eventually_some(&format!("the page to show {parts:?}"), async || Some(self.text().await).filter(holds)).await
    }

    /// Acts on the first control with this text, label or name. A page that redraws itself needs another try.
    async fn act(&self, name: &str, verb: &str, body: Value) {
        let find = format!(
            "[...{FRONT}.querySelectorAll('a, button, input, textarea')]
                .find((one) => [one.textContent, one.ariaLabel, one.name].includes({}))",
            json!(name)
        );
        eventually(&format!("to {verb} {name:?}"), async || {
            let found = self.eval(&find).await;
            let Some(id) = found[ELEMENT].as_str() else { return false };
            self.try_call(&format!("element/{id}/{verb}"), body.clone()).await.is_ok()
        })
        .await;
    }

    pub async fn click(&self, name: &str) {
        self.act(name, "click", json!({})).await;
    }

    /// Replaces what a field holds.
    pub async fn fill(&self, name: &str, text: &str) {
        self.act(name, "clear", json!({})).await;
        self.act(name, "value", json!({"text": text})).await;
    }

    pub async fn press(&self, key: &str) {
        let strokes = json!([{"type": "keyDown", "value": key}, {"type": "keyUp", "value": key}]);
        self.call("actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]})).await;
    }

    /// The label or the text of what has the focus.
    pub async fn focused(&self) -> Value {
        self.eval("document.activeElement.ariaLabel ?? document.activeElement.textContent").await
    }

    pub async fn tab_to(&self, name: &str) {
        eventually(&format!("Tab to reach {name:?}"), async || {
            self.press(Self::TAB).await;
            self.focused().await == name
        })
        .await;
    }

    pub async fn downloaded(&self, name: &str) -> Vec<u8> {
        let read =
            async || std::fs::read(self.home.path().join(DOWNLOADS).join(name)).ok().filter(|bytes| !bytes.is_empty());
        eventually_some(&format!("the download of {name}"), read).await
    }

    /// Fails on an uncaught error or a breach of the content security policy. A refused call is neither.
    pub async fn expect_no_errors(&self) {
        let logs = self.call("se/log", json!({"type": "browser"})).await;
        let errors: Vec<_> = logs.as_array().unwrap().iter().filter(|log| log["source"] != "network").collect();
        assert!(errors.is_empty(), "{errors:#?}");
    }

    /// Returns once Chromium has ended, and writes no more to its folder.
    fn quit(&self) -> std::io::Result<()> {
        let mut stream = std::net::TcpStream::connect(self.port.address)?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        let request = format!("DELETE /session/{} HTTP/1.1\r\nHost: {}\r\n\r\n", self.session, self.port.address);
        stream.write_all(request.as_bytes())?;
        stream.read_exact(&mut [0])
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the page, as last read\n{:.2000}", self.seen.lock().unwrap());
        }
        let _ = self.quit();
    }
}
