//! `REDRIVE_BATCH` above 1: what a batch holds, and what a 207 does with it.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn a_batch_carries_each_message_whole() {
    let rig = Rig::new().await;
    let text = "\"\\\n\0\u{2028}é";
    rig.js.publish("orders.eu", &[("Tag", "one"), ("Tag", "two")], text).await;
    rig.publish(&b"\xff\x00\xfe"[..]).await;
    rig.publish("").await;
    let mut raw = RawClient::connect(&rig.server).await;
    raw.publish(b"orders.\"\\\xff", b"NATS/1.0\r\nOdd: a\xff\"\x01b\r\n\r\n", b"odd").await;
    let _sidecar = rig.batching(8).env("REDRIVE_CONCURRENCY", "1").start().await;
    rig.expect_all_processed().await;

    let [plain, binary, empty, odd] = &rig.app.items()[..] else { panic!("{:#?}", rig.app.items()) };
    assert_fields(plain, json!({"subject": "orders.eu", "headers": {"Tag": ["one", "two"]}, "data": text}));
    assert_fields(plain, json!({"sequence": 1, "attempt": 1, "replays": 0, "data_base64": null}));
    assert_fields(binary, json!({"data": null, "data_base64": "/wD+", "headers": {}}));
    assert_fields(empty, json!({"data": "", "data_base64": null}));
    assert_fields(odd, json!({"subject": "orders.\"\\%FF", "headers": {"Odd": ["a%FF\"\u{1}b"]}}));
    assert_eq!(rig.app.requests()[0].header("content-type"), "application/json");
}

#[tokio::test]
async fn a_replay_in_a_batch_has_the_id_that_it_had_alone() {
    let rig = Rig::new().await;
    rig.dead_letter_orders(20).await.stop().await;
    let alone = rig.app.requests();
    rig.app.answer(|request| partly(request, |item| (item["data"] == "order 7").then_some(500)));
    let _sidecar = rig.batching(8).start().await;
    assert_fields(&rig.replay(&["--all"]).exits(3).await.totals(), json!({"processed": 19, "failed": 1}));

    let mut items: Vec<_> = rig.app.requests()[20..].iter().flat_map(|request| request.items()).collect();
    items.sort_by_key(|item| item["sequence"].as_u64());
    assert_eq!(items.len(), 20);
    for (item, alone) in items.iter().zip(alone) {
        let (id, published) = (alone.header("redrive-id"), alone.header("redrive-published"));
        assert_fields(item, json!({"id": id, "published": published, "data": alone.text(), "replays": 1}));
    }
    assert_fields(&rig.only_dead_letter().await, json!({"sequence": 8, "replays": 1, "error": "its own error"}));
}

#[tokio::test]
async fn a_lone_message_does_not_wait_for_a_full_batch() {
    let rig = Rig::new().await;
    let _sidecar = rig.batching(100).start().await;
    for count in 1..=3 {
        rig.publish("alone").await;
        rig.app.wait_for_requests(count).await;
    }
    assert_eq!(rig.app.batch_sizes(), [1, 1, 1]);

    // A busy machine delays some of these. A wait for the batch to fill would delay them all.
    eventually("a lone message to reach the app within 50 ms", async || {
        let (count, sent) = (rig.app.requests().len(), Instant::now());
        rig.publish("alone").await;
        rig.app.wait_for_requests(count + 1).await[count].at - sent < Duration::from_millis(50)
    })
    .await;
}

#[tokio::test]
async fn a_batch_never_passes_the_limit() {
    let rig = Rig::new().await;
    rig.publish_many("order", 300).await;
    let _sidecar = rig.batching(7).start().await;
    rig.expect_all_processed().await;
    assert_eq!(rig.app.batch_sizes().into_iter().max(), Some(7));
    assert_eq!(rig.app.items().len(), 300);
}

#[tokio::test]
async fn a_batch_stays_near_one_mebibyte_when_json_escapes_its_bodies() {
    let rig = Rig::new().await;
    for _ in 0..100 {
        rig.publish(vec![0; 20 << 10]).await;
    }
    rig.app.answer(|_| Reply::ok().after(Duration::from_millis(50)));
    let _sidecar = rig.batching(100).env("REDRIVE_CONCURRENCY", "1").start().await;
    rig.expect_all_processed().await;
    let largest = rig.app.requests().iter().map(|request| request.body.len()).max().unwrap();
    assert!(largest <= 3 << 19, "a batch of {largest} bytes");
    assert!(largest > 1 << 19, "the largest batch, of {largest} bytes, came nowhere near the limit");
}

#[tokio::test]
async fn a_207_gives_each_message_the_outcome_of_its_status() {
    let rig = Rig::new().await;
    let mut refused = Vec::new();
    rig.app.answer(move |request| {
        partly(request, |item| match item["data"].as_str().unwrap().parse().ok()? {
            status @ (429u16 | 503) if refused.contains(&status) => None,
            status => {
                refused.push(status);
                Some(status)
            }
        })
    });
    for body in ["400", "413", "422", "500", "404", "302", "429", "503"] {
        rig.publish(body).await;
    }
    rig.publish_many("good", 20).await;
    let _sidecar = rig.batching(32).env("REDRIVE_MAX_ATTEMPTS", "3").start().await;
    rig.wait_until_drained().await;

    let mut dead = rig.wait_for_dead_letters(6).await;
    dead.sort_by_key(|entry| entry["sequence"].as_u64());
    for (index, (entry, status)) in dead.iter().zip([400, 413, 422, 500, 404, 302]).enumerate() {
        let (reason, attempts) = if index < 3 { ("rejected", 1) } else { ("failed", 3) };
        assert_fields(
            entry,
            json!({"status": status, "reason": reason, "attempts": attempts, "error": "its own error"}),
        );
    }
    let mut spared = rig.app.items();
    spared.retain(|item| item["sequence"].as_u64() > Some(6));
    assert_eq!(column(&spared, "attempt"), [1; 24]);
}

#[tokio::test]
async fn a_207_that_is_not_understood_acknowledges_nothing() {
    let bodies = [
        "",
        "not JSON",
        "{}",
        "[[]]",
        r#"{"failed":null}"#,
        r#"{"failed":[ID]}"#,
        r#"{"failed":[{"id":"unknown"}]}"#,
        r#"{"failed":[{"id":ID,"status":200}]}"#,
        r#"{"failed":[{"id":ID,"status":"422"}]}"#,
        r#"{"failed":[]}{"failed":[{"id":ID}]}"#,
        "ENDLESS",
        "CUT",
    ];
    join_all(bodies.map(async |body| {
        let rig = Rig::new().await;
        let mut first = true;
        rig.app.answer(move |request| match body {
            _ if !std::mem::take(&mut first) => Reply::ok(),
            "ENDLESS" => Reply::endless("HTTP/1.1 207 X\r\n\r\n", 1 << 16, Duration::ZERO),
            "CUT" => Reply::raw(b"HTTP/1.1 207 X\r\nContent-Length: 99\r\n\r\n{\"failed\":[]}"),
            _ => Reply::status(207).body(body.replace("ID", &request.items()[0]["id"].to_string())),
        });
        rig.publish_many("order", 8).await;
        let _sidecar = rig.batching(8).start().await;
        rig.expect_all_processed().await;
        assert_eq!(rig.app.items().len(), 8 + rig.app.batch_sizes()[0], "{body}");
    }))
    .await;
}

#[tokio::test]
async fn the_rate_counts_messages() {
    let rig = Rig::new().await;
    let _sidecar = rig.batching(16).env("REDRIVE_RATE", "20/s").start().await;
    // Timed from before the first publish: a slow machine can only add to it, and a slow start does not use it up.
    let start = Instant::now();
    rig.publish_many("order", 40).await;
    rig.expect_all_processed().await;
    let early = rig.app.requests().into_iter().filter(|request| request.at - start < Duration::from_secs(1));
    let early: usize = early.map(|request| request.items().len()).sum();
    assert!(early <= 22, "{early} messages in the first second");
    assert_eq!(rig.app.items().len(), 40);
}

#[tokio::test]
async fn redrive_memory_bounds_batches_of_large_messages() {
    const SIZE: usize = 300 << 10;
    let rig = Rig::with_consumer(json!({"ack_wait": nanos(2000)})).await;
    let gate = Gate::default();
    let reply = Reply::ok().when(&gate);
    rig.app.answer(move |_| reply.clone());
    for _ in 0..20 {
        rig.publish("x".repeat(SIZE)).await;
    }
    let _sidecar = rig.batching(64).env("REDRIVE_MEMORY", "4MiB").start().await;
    rig.js.wait_for_progress_acks(2).await;
    let held = rig.deliveries().await as usize;
    assert!(2 * held * SIZE <= 4 << 20, "{held} messages are held, each twice");
    gate.open();
    rig.expect_all_processed().await;
    // A starved machine can miss so short an `ack_wait`, and then a message comes twice.
    let ids: std::collections::HashSet<String> = rig.app.items().iter().map(|item| item["id"].to_string()).collect();
    assert_eq!(ids.len(), 20);
}

#[tokio::test]
async fn a_subject_in_the_path_is_refused() {
    let rig = Rig::new().await;
    let app = App::tcp().await;
    let refused = rig.batching(2).env("REDRIVE_APP", app.url() + "/{subject}").exits(2).await;
    assert_contains(&refused.stderr(), &["{subject}", "REDRIVE_BATCH"]);
}
