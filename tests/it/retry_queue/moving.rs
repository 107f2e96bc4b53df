//! What moves, what it takes along, and when it comes back.

use std::collections::HashSet;

use async_nats::ConnectOptions;

use super::*;

#[tokio::test]
async fn a_short_wait_with_room_to_spare_moves_nothing() {
    let rig = Rig::new().await;
    fail_the_bad(&rig);
    rig.publish("bad").await;
    rig.publish_many("good", 50).await;
    let _sidecar = rig.sidecar().start().await;
    assert_fields(&rig.only_dead_letter().await, json!({"attempts": 5}));
    assert_eq!(moves(&rig).await, 0);
}

#[tokio::test]
async fn a_retry_is_the_same_message_and_never_early() {
    let rig = Rig::empty("max_payload: 65536", ConnectOptions::new()).await;
    rig.create(with_limits(), json!({})).await;
    fail_the_bad(&rig);
    // The larger one is stored in parts.
    let bodies = [10, 65_400].map(|size| Vec::from_iter(b"bad".iter().copied().chain((0..=255).cycle().take(size))));
    for body in &bodies {
        rig.js.publish(SUBJECT, &[("Tenant", "acme"), ("Tenant", "zenith")], body.clone()).await;
    }
    let _sidecar = rig.sidecar().args(&["--max-attempts", "3"]).env("REDRIVE_BACKOFF", "1s,2s").start().await;
    rig.wait_until_settled().await;

    for entry in rig.wait_for_dead_letters(2).await {
        assert_fields(&entry, json!({"reason": "failed", "error": "no rate", "attempts": 3, "replays": 0}));
    }
    assert_eq!((rig.deliveries().await, rig.js.message_count(STREAM).await), (2, 2));
    for body in bodies {
        let mut tries = Vec::from_iter(rig.app.requests().into_iter().filter(|request| request.body == body));
        let attempts = Vec::from_iter(tries.iter_mut().map(|one| one.headers.remove("redrive-attempt").unwrap()));
        assert_eq!(attempts, ["1", "2", "3"]);
        for (pair, step) in tries.windows(2).zip([1, 2]) {
            assert_eq!(pair[0].headers, pair[1].headers);
            assert!(pair[1].at - pair[0].at >= Duration::from_secs(step));
        }
    }
}

#[tokio::test]
async fn long_waits_do_not_fill_max_ack_pending() {
    for batch in [1, 8] {
        let rig = Rig::with_consumer(json!({"max_ack_pending": 20})).await;
        rig.app.answer_each(|body| if body.starts_with("bad") { 500 } else { 200 });
        for number in 0..300 {
            rig.publish(format!("{} {number}", if number % 5 == 0 { "bad" } else { "good" })).await;
        }
        let _sidecar = rig.batching(batch).env("REDRIVE_BACKOFF", "3d").start().await;
        rig.wait_until_drained().await;
        assert_eq!((rig.js.message_count(RETRY).await, rig.app.tries().len()), (60, 300));
        wait_for_status_to_count(&rig, 60).await;
    }
}

#[tokio::test]
async fn max_ack_pending_1_keeps_the_order() {
    let rig = Rig::with(with_limits(), json!({"max_ack_pending": 1})).await;
    rig.app.answer(|request| Reply::status(if request.body == "order 0" && request.nth < 3 { 500 } else { 200 }));
    rig.publish_many("order", 2).await;
    let _sidecar = rig.sidecar().start().await;
    rig.expect_all_processed().await;
    let bodies = Vec::from_iter(rig.app.tries().into_iter().map(|(body, _)| body));
    assert_eq!(bodies, ["order 0", "order 0", "order 0", "order 1"]);
    assert_eq!(moves(&rig).await, 0);
}

#[tokio::test]
async fn restarts_bring_no_retry_forward() {
    let rig = Rig::new().await;
    rig.app.answer(|request| match request.text() {
        "bad" => Reply::status(500),
        "busy" => Reply::status(429).header("retry-after", "500"),
        _ => Reply::ok(),
    });
    for body in ["bad", "busy", "good"] {
        rig.publish(body).await;
    }
    for round in 0..4 {
        let mut sidecar = rig.sidecar().env("REDRIVE_BACKOFF", "1h").start().await;
        rig.publish_many("good", 20).await;
        rig.wait_until_drained().await;
        if round % 2 == 0 { sidecar.kill().await } else { sidecar.stop().await }
    }
    assert_eq!((rig.app.attempts("bad"), rig.app.attempts("busy"), moves(&rig).await), (vec![1], vec![1], 2));

    rig.app.answer(|_| Reply::ok());
    let _sidecar = rig.sidecar().start().await;
    send_retries_now(&rig).await;
    rig.expect_all_processed().await;
    assert_eq!((rig.app.attempts("bad"), rig.app.attempts("busy")), (vec![1, 2], vec![1, 1]));
}

#[tokio::test]
async fn of_several_sidecars_one_sends_each_retry() {
    let rig = Rig::with(with_limits(), json!({})).await;
    rig.app
        .answer(|request| Reply::status(if request.text().starts_with("bad") && request.nth < 3 { 500 } else { 200 }));
    let mut processes = vec![rig.watcher().start().await];
    for _ in 0..3 {
        processes.push(rig.sidecar().env("REDRIVE_BACKOFF", "500ms").start().await);
    }
    for number in 0..100 {
        rig.publish(format!("bad {number}")).await;
        rig.publish(format!("good {number}")).await;
    }
    rig.expect_all_processed().await;
    let ids = HashSet::<String>::from_iter(rig.app.requests().iter().map(|one| one.header("redrive-id").to_owned()));
    assert_eq!((rig.app.requests().len(), ids.len()), (400, 200));
    assert_ne!(moves(&rig).await, 0);
}

#[tokio::test]
async fn a_retry_after_is_cut_to_the_longest_backoff_and_that_is_logged() {
    for (backoff, cap, hours) in [("1s", "10m", 0), ("1s,2d", "2d", 48)] {
        let rig = Rig::new().await;
        rig.app.answer(|_| Reply::status(503).header("retry-after", "9999999"));
        rig.publish("order").await;
        let mut sidecar = rig.sidecar().env("REDRIVE_BACKOFF", backoff).start().await;
        assert_contains(&sidecar.wait_for_log("Retry-After of").await, &[&format!("cut to {cap}"), "REDRIVE_BACKOFF"]);
        wait_for_retries(&rig, 1).await;
        let entry = rig.redrive(&["retry", "ls", "--json"]).exits(0).await.report();
        let [due, moved] =
            ["due", "died"].map(|name| entry[name].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
        assert_eq!((due.duration_since(moved).as_mins() + 1) / 60, hours);
    }
}

#[tokio::test]
async fn a_stop_spends_no_attempt() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(503));
    rig.publish("order").await;
    for _ in 0..3 {
        let (seen, mut sidecar) = (rig.app.requests().len(), rig.sidecar().start().await);
        rig.app.wait_for_requests(seen + 1).await;
        sidecar.stop().await;
    }
    rig.app.answer(|_| Reply::ok());
    let _sidecar = rig.sidecar().start().await;
    rig.expect_all_processed().await;
    assert_eq!(HashSet::from_iter(rig.app.attempts("order")), HashSet::from([1]));
}

#[tokio::test]
async fn a_cluster_carries_retries_without_resetting_the_stream() {
    let (cluster, app) = (Cluster::new().await, App::unix().await);
    let js = cluster.connect(0).await;
    js.add_stream(STREAM, "orders.>", json!({"max_msgs": 1000, "num_replicas": 3})).await;
    js.add_consumer(STREAM, CONSUMER, json!({})).await;
    app.answer(|request| Reply::status(if request.nth == 1 { 500 } else { 200 }));
    let run = Redrive::new(&["run", "--stream", STREAM, "--consumer", CONSUMER, "--app", &app.url()]);
    let _sidecar = run.env("NATS_URL", cluster.nodes[0].url()).start().await;
    eventually("a retry to move", async || {
        js.publish(SUBJECT, &[], format!("order {}", app.requests().len())).await;
        js.stream(RETRY).await["state"]["last_seq"] != 0
    })
    .await;
    eventually("the retries to be sent", async || js.message_count(RETRY).await == 0).await;
    assert!(cluster.nodes.iter().all(|node| !node.log().contains("Resetting stream cluster state")));
}

/// On 2.10 the replicas of a work queue may disagree on such an expectation, and then drift apart.
#[tokio::test]
async fn a_due_retry_expects_nothing_of_its_subject() {
    let rig = Rig::with(with_limits(), json!({})).await;
    fail_the_bad(&rig);
    let _sidecar = rig.sidecar().start().await;
    let mut promotions = rig.js.tap("redrive.replay.ORDERS.billing.1.live").await;
    rig.publish("bad").await;
    let headers = promotions.next().await.headers.unwrap();
    assert!(headers.get("Nats-Msg-Id").is_some() && headers.get("Nats-Expected-Last-Subject-Sequence").is_none());
}
