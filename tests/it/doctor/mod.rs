//! `redrive doctor`, on consumers that native workers serve. Each scenario is lopsided,
//! so that it reads the same on a busy machine.

mod access;
mod alarms;
mod commands;
mod findings;
mod fixing;
mod measures;

use std::process::{Command, Stdio};

use crate::support::*;

/// Runs the real `nats` CLI, away from the user's contexts, and returns what it printed.
pub async fn nats(rig: &Rig, args: &[&str]) -> String {
    let binary = std::env::var_os("NATS_CLI_BIN").filter(|path| !path.is_empty()).unwrap_or_else(|| "nats".into());
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(binary);
    command.env_clear().env("HOME", home.path()).envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.args(["--server", &rig.server.url()]).args(args).stdin(Stdio::null());
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap();
    let output = output.expect("cannot start the nats CLI; try `make test`");
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "nats {args:?}: {printed}");
    printed
}

/// Runs a `nats` command that doctor printed.
pub async fn run_printed(rig: &Rig, command: &str) {
    let words = command.strip_prefix("nats ").expect(command).split_whitespace();
    nats(rig, &words.chain(["--force"]).collect::<Vec<_>>()).await;
}

fn doctor(rig: &Rig) -> Redrive {
    rig.redrive(&["doctor", "--window", "3s", "--json"])
}

/// The line for the usual consumer.
async fn diagnose(rig: &Rig) -> Diagnosis {
    Diagnosis::from(doctor(rig).args(&["--stream", STREAM, "--consumer", CONSUMER])).await
}

struct Diagnosis(Value);

impl Diagnosis {
    /// Expects one line, and the exit code that goes with it.
    async fn from(command: Redrive) -> Self {
        let mut process = command.spawn();
        let code = process.wait().await.code();
        let [line] = process.json_lines().try_into().expect("one line");
        // Shown only if the test fails.
        println!("{line}");
        let diagnosis = Self(line);
        let unproven = diagnosis.0.get("verify").is_some_and(|verify| verify["verdict"] != "proven");
        assert_eq!(code, Some(if diagnosis.alarms().is_empty() && !unproven { 0 } else { 3 }));
        diagnosis
    }

    fn findings(&self) -> &[Value] {
        self.0["findings"].as_array().unwrap()
    }

    /// The findings above `info`.
    fn alarms(&self) -> Vec<&str> {
        let above = self.findings().iter().filter(|finding| finding["severity"] != "info");
        above.map(|finding| finding["id"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn expect(&self, id: &str, severity: &str) -> &Value {
        let found = self.findings().iter().find(|finding| finding["id"] == id && finding["severity"] == severity);
        let Some(found) = found else { panic!("no {severity} {id}") };
        assert!(!text(found, "evidence").is_empty() && !text(found, "fix").is_empty(), "{found}");
        found
    }

    #[track_caller]
    fn expect_no(&self, id: &str) {
        assert!(self.findings().iter().all(|finding| finding["id"] != id), "{id} was found");
    }

    #[track_caller]
    fn expect_no_alarm(&self) {
        assert_eq!(self.alarms(), [""; 0]);
    }

    #[track_caller]
    fn number(&self, pointer: &str) -> f64 {
        self.0.pointer(pointer).and_then(Value::as_f64).expect(pointer)
    }

    /// Loose, because the mistakes that the tests look for are off by several times.
    #[track_caller]
    fn expect_rate(&self, name: &str, about: f64) {
        let rate = self.number(&format!("/rates/{name}"));
        assert!((0.6 * about..=1.5 * about).contains(&rate), "{name} is {rate}, not about {about}");
    }
}

#[track_caller]
fn text<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().expect(field)
}

/// 100 arrive a second, and one worker clears 20 at most.
async fn overload(rig: &Rig) -> (Traffic, Traffic) {
    let traffic = (rig.publisher(SUBJECT, 100), rig.workers().taking(50).start(1));
    rig.wait_for_more_deliveries(5).await;
    traffic
}

/// Publishes a message that the workers which it starts fail, ten times a second.
async fn poison(rig: &Rig, subject: &str) -> Traffic {
    rig.js.publish(subject, &[], "poison").await;
    let answer = |message: &async_nats::Message| match message.payload == "poison" {
        true => Some(r#"-NAK {"delay": 100000000}"#),
        false => Some("+ACK"),
    };
    rig.workers().answering(answer).start(8)
}

/// Fills a `max_ack_pending` of 3 with messages that nobody answers, ahead of others.
async fn fill_max_ack_pending(rig: &Rig) -> Traffic {
    rig.publish_many("stuck", 3).await;
    rig.js.pull_many(STREAM, CONSUMER, 3).await;
    rig.publish_many("order", 20).await;
    rig.workers().start(2)
}
