//! What the overview says of a consumer in trouble, and that `redrive doctor` says the same.

use super::Console;
use crate::support::*;

/// Waits for the worst consumer's row to have this health, and these words in its verdict.
async fn verdict(console: &Console, health: &str, words: &str) -> Value {
    eventually_some(&format!("the verdict {health}: {words}"), async || {
        let row = console.get("consumers").await[0].take();
        println!("{} {}", row["health"], row["verdict"]);
        (row["health"] == health && row["verdict"].as_str().unwrap().contains(words)).then_some(row)
    })
    .await
}

async fn expect_the_same_of_doctor(rig: &Rig, row: &Value) {
    let found = rig.redrive(&["doctor", "--window", "3s", "--json"]).exits(3).await.json_lines().remove(0);
    assert_fields(&found, json!({"health": row["health"], "verdict": row["verdict"]}));
}

#[tokio::test]
async fn a_consumer_that_gives_up_on_everything_is_a_warning_and_has_no_acks() {
    for kind in ["rejects", "terminates", "exhausts"] {
        let rig = Rig::with_consumer(json!({"max_deliver": 3})).await;
        let (_watcher, console) = (rig.watcher().start().await, Console::of(&rig, &[]).await);
        rig.app.answer(|_| Reply::status(422));
        let _workers = match kind {
            "rejects" => (Some(rig.sidecar().start().await), None),
            "terminates" => (None, Some(rig.workers().answering(|_| Some("+TERM")).start(1))),
            _ => (None, Some(rig.workers().answering(|_| Some("-NAK")).start(1))),
        };
        let _traffic = rig.publisher(SUBJECT, 5);
        let row = verdict(&console, "warning", "gives up on every message").await;
        assert!(row["rates"]["acks"] == 0.0 && row["rates"]["given_up"].as_f64() > Some(0.0), "{kind}: {row}");
        expect_the_same_of_doctor(&rig, &row).await;
    }
}

#[tokio::test]
async fn an_app_that_is_down_is_named_although_nothing_waits() {
    let mut rig = Rig::new().await;
    let (_sidecar, console) = (rig.sidecar().start().await, Console::of(&rig, &[]).await);
    verdict(&console, "ok", "is idle").await;
    rig.app.stop().await;
    expect_the_same_of_doctor(&rig, &verdict(&console, "critical", "the app is down").await).await;
    rig.app.start().await;
    verdict(&console, "ok", "is idle").await;
}

#[tokio::test]
async fn a_full_dlq_is_named() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422));
    let _sidecar = rig.sidecar().env("REDRIVE_DLQ_MAX_BYTES", "4KiB").start().await;
    rig.publish("x".repeat(10_000)).await;
    let console = Console::of(&rig, &[]).await;
    expect_the_same_of_doctor(&rig, &verdict(&console, "critical", "is blocked: dlq-full").await).await;
}

#[tokio::test]
async fn an_app_that_hangs_is_not_called_well() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::hang());
    rig.publish("an order").await;
    let _sidecar = rig.sidecar().start().await;
    rig.app.wait_for_requests(1).await;
    verdict(&Console::of(&rig, &[]).await, "measuring", "it has finished nothing").await;
}

#[tokio::test]
async fn a_worker_that_outlasts_ack_wait_is_measured_until_the_cause_shows_and_never_given_up_for_lost() {
    let rig = Rig::with_consumer(json!({"ack_wait": nanos(4000)})).await;
    rig.publish_many("order", 20).await;
    let _workers = rig.workers().taking(5000).start(2);
    rig.wait_for_more_deliveries(0).await;
    let console = Console::of(&rig, &[]).await;
    eventually("the cause", async || {
        let row = console.get("consumers").await[0].take();
        assert!(row["health"] != "ok" && !row.to_string().contains("consumer rm"), "{row}");
        row["findings"][0]["id"] == "ack-wait-too-short"
    })
    .await;
}

#[tokio::test]
async fn retries_behind_a_filter_are_neither_arrivals_nor_acks() {
    let rig = Rig::with_consumer(json!({"filter_subject": SUBJECT})).await;
    let twice = |message: &async_nats::Message| {
        Some(if message.reply.as_ref()?.rsplit('.').nth(4)? == "3" { "+ACK" } else { "-NAK" })
    };
    let _traffic =
        (rig.publisher(SUBJECT, 10), rig.publisher("orders.other", 30), rig.workers().answering(twice).start(2));
    let console = Console::of(&rig, &[]).await;
    let detail = eventually_some("three samples", async || {
        Some(console.get("consumer?stream=ORDERS&consumer=billing").await).filter(|it| it["series"][2].is_object())
    })
    .await;
    for rate in [&detail["rates"]["arrivals"], &detail["rates"]["acks"], &detail["series"][2]["acks"]] {
        assert!((6.0..15.0).contains(&rate.as_f64().unwrap()), "{detail}");
    }
    assert!(detail["series"][0]["acks"].is_null(), "one sample has no rate");
}

#[tokio::test]
async fn a_consumer_that_is_ahead_of_its_stream_is_critical_and_its_sidecar_warns() {
    let mut rig = Rig::new().await;
    rig.publish_many("order", 50).await;
    let mut sidecar = rig.sidecar().start().await;
    rig.wait_until_drained().await;
    rig.server.stop().await;
    rig.server.lose_messages(STREAM);
    rig.start_server().await;
    rig.publish("new").await;
    // Some servers wind it back by themselves.
    if rig.consumer().await["delivered"]["stream_seq"].as_u64()
        > rig.js.stream(STREAM).await["state"]["last_seq"].as_u64()
    {
        let row = verdict(&Console::of(&rig, &[]).await, "critical", "is ahead of its stream").await;
        expect_the_same_of_doctor(&rig, &row).await;
        sidecar.wait_for_log("new ones are skipped").await;
    } else {
        rig.app.wait_for_requests(51).await;
    }
}

#[tokio::test]
async fn a_filter_or_a_start_that_leaves_messages_unread_is_a_warning() {
    let rig = Rig::with_consumer(json!({"filter_subject": SUBJECT})).await;
    let console = Console::of(&rig, &[]).await;
    rig.js
        .add_consumer(
            STREAM,
            "later",
            json!({"deliver_policy": "by_start_time", "opt_start_time": "2200-01-01T00:00:00Z"}),
        )
        .await;
    verdict(&console, "warning", "later starts in the future").await;
    rig.js.update_stream(STREAM, json!({"subjects": ["orders.>", "sales.>"]})).await;
    rig.js.add_consumer(STREAM, "audit", json!({"filter_subject": "sales.eu"})).await;
    rig.js.update_stream(STREAM, json!({"subjects": ["orders.>"]})).await;
    verdict(&console, "warning", "audit has a filter that no new message can match").await;
}

#[tokio::test]
async fn of_two_unserved_consumers_the_one_with_more_waiting_is_first() {
    let rig = Rig::with_consumer(json!({"filter_subject": "orders.rare"})).await;
    rig.js.add_consumer(STREAM, "shipping", json!({})).await;
    rig.js.publish("orders.rare", &[], "one").await;
    rig.publish_many("order", 50).await;
    let row = verdict(&Console::of(&rig, &[]).await, "critical", "shipping").await;
    expect_the_same_of_doctor(&rig, &row).await;
}

#[tokio::test]
async fn a_frozen_server_is_away_and_a_mistyped_stream_is_not() {
    let mut rig = Rig::new().await;
    let (console, mistyped) = (Console::of(&rig, &[]).await, Console::of(&rig, &["--stream", "ODERS"]).await);
    assert_contains(&mistyped.call("GET /api/consumers").await.json(422).to_string(), &["no stream ODERS", "ORDERS"]);
    verdict(&console, "ok", "is idle").await;
    rig.server.freeze(true);
    eventually("a 503", async || console.call("GET /api/consumers").await.status == 503).await;
    assert_eq!(console.call("GET /api/entries").await.status, 503);
    rig.server.freeze(false);
    eventually("figures again", async || console.call("GET /api/consumers").await.status == 200).await;
}

#[tokio::test]
async fn what_piles_up_in_the_retry_queue_is_a_warning_and_no_ack() {
    let rig = Rig::new().await;
    let mut turn = 0;
    rig.app.answer(move |_| {
        turn += 1;
        if turn % 2 == 0 { Reply::status(500) } else { Reply::ok() }
    });
    let _sidecar = rig.sidecar().env("REDRIVE_BACKOFF", "10m").start().await;
    let (console, _traffic) = (Console::of(&rig, &[]).await, rig.publisher(SUBJECT, 20));
    let row = verdict(&console, "warning", "more and more wait in the retry queue").await;
    assert!(row["rates"]["acks"].as_f64().unwrap() < 0.8 * row["rates"]["arrivals"].as_f64().unwrap(), "{row}");
    expect_the_same_of_doctor(&rig, &row).await;
}

#[tokio::test]
async fn a_worker_that_never_acks_some_is_not_told_to_fetch_less_or_to_grow() {
    let rig = Rig::with_consumer(json!({"max_deliver": 100, "ack_wait": nanos(5000)})).await;
    let odd_only = |message: &async_nats::Message| {
        (message.reply.as_ref()?.rsplit('.').nth(3)?.parse::<u64>().ok()? % 2 == 1).then_some("+ACK")
    };
    let _traffic = (rig.publisher(SUBJECT, 20), rig.workers().answering(odd_only).start(2));
    let row = verdict(&Console::of(&rig, &[]).await, "warning", "more and more stay unacknowledged").await;
    assert!(!row.to_string().contains("max-pending"), "{row}");
}

#[tokio::test]
async fn workers_that_stop_under_traffic_are_neither_well_nor_too_slow() {
    let rig = Rig::new().await;
    let (_traffic, workers) = (rig.publisher(SUBJECT, 20), rig.workers().start(1));
    let console = Console::of(&rig, &[]).await;
    verdict(&console, "ok", "keeps up").await;
    workers.stop().await;
    verdict(&console, "measuring", "although messages wait").await;
}

#[tokio::test]
async fn one_worker_that_outlasts_ack_wait_is_named_although_nobody_repeats_its_work() {
    let rig = Rig::with_consumer(json!({"ack_wait": nanos(1000)})).await;
    rig.publish("an order").await;
    let console = Console::of(&rig, &[]).await;
    console.get("consumers").await;
    let held = rig.js.pull(STREAM, CONSUMER).await;
    let samples = async || console.get("consumer?stream=ORDERS&consumer=billing").await["series"][2].is_object();
    eventually("three samples", samples).await;
    rig.js.respond(&held, "+ACK").await;
    verdict(&console, "warning", "holds messages for longer than ack_wait").await;
}

#[tokio::test]
async fn a_single_message_that_goes_unread_is_a_warning() {
    let rig = Rig::with_consumer(json!({"filter_subject": SUBJECT})).await;
    rig.publish("an order").await;
    let console = Console::of(&rig, &[]).await;
    console.get("consumers").await;
    rig.js.api("STREAM.PURGE.ORDERS", Value::Null).await;
    verdict(&console, "warning", "has lost messages before it read them").await;
}
