//! Messages near `max_payload`, across a leaf node, which hangs up when it is sent more than that.

use futures_util::StreamExt;

use super::*;
use crate::permissions::{Rights, SCOPED};

const LARGE: usize = 900_000;

struct Pair {
    hub: Rig,
    leaf: Server,
    _port: Port,
}

impl Pair {
    async fn new(stream: Value) -> Self {
        Self::with_hub(stream, "").await
    }

    /// `watch` on the leaf has the released rights, and whoever does not log in has all.
    async fn with_hub(stream: Value, more: &str) -> Self {
        let port = Port::reserve();
        let config =
            format!("jetstream {{ store_dir: store, domain: hub }}\nleafnodes {{ listen: \"{}\" }}", port.address);
        let hub = Rig::empty(&format!("{config}\n{more}"), ConnectOptions::new()).await;
        hub.create(stream, json!({"max_deliver": 1})).await;
        hub.redrive(&["setup"]).exits(0).await;
        let rights = Rights::Released.of("watch", SCOPED).await.replace("$JS.API", "$JS.hub.API");
        let users = format!("{{ user: admin, password: x }}\n{{ user: watch, password: x\n{rights} }}");
        let remotes = format!("leafnodes {{ remotes: [{{ url: \"nats://{}\" }}] }}", port.address);
        let login = format!("no_auth_user: admin\nauthorization {{ users: [{users}] }}");
        let leaf = Server::with_config(&format!("jetstream: disabled\n{remotes}\n{login}")).await;
        let probe = JetStream::connect(&leaf.url(), ConnectOptions::new()).await.client;
        eventually("the leaf node to join", async || probe.request("$JS.hub.API.INFO", "".into()).await.is_ok()).await;
        Self { hub, leaf, _port: port }
    }

    fn on_leaf(&self, command: Redrive) -> Redrive {
        command.env("NATS_URL", self.leaf.url()).env("REDRIVE_JS_DOMAIN", "hub")
    }

    fn cuts(&self) -> usize {
        self.leaf.log().matches("maximum payload exceeded").count()
    }

    /// Older leaf nodes may take an answer that is too large.
    fn is_cut(&self) -> bool {
        self.cuts() > 0 || self.hub.js.client.is_server_compatible(2, 15, 0)
    }

    /// A large message between two small ones, all exhausted.
    async fn exhaust_three(&self) {
        for body in ["before".into(), "x".repeat(LARGE), "after".into()] {
            self.hub.js.publish(SUBJECT, &[("Trace", "1")], body).await;
            self.hub.js.exhaust(STREAM, CONSUMER).await;
        }
    }

    async fn dead_letters(&self, count: usize) -> Vec<Value> {
        let mut dead = self.hub.wait_for_dead_letters(count).await;
        dead.sort_by_key(|entry| entry["sequence"].as_u64());
        dead
    }
}

#[tokio::test]
async fn a_large_message_is_captured_by_a_consumer_or_by_direct_get() {
    for stream in [json!({}), json!({"retention": "workqueue", "allow_direct": true})] {
        let pair = Pair::new(stream).await;
        let _watcher = pair.on_leaf(pair.hub.watcher()).start().await;
        pair.exhaust_three().await;
        let dead = pair.dead_letters(3).await;
        let show = ["dlq", "show", &dead[1]["entry"].to_string(), "--json"];
        let shown = pair.on_leaf(pair.hub.redrive(&show)).exits(0).await.json_lines().remove(0);
        assert_fields(&shown, json!({"data": "x".repeat(LARGE), "headers": {"Trace": ["1"]}, "subject": SUBJECT}));
        assert_eq!(pair.cuts(), 0);
        let consumers = async || pair.hub.js.api("CONSUMER.NAMES.ORDERS", json!({})).await["consumers"].clone();
        eventually("no consumer to be left behind", async || consumers().await == json!([CONSUMER])).await;
    }
}

#[tokio::test]
async fn where_no_other_read_is_allowed_a_large_message_is_tried_once() {
    let pair = Pair::new(json!({})).await;
    pair.exhaust_three().await;
    let watcher = pair.on_leaf(pair.hub.watcher()).args(SCOPED).env("NATS_TIMEOUT", "2s");
    let mut watcher = watcher.env("NATS_USER", "watch").env("NATS_PASSWORD", "x").start().await;
    let missing: Vec<_> = pair.dead_letters(3).await.iter().map(|entry| entry["payload_missing"].clone()).collect();
    let is_cut = pair.is_cut();
    assert_eq!((json!(missing), pair.cuts()), (json!([false, is_cut, false]), usize::from(is_cut)));
    if is_cut {
        assert_contains(&watcher.wait_for_log("too large").await, &["WARN", "raise max_payload on the leaf node"]);
    }
}

/// Released versions stored an entry whole for as long as it fitted `max_payload`.
#[tokio::test]
async fn a_large_entry_that_is_stored_whole_is_exported_and_replayed() {
    let pair = Pair::new(json!({})).await;
    let fields = [
        ("Format", "1"),
        ("Reason", "rejected"),
        ("Group", "4795f72e"),
        ("Died", "2026-01-02T00:00:00Z"),
        ("Attempts", "1"),
        ("Replays", "0"),
        ("Stream", STREAM),
        ("Consumer", CONSUMER),
        ("Sequence", "7"),
        ("Published", "2026-01-01T00:00:00Z"),
        ("Subject", SUBJECT),
        ("Size", &LARGE.to_string()),
    ]
    .map(|(name, value)| (format!("Redrive-{name}"), value.to_owned()));
    let fields: Vec<(&str, &str)> = fields.iter().map(|(name, value)| (&**name, &**value)).collect();
    pair.hub.js.publish("redrive.dlq.ORDERS.billing.7.0", &fields, "x".repeat(LARGE)).await;

    let export = pair.on_leaf(pair.hub.redrive(&["dlq", "export"])).exits(0).await.json_lines();
    assert_eq!(export[0]["data"], "x".repeat(LARGE));
    let _sidecar = pair.on_leaf(pair.hub.sidecar()).start().await;
    pair.hub.app.answer(|_| Reply::status(422));
    assert_fields(&pair.on_leaf(pair.hub.replay(&["--all"])).exits(3).await.totals(), json!({"failed": 1}));
    pair.hub.app.answer(|_| Reply::ok());
    assert_fields(&pair.on_leaf(pair.hub.replay(&["--all"])).exits(0).await.totals(), json!({"processed": 1}));
    pair.hub.expect_nothing_stored().await;
    assert_eq!((pair.hub.app.attempts(&"x".repeat(LARGE)).len(), pair.cuts()), (2, 0));
}

/// An ack from before a reconnect is sent only once the stream is known to be the same.
#[tokio::test]
async fn a_large_message_that_was_in_flight_over_a_reconnect_is_acknowledged() {
    let (mut pair, gate) = (Pair::new(json!({})).await, Gate::default());
    let held = gate.clone();
    pair.hub.app.answer(move |_| Reply::ok().when(&held));
    pair.hub.publish("x".repeat(LARGE)).await;
    let mut sidecar = pair.on_leaf(pair.hub.sidecar()).start().await;
    pair.hub.app.wait_for_requests(1).await;
    pair.leaf.stop().await;
    pair.leaf.start().await;
    sidecar.wait_for_log("reconnected to NATS").await;
    gate.open();
    pair.hub.expect_all_processed().await;
    assert_eq!((pair.hub.app.requests().len(), pair.cuts()), (1, 0));
}

#[tokio::test]
async fn the_search_for_stranded_messages_steps_over_a_large_one_and_reads_no_live_one() {
    let pair = Pair::new(json!({"retention": "workqueue"})).await;
    pair.exhaust_three().await;
    pair.hub.js.api("STREAM.PURGE.REDRIVE_ADVISORIES", json!({})).await;
    pair.hub.publish("y".repeat(LARGE)).await;
    let mut watcher = pair.on_leaf(pair.hub.watcher()).start().await;
    watcher.wait_for_log("found 3 messages stranded").await;
    let missing: Vec<_> = pair.dead_letters(3).await.iter().map(|entry| entry["payload_missing"].clone()).collect();
    assert_eq!((json!(missing), pair.cuts()), (json!([false, pair.is_cut(), false]), usize::from(pair.is_cut())));
}

#[tokio::test]
async fn a_read_that_is_never_answered_is_not_taken_for_a_large_message() {
    // Each read goes astray on the hub, while other calls get through.
    let mapping = r#"mappings { "$JS.hub.API.STREAM.MSG.GET.ORDERS": lost }"#;
    let pair = Pair::with_hub(json!({"retention": "workqueue"}), mapping).await;
    pair.hub.publish("small").await;
    pair.hub.js.exhaust(STREAM, CONSUMER).await;
    pair.hub.publish("y".repeat(LARGE)).await;
    let reads = pair.hub.js.client.subscribe("lost").await.unwrap();
    let _watcher = pair.on_leaf(pair.hub.watcher()).env("NATS_TIMEOUT", "2s").start().await;
    within("a second read", reads.skip(1).next()).await.unwrap();
    assert!(pair.hub.dead_letters().await.is_empty());
}
