//! `redrive console`. The tests in `browser` need Chromium, and are run by `make test-browser`.

mod api;
mod browser;
mod guard;
mod hiding;
mod jobs;
mod verdicts;

use crate::support::*;

pub struct Console {
    pub process: Process,
    pub link: String,
    port: Port,
}

/// With a history. A key is held by dead letter 1, and two messages are parked behind it.
async fn hold_a_key(rig: &Rig, secret: &'static str) -> Process {
    rig.redrive(&["setup", "--history", "1d"]).exits(0).await;
    rig.app.answer(move |_| Reply::status(422).body(format!("{secret} error")));
    for order in 1..=3 {
        let body = json!({"order": order, "name": secret}).to_string();
        rig.js.publish(SUBJECT, &[("Tenant", &format!("{secret}-acme")), ("id", secret)], body).await;
    }
    let sidecar = rig.sidecar().env("REDRIVE_KEY_FROM", "header:Tenant").env("REDRIVE_ORDER", "strict").start().await;
    let behind = async || rig.dead_letters().await.first().is_some_and(|entry| entry["waiting_behind"] == 2);
    eventually("two to be parked", behind).await;
    sidecar
}

/// Entry 1 failed, and was rejected when it was replayed.
async fn import_a_failed_replay(rig: &Rig) {
    let entry = json!({
        "stream": STREAM, "consumer": CONSUMER, "subject": SUBJECT, "sequence": 1, "published": null, "data": "order",
        "died": "2026-03-01T09:30:00Z", "reason": "rejected", "status": 422, "error": "no francs", "attempts": 1,
        "replays": 1, "first_cause": {"reason": "failed", "status": 500, "error": r#"{"missing":"price"}"#},
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, entry.to_string()).unwrap();
    rig.redrive(&["dlq", "import", file.path().to_str().unwrap()]).exits(0).await;
}

impl Console {
    async fn of(rig: &Rig, args: &[&str]) -> Self {
        Self::start(rig.redrive(&["console"]).args(args)).await
    }

    pub async fn start(command: Redrive) -> Self {
        let port = Port::reserve();
        let mut process = command.args(&["--listen", &port.address.to_string()]).spawn();
        let link = eventually_some("the console's link", async || {
            assert!(process.is_running(), "the console has ended");
            let stdout = process.stdout();
            let link = stdout.split_inclusive('\n').find(|line| line.starts_with("http://") && line.ends_with('\n'));
            link.map(|link| link.trim().to_owned())
        })
        .await;
        Self { process, link, port }
    }

    fn url(&self, view: &str) -> String {
        format!("http://{}/#/{view}", self.port.address)
    }

    fn bearer(&self) -> String {
        format!("Bearer {}", self.link.split_once("#token=").expect("a token in the link").1)
    }

    /// With only these headers.
    async fn send(&self, line: &str, headers: &[(&str, &str)]) -> Answer {
        http(self.port.address, line, headers, "").await
    }

    async fn call(&self, line: &str) -> Answer {
        self.send(line, &[("authorization", &self.bearer())]).await
    }

    pub async fn get(&self, call: &str) -> Value {
        self.call(&format!("GET /api/{call}")).await.json(200)
    }

    pub async fn post(&self, call: &str) -> Value {
        self.call(&format!("POST /api/{call}")).await.json(200)
    }

    async fn post_json(&self, call: &str, body: Value) -> Answer {
        http(self.port.address, &format!("POST /api/{call}"), &[("authorization", &self.bearer())], &body.to_string())
            .await
    }

    /// Starts what was planned, and returns its last report.
    pub async fn carry_out(&self, plan: &Value) -> Value {
        let job = format!("jobs/{}", plan["id"].as_str().unwrap());
        self.post(&format!("{job}/start")).await;
        eventually_some("the action to end", async || Some(self.get(&job).await).filter(|job| job["state"] == "done"))
            .await
    }
}
