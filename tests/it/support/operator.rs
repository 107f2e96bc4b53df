//! What an operator does with a [`Rig`]'s dead letters.

use serde_json::{Value, json};

use super::process::Process;
use super::{DLQ, Redrive, Reply, Rig, eventually};

pub const REPLAY_STREAM: &str = "REDRIVE_REPLAY";

impl Rig {
    /// Has `order 0`, `order 1` and so on rejected, and returns the sidecar, whose app now accepts everything.
    pub async fn dead_letter_orders(&self, count: usize) -> Process {
        self.app.answer(|_| Reply::status(422).body("old bug"));
        self.publish_many("order", count).await;
        self.dead_letter_published().await
    }

    /// As [`Self::dead_letter_orders`], for what the test has published, with the answers that it has set.
    pub async fn dead_letter_published(&self) -> Process {
        // One at a time, so that entry numbers follow the order of publishing.
        let mut first = self.sidecar().env("REDRIVE_CONCURRENCY", "1").env("REDRIVE_MAX_ATTEMPTS", "1").start().await;
        self.wait_until_drained().await;
        first.stop().await;
        self.app.answer(|_| Reply::ok());
        self.sidecar().start().await
    }

    /// `dlq replay --yes --json`.
    pub fn replay(&self, args: &[&str]) -> Redrive {
        self.redrive(&["dlq", "replay", "--yes", "--json"]).args(args)
    }

    /// `dlq stats --json`.
    pub async fn stats(&self) -> Vec<Value> {
        self.redrive(&["dlq", "stats", "--json"]).exits(0).await.json_lines()
    }

    /// The bodies that the app has got as replays, sorted.
    pub fn replayed(&self) -> Vec<String> {
        let replays = self.app.requests().into_iter().filter(|request| request.header("redrive-replays") != "0");
        let mut bodies: Vec<_> = replays.map(|request| request.text().to_owned()).collect();
        bodies.sort();
        bodies
    }

    pub async fn wait_for_replays(&self, count: usize) {
        eventually(&format!("{count} replays"), async || self.replayed().len() >= count).await;
    }

    pub async fn wait_for_empty_replay_queues(&self) {
        eventually("the replay queues to empty", async || self.js.message_count(REPLAY_STREAM).await == 0).await;
    }

    /// Checks that neither an entry nor a part is left anywhere.
    pub async fn expect_nothing_stored(&self) {
        self.wait_for_empty_replay_queues().await;
        assert_eq!(self.js.message_count(DLQ).await, 0, "{:#?}", self.dead_letters().await);
    }
}

impl Process {
    /// The one object that a command with `--json` prints.
    #[track_caller]
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.stdout()).expect("one JSON object")
    }

    /// What `dlq replay` printed, checked to add up.
    #[track_caller]
    pub fn totals(&self) -> Value {
        let totals = self.report();
        let of = |name: &str| totals[name].as_u64().unwrap_or_else(|| panic!("no {name} in {totals}"));
        assert_eq!(json!(of("processed") + of("failed") + of("remaining")), totals["selected"], "{totals}");
        assert!(of("queued") + of("payload_missing") <= of("remaining"), "{totals}");
        totals
    }
}

/// The bodies of [`Rig::dead_letter_orders`], in the order of [`Rig::replayed`].
pub fn orders(count: usize) -> Vec<String> {
    let mut bodies: Vec<_> = (0..count).map(|number| format!("order {number}")).collect();
    bodies.sort();
    bodies
}

/// One numeric field of each line.
pub fn column(lines: &[Value], field: &str) -> Vec<u64> {
    lines.iter().map(|line| line[field].as_u64().unwrap_or_else(|| panic!("no {field} in {line}"))).collect()
}
