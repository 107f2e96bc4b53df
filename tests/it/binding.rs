//! Finding the server, the stream and the consumer, and saying what is wrong with them.

use async_nats::ConnectOptions;

use crate::support::*;

#[tokio::test]
async fn one_line_says_what_is_bound_and_the_consumer_is_not_edited() {
    let rig = Rig::with_consumer(json!({"max_deliver": 3, "max_ack_pending": 77, "description": "theirs"})).await;
    let before = rig.consumer().await;
    rig.publish("order").await;
    let mut sidecar = rig
        .sidecar()
        .env("REDRIVE_CREATE_CONSUMER", "true")
        .env("REDRIVE_FILTER", "orders.other")
        .env("REDRIVE_CONCURRENCY", "17")
        .start()
        .await;
    rig.expect_all_processed().await;
    sidecar.stop().await;

    assert_fields(&rig.consumer().await, json!({"config": before["config"], "created": before["created"]}));
    let running = sidecar.logged("running");
    assert_eq!(running.len(), 1);
    let mut running = running[0].clone();
    running["timestamp"].take();
    assert_contains(&running.to_string(), &[STREAM, CONSUMER, "app.sock", "17"]);
    assert_fields(&running, json!({"stream": STREAM, "consumer": CONSUMER, "concurrency": 17, "max_attempts": 3}));
}

#[tokio::test]
async fn a_consumer_is_created_when_asked() {
    let rig = Rig::new().await;
    rig.js.publish("orders.eu", &[], "old").await;
    let _sidecar = rig
        .sidecar()
        .env("REDRIVE_CONSUMER", "fresh")
        .env("REDRIVE_CREATE_CONSUMER", "true")
        .env("REDRIVE_FILTER", "orders.eu")
        .env("REDRIVE_DELIVER", "new")
        .start()
        .await;
    rig.js.publish("orders.us", &[], "filtered out").await;
    rig.js.publish("orders.eu", &[], "wanted").await;
    rig.app.wait_for_requests(1).await;
    rig.js.wait_until_drained(STREAM, "fresh").await;

    let requests = rig.app.requests();
    assert_eq!(Vec::from_iter(requests.iter().map(|request| request.text())), ["wanted"]);
    assert_fields(
        &rig.js.consumer(STREAM, "fresh").await["config"],
        json!({"durable_name": "fresh", "ack_policy": "explicit", "max_deliver": -1, "backoff": null}),
    );
}

#[tokio::test]
async fn a_missing_consumer_is_not_created_and_the_others_are_listed() {
    let rig = Rig::new().await;
    let failed = rig.sidecar().env("REDRIVE_CONSUMER", "biling").exits(1).await;
    assert_contains(&failed.stderr(), &["biling", CONSUMER, "REDRIVE_CREATE_CONSUMER"]);
    assert_eq!(rig.js.stream(STREAM).await["state"]["consumer_count"], 1);
}

#[tokio::test]
async fn a_missing_stream_lists_the_others() {
    let rig = Rig::new().await;
    rig.js.add_stream("PAYMENTS", "payments.>", json!({})).await;
    let failed = rig.sidecar().env("REDRIVE_STREAM", "ODRERS").exits(1).await;
    assert_contains(&failed.stderr(), &["ODRERS", STREAM, "PAYMENTS"]);
}

#[tokio::test]
async fn a_push_consumer_is_refused() {
    let rig = Rig::with_consumer(json!({"deliver_subject": "deliver.billing"})).await;
    let failed = rig.sidecar().exits(1).await;
    assert_contains(&failed.stderr(), &[CONSUMER, "push", "pull"]);
}

#[tokio::test]
async fn an_ack_policy_other_than_explicit_is_refused() {
    let rig = Rig::with_consumer(json!({"ack_policy": "all"})).await;
    rig.publish("order").await;
    let failed = rig.sidecar().exits(1).await;
    assert_contains(&failed.stderr(), &[CONSUMER, "all", "explicit"]);
    assert_eq!(rig.deliveries().await, 0);
}

#[tokio::test]
async fn a_wrong_password_is_named_and_not_shown() {
    let rig = Rig::with_password("right-secret").await;
    let sidecar = rig.sidecar().env("NATS_USER", "worker");
    let failed = sidecar.env("NATS_PASSWORD", "wrong-secret").exits(1).await;
    assert_contains(&failed.stderr(), &["NATS_PASSWORD"]);
    assert!(!failed.stderr().contains("wrong-secret"));
}

#[tokio::test]
async fn a_token_logs_in() {
    let login = ConnectOptions::with_token("sesame".into());
    let rig = Rig::empty("authorization { token: sesame }", login).await;
    rig.create(json!({}), json!({})).await;
    rig.publish("order").await;
    let _sidecar = rig.sidecar().env("NATS_TOKEN", "sesame").start().await;
    assert_eq!(rig.app.wait_for_requests(1).await[0].text(), "order");
}

#[tokio::test]
async fn a_server_without_jetstream_is_named() {
    let (rig, plain) = (Rig::new().await, Server::without_jetstream().await);
    let failed = rig.sidecar().env("NATS_URL", plain.url()).exits(1).await;
    assert_contains(&failed.stderr(), &["JetStream", "-js"]);
}

#[tokio::test]
async fn a_server_that_is_not_up_yet_is_waited_for_audibly() {
    let mut rig = Rig::new().await;
    rig.publish("order").await;
    rig.server.stop().await;
    let mut sidecar = rig.sidecar().spawn();
    let address = rig.server.url().replace("nats://", "");
    assert_contains(&sidecar.wait_for_log("WARN").await, &[&address]);

    rig.start_server().await;
    rig.expect_all_processed().await;
    assert_eq!(rig.app.attempts("order"), [1]);
}

#[tokio::test]
async fn a_list_of_urls_finds_the_server_that_is_up() {
    let (rig, mut down) = (Rig::new().await, Server::without_jetstream().await);
    down.stop().await;
    rig.publish("order").await;
    let urls = format!("{},{}", down.url(), rig.server.url());
    let _sidecar = rig.sidecar().env("NATS_URL", urls).start().await;
    assert_eq!(rig.app.wait_for_requests(1).await[0].text(), "order");
}

#[tokio::test]
async fn a_filter_that_can_match_nothing_creates_no_consumer() {
    let rig = Rig::new().await;
    let sidecar = rig.sidecar().args(&["--consumer", "new", "--create-consumer", "--filter", "order.new"]);
    assert_contains(&sidecar.exits(1).await.stderr(), &["order.new", "orders.>", "REDRIVE_FILTER"]);
    assert_eq!(rig.js.stream(STREAM).await["state"]["consumer_count"], 1);
}

#[tokio::test]
async fn a_wait_too_short_for_any_ack_is_refused_with_a_remedy_that_works() {
    for (consumer, cause) in [
        (json!({"ack_wait": 30}), "ack_wait of 30ns"),
        (json!({"backoff": [1, 5, 30], "max_deliver": 5}), "backoff step of 1ns"),
        (json!({"backoff": [nanos(30_000), nanos(5)], "max_deliver": 5}), "backoff step of 5ms"),
    ] {
        let rig = Rig::with_consumer(consumer).await;
        rig.publish("order").await;
        let error = rig.sidecar().exits(1).await.stderr();
        assert_contains(&error, &[CONSUMER, cause, "nanoseconds"]);
        assert_eq!(rig.deliveries().await, 0);
        assert_eq!(rig.js.api("STREAM.NAMES", Value::Null).await["streams"], json!([STREAM]));

        edit_consumer(&rig, error.split('`').nth(1).unwrap()).await;
        let _sidecar = rig.sidecar().start().await;
        rig.expect_all_processed().await;
    }
}

#[tokio::test]
async fn a_consumer_that_is_only_risky_is_served_with_a_warning_and_a_remedy_that_works() {
    for (consumer, cause) in [
        (json!({"ack_wait": nanos(500)}), "ack_wait of 500ms"),
        (json!({"backoff": [nanos(30_000), 0], "max_deliver": 5}), "backoff step of 0s"),
        (json!({"max_bytes": 8}), "max_bytes is 8"),
        (json!({"max_expires": nanos(30)}), "max_expires is 30ms"),
    ] {
        let rig = Rig::with_consumer(consumer).await;
        rig.publish("order").await;
        let mut sidecar = rig.sidecar().start().await;
        rig.expect_all_processed().await;
        let warning: Value = serde_json::from_str(&sidecar.wait_for_log(cause).await).unwrap();
        edit_consumer(&rig, warning["message"].as_str().unwrap()).await;
        assert!(!rig.sidecar().start().await.stderr().contains("WARN"), "{cause}");
    }
}

/// Runs `nats consumer edit` with the flags that `advice` gives.
async fn edit_consumer(rig: &Rig, advice: &str) {
    let mut args = vec!["consumer", "edit", STREAM, CONSUMER, "--force"];
    args.extend(advice.split(' ').filter(|word| word.starts_with("--")));
    crate::doctor::nats(rig, &args).await;
}

#[tokio::test]
async fn a_filter_that_the_stream_no_longer_takes_gets_a_warning_and_its_backlog_is_served() {
    let rig = Rig::with_consumer(json!({"filter_subject": SUBJECT})).await;
    rig.publish("order").await;
    rig.js.update_stream(STREAM, json!({"subjects": ["sales.>"]})).await;
    let sidecar = rig.sidecar().start().await;
    assert_contains(&sidecar.stderr(), &["filter orders.new matches no subject", "sales.>"]);
    rig.app.wait_for_requests(1).await;
}
