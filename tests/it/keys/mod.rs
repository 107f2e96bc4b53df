//! Keys: where they show, isolation, and order.

mod isolation;
mod order;
mod strict;
mod takeover;
mod tools;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::support::*;

/// The body is `<key> <number>`.
async fn publish(rig: &Rig, key: &str, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        rig.js.publish(&format!("orders.{key}"), &[], format!("{key} {number}")).await;
    }
}

fn keyed(rig: &Rig) -> Redrive {
    rig.sidecar().env("REDRIVE_KEY_FROM", "subject:2")
}

fn ordered(rig: &Rig, order: &str) -> Redrive {
    keyed(rig).env("REDRIVE_ORDER", order)
}

/// An app that keeps, for each key, the numbers that it has accepted.
#[derive(Clone, Default)]
struct Ledger {
    accepted: Arc<Mutex<BTreeMap<String, Vec<u64>>>>,
    is_mended: Arc<AtomicBool>,
}

impl Ledger {
    /// `trouble` answers in its place, until it is mended.
    fn serve(app: &App, mut trouble: impl FnMut(&str) -> Option<Reply> + Send + 'static) -> Self {
        let ledger = Self::default();
        let own = ledger.clone();
        app.answer(move |request| {
            (!own.is_mended.load(Relaxed)).then(|| trouble(request.text())).flatten().unwrap_or_else(|| {
                own.accept(request.text());
                Reply::ok()
            })
        });
        ledger
    }

    fn accept(&self, body: &str) {
        let (key, number) = body.split_once(' ').unwrap();
        self.accepted.lock().unwrap().entry(key.into()).or_default().push(number.parse().unwrap());
    }

    fn mend(&self) {
        self.is_mended.store(true, Relaxed);
    }

    /// Without repeats.
    fn of(&self, key: &str) -> Vec<u64> {
        let mut numbers = self.accepted.lock().unwrap().get(key).cloned().unwrap_or_default();
        let mut seen = std::collections::HashSet::new();
        numbers.retain(|number| seen.insert(*number));
        numbers
    }

    async fn wait_for(&self, key: &str, count: usize) -> Vec<u64> {
        eventually(&format!("{count} messages of {key}"), async || self.of(key).len() >= count).await;
        self.of(key)
    }

    async fn expect_in_order(&self, key: &str, count: u64) {
        assert_eq!(self.wait_for(key, count as usize).await, Vec::from_iter(0..count), "{key}");
    }
}

async fn statuses(rig: &Rig) -> Vec<Value> {
    rig.redrive(&["status", "--json"]).exits(0).await.json_lines()
}

async fn wait_for_stuck_key(rig: &Rig, key: &str, reason: &str) {
    let names_it =
        |status: &Value| status["stuck_keys"][0]["key"] == key && status["stuck_keys"][0]["reason"] == reason;
    eventually(&format!("{key} to be stuck"), async || statuses(rig).await.iter().any(names_it)).await;
}

async fn wait_for_retries(rig: &Rig, count: u64) {
    eventually(&format!("{count} waiting retries"), async || rig.js.message_count(RETRY).await == count).await;
}
