//! Order within a key, with one sidecar.

use super::*;

#[tokio::test]
async fn each_key_keeps_its_order_through_retries_in_any_batch() {
    for batch in ["1", "16"] {
        let (rig, ledger, mut random) = (Rig::new().await, Ledger::default(), fastrand::Rng::with_seed(1));
        let own = ledger.clone();
        rig.app.answer(move |request| {
            let Ok(items) = serde_json::from_slice::<Vec<Value>>(&request.body) else {
                return if random.u8(..10) == 0 {
                    Reply::status(500)
                } else {
                    (own.accept(request.text()), Reply::ok()).1
                };
            };
            let (failed, accepted): (Vec<_>, Vec<_>) = items.iter().partition(|_| random.u8(..10) == 0);
            accepted.iter().for_each(|item| own.accept(item["data"].as_str().unwrap()));
            Reply::status(207)
                .body(json!({"failed": Vec::from_iter(failed.iter().map(|it| json!({"id": it["id"]})))}).to_string())
        });
        for key in 0..20 {
            publish(&rig, &format!("k{key}"), 0..15).await;
        }
        let _sidecar = ordered(&rig, "key").env("REDRIVE_BATCH", batch).env("REDRIVE_MAX_ATTEMPTS", "0").start().await;
        for key in 0..20 {
            ledger.expect_in_order(&format!("k{key}"), 15).await;
        }
        rig.expect_all_processed().await;
    }
}

#[tokio::test]
async fn a_stuck_key_is_parked_and_goes_on_in_order_after_a_restart() {
    let troubles = [Reply::status(500), Reply::status(503), Reply::hang()];
    for (trouble, is_retried) in troubles.into_iter().zip([true, false, false]) {
        let rig = Rig::with_consumer(json!({"max_ack_pending": 20})).await;
        let ledger = Ledger::serve(&rig.app, move |body| (body == "stuck 0").then(|| trouble.clone()));
        publish(&rig, "stuck", 0..100).await;
        rig.js.publish("orders.stuck", &[], format!("stuck {}100", "0".repeat(900_000))).await;
        publish(&rig, "other", 0..30).await;
        let backoff = if is_retried { "1h" } else { "1s" };
        let run = || ordered(&rig, "key").env("REDRIVE_BACKOFF", backoff).env("REDRIVE_SHUTDOWN_GRACE", "100ms");
        let mut sidecar = run().start().await;
        ledger.expect_in_order("other", 30).await;
        sidecar.stop().await;
        publish(&rig, "stuck", 101..110).await;
        assert!(ledger.of("stuck").is_empty());
        ledger.mend();
        let _sidecar = run().start().await;
        if is_retried {
            wait_for_stuck_key(&rig, "stuck", "retrying").await;
            assert_contains(&rig.redrive(&["retry", "ls"]).exits(0).await.stdout(), &["failed 500", "in turn"]);
            assert_eq!(rig.app.attempts("stuck 0"), [1]);
            rig.redrive(&["retry", "now", "--key", "stuck", "--yes"]).exits(0).await;
        }
        ledger.expect_in_order("stuck", 110).await;
        wait_for_retries(&rig, 0).await;
        rig.expect_all_processed().await;
    }
}

#[tokio::test]
async fn a_dead_letter_lets_its_key_go_on_but_only_once_it_is_stored() {
    let rig = Rig::new().await;
    let ledger = Ledger::serve(&rig.app, |body| (body == "a 0").then(|| Reply::status(500)));
    let mut sidecar = ordered(&rig, "key").start().await;
    rig.js.update_stream(DLQ, json!({"max_bytes": 10})).await;
    publish(&rig, "a", 0..3).await;
    sidecar.wait_for_log("cannot write to the DLQ").await;
    publish(&rig, "b", 0..3).await;
    ledger.expect_in_order("b", 3).await;
    assert!(ledger.of("a").is_empty());
    rig.js.update_stream(DLQ, json!({"max_bytes": -1})).await;
    assert_eq!(ledger.wait_for("a", 2).await, [1, 2]);
    assert_fields(&rig.only_dead_letter().await, json!({"key": "a", "attempts": 5}));
}

#[tokio::test]
async fn busy_answers_never_count_against_a_message_with_others_behind_it() {
    let rig = Rig::new().await;
    let ledger = Ledger::serve(&rig.app, |body| (body == "a 0").then(|| Reply::status(503)));
    let _sidecar = ordered(&rig, "key").env("REDRIVE_MAX_ATTEMPTS", "1").start().await;
    publish(&rig, "a", 0..2).await;
    let mut number = 0;
    eventually("many refusals", async || {
        publish(&rig, "b", [number]).await;
        number += 1;
        rig.app.attempts("a 0").len() > 8
    })
    .await;
    ledger.mend();
    ledger.expect_in_order("a", 2).await;
}

#[tokio::test]
async fn giving_up_a_head_lets_the_rest_go_and_so_does_a_sidecar_without_order() {
    let rig = Rig::new().await;
    let ledger = Ledger::serve(&rig.app, |body| body.ends_with(" 0").then(|| Reply::status(500)));
    let mut sidecar = ordered(&rig, "key").env("REDRIVE_BACKOFF", "1h").start().await;
    publish(&rig, "a", 0..3).await;
    publish(&rig, "b", 0..3).await;
    wait_for_retries(&rig, 6).await;
    rig.redrive(&["retry", "give-up", "--key", "a", "--reason", "failed", "--yes"]).exits(0).await;
    assert_eq!(ledger.wait_for("a", 2).await, [1, 2]);
    sidecar.stop().await;

    let now = rig.redrive(&["retry", "now", "--all", "--yes", "--json"]).exits(0).await;
    assert_fields(&now.report(), json!({"moved": 0, "left_in_order": 3}));
    rig.redrive(&["retry", "give-up", "--reason", "failed", "--yes"]).exits(0).await;
    rig.sidecar().start().await.wait_for_log("sends them in no order").await;
    let _sidecar = rig.sidecar().start().await;
    ledger.wait_for("b", 2).await;
}

#[tokio::test]
async fn the_servers_partitions_give_each_sidecar_its_own_keys() {
    let mapping = r#"mappings { "events.*": "orders.{{partition(2,1)}}.{{wildcard(1)}}" }"#;
    let rig = Rig::empty(mapping, async_nats::ConnectOptions::new()).await;
    rig.js.add_stream(STREAM, "orders.>", json!({})).await;
    let mut random = fastrand::Rng::with_seed(1);
    let ledger = Ledger::serve(&rig.app, move |_| (random.u8(..10) == 0).then(|| Reply::status(503)));
    let mut sidecars = Vec::new();
    for partition in 0..2 {
        let own = [
            "--consumer",
            &format!("billing-{partition}"),
            "--filter",
            &format!("orders.{partition}.*"),
            "--create-consumer",
        ];
        sidecars.push(ordered(&rig, "key").env("REDRIVE_KEY_FROM", "subject:3").args(&own).start().await);
    }
    for (number, key) in (0..5).flat_map(|number| (0..20).map(move |key| (number, key))) {
        rig.js.publish(&format!("events.k{key}"), &[], format!("k{key} {number}")).await;
    }
    for key in 0..20 {
        ledger.expect_in_order(&format!("k{key}"), 5).await;
    }
    assert!(statuses(&rig).await.iter().all(|status| status["blocked"].is_null() && status["processed"] != 0));
}

#[tokio::test]
async fn an_outage_that_meets_only_a_few_keys_costs_nothing() {
    let rig = Rig::new().await;
    let ledger = Ledger::serve(&rig.app, |_| Some(Reply::status(500)));
    for key in ["a", "b", "c"] {
        publish(&rig, key, 0..5).await;
    }
    let mut sidecar = ordered(&rig, "key").start().await;
    sidecar.wait_for_log("looks like an outage").await;
    rig.app.wait_for_requests(30).await;
    ledger.mend();
    for key in ["a", "b", "c"] {
        ledger.expect_in_order(key, 5).await;
    }
}

#[tokio::test]
async fn a_sidecar_that_parks_a_long_queue_does_not_take_itself_for_another_worker() {
    let rig = Rig::with_consumer(json!({"max_ack_pending": 100})).await;
    let ledger = Ledger::serve(&rig.app, |body| body.starts_with('a').then(|| Reply::status(503)));
    let sidecar = ordered(&rig, "key").start().await;
    publish(&rig, "a", 0..3000).await;
    publish(&rig, "b", [0]).await;
    ledger.expect_in_order("b", 1).await;
    assert!(sidecar.logged("ERROR").is_empty());
}
