//! A DLQ with no room: work waits, and nothing is lost.

use async_nats::ConnectOptions;

use crate::support::*;

/// A work queue whose messages get one delivery, and a sidecar whose DLQ holds only one
/// of the two bad messages in it.
async fn rig_with_small_dlq() -> (Rig, Redrive) {
    let consumer = json!({"max_deliver": 1, "ack_wait": nanos(1500)});
    let rig = Rig::with(json!({"retention": "workqueue"}), consumer).await;
    rig.app.answer(|request| match request.text() {
        "good" => Reply::ok(),
        _ => Reply::status(500).body("division by zero"),
    });
    rig.publish("a".repeat(10_000)).await;
    rig.publish("b".repeat(10_000)).await;
    let sidecar = rig.sidecar().env("REDRIVE_DLQ_MAX_BYTES", "16KiB").env("REDRIVE_CONCURRENCY", "1");
    (rig, sidecar)
}

#[tokio::test]
async fn a_full_dlq_stops_work_until_there_is_room_and_loses_nothing() {
    let (rig, sidecar) = rig_with_small_dlq().await;
    let mut sidecar = sidecar.start().await;
    let why = sidecar.wait_for_log("cannot write to the DLQ").await;
    assert_contains(&why, &["REDRIVE_DLQ is full", "nats stream edit REDRIVE_DLQ"]);
    rig.js.wait_for_progress_acks(5).await;
    assert_eq!(rig.js.message_count(STREAM).await, 1);
    assert_eq!(rig.consumer().await["num_ack_pending"], 1);
    assert_fields(&rig.wait_for_dead_letters(1).await[0], json!({"sequence": 1}));
    assert_eq!(sidecar.logged("cannot write to the DLQ").len(), 1);

    rig.publish("good").await;
    rig.js.update_stream(DLQ, json!({"max_bytes": -1})).await;
    rig.wait_until_drained().await;
    let dead = rig.wait_for_dead_letters(2).await;
    assert_fields(
        &rig.show(&dead[1]).await,
        json!({"reason": "failed", "error": "division by zero", "data": "b".repeat(10_000)}),
    );
    assert_eq!(rig.app.attempts("good"), [1]);
    assert_eq!(rig.app.requests().len(), 3);
    eventually("the queue to empty", async || rig.js.message_count(STREAM).await == 0).await;
}

#[tokio::test]
async fn a_shutdown_with_the_dlq_full_leaves_the_message_for_the_next_sidecar() {
    let (rig, sidecar) = rig_with_small_dlq().await;
    let mut first = sidecar.env("REDRIVE_SHUTDOWN_GRACE", "500ms").start().await;
    first.wait_for_log("cannot write to the DLQ").await;
    first.stop().await;
    assert_eq!(rig.js.message_count("REDRIVE_REPLAY").await, 1);

    rig.js.update_stream(DLQ, json!({"max_bytes": -1})).await;
    let _second = rig.sidecar().start().await;
    let dead = rig.wait_for_dead_letters(2).await;
    assert_fields(&rig.show(&dead[1]).await, json!({"data": "b".repeat(10_000)}));
}

/// A refusal by the server is what lets old servers lose entries.
async fn the_server_refuses_nothing(field: &str, limit: u64, used: &str) {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422));
    let mut sidecars = [rig.sidecar().start().await, rig.sidecar().start().await];
    rig.js.update_stream(DLQ, json!({field: limit})).await;
    for number in 0..400 {
        rig.publish(format!("{number} {}", "x".repeat(number * 7 % 2000))).await;
    }
    eventually("a sidecar to say so", async || sidecars.iter().any(|it| it.stderr().contains("is full"))).await;
    rig.js.wait_for_progress_acks(1).await;
    let state = rig.js.stream(DLQ).await["state"].take();
    assert!((limit / 2..limit * 99 / 100).contains(&state[used].as_u64().unwrap()), "{state}");
    assert_eq!(state["first_seq"], 1);

    rig.js.update_stream(DLQ, json!({field: limit * 10})).await;
    rig.wait_for_dead_letters(400).await;
    for sidecar in &mut sidecars {
        sidecar.stop().await;
        assert!(!sidecar.stderr().contains("maximum"));
    }
}

#[tokio::test]
async fn writes_stop_short_of_max_bytes() {
    the_server_refuses_nothing("max_bytes", 256 * 1024, "bytes").await;
}

#[tokio::test]
async fn writes_stop_short_of_max_msgs() {
    the_server_refuses_nothing("max_msgs", 200, "messages").await;
}

#[tokio::test]
async fn a_death_that_is_stored_already_needs_no_room() {
    let rig = Rig::new().await;
    rig.dead_letter_orders(1).await.stop().await;
    rig.js.update_stream(DLQ, json!({"max_msgs": 1})).await;
    rig.js.api(&format!("CONSUMER.DELETE.{STREAM}.{CONSUMER}"), Value::Null).await;
    rig.js.add_consumer(STREAM, CONSUMER, json!({})).await;
    rig.app.answer(|_| Reply::status(422));
    let sidecar = rig.sidecar().start().await;
    rig.wait_until_drained().await;
    assert_eq!((rig.app.requests().len(), rig.dead_letters().await.len()), (2, 1));
    assert!(sidecar.logged("cannot write").is_empty());
}

#[tokio::test]
async fn an_account_without_room_is_waited_out_too() {
    let account = "accounts { A { jetstream { max_file: 256KB }, users: [{user: a, password: a}] } }\nno_auth_user: a";
    let rig = Rig::empty(account, ConnectOptions::new()).await;
    rig.create(json!({}), json!({})).await;
    rig.js.add_stream("BALLAST", "ballast", json!({})).await;
    rig.js.publish("ballast", &[], vec![0; 100_000]).await;
    rig.publish(vec![b'x'; 100_000]).await;
    rig.app.answer(|_| Reply::status(422));
    let mut sidecar = rig.sidecar().start().await;
    assert_contains(&sidecar.wait_for_log("cannot write to the DLQ").await, &["is full", "account"]);
    rig.js.api("STREAM.DELETE.BALLAST", Value::Null).await;
    assert_eq!(rig.only_dead_letter().await["size"], 100_000);
}

#[tokio::test]
async fn a_dlq_that_a_message_can_never_fit_says_so() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422));
    rig.publish(vec![b'x'; 100_000]).await;
    let mut sidecar = rig.sidecar().env("REDRIVE_DLQ_MAX_BYTES", "100KiB").start().await;
    assert_contains(&sidecar.stderr(), &["too small for a message of the server's max_payload"]);
    assert_contains(&sidecar.wait_for_log("cannot write to the DLQ").await, &["too small: an entry of 98."]);
    rig.js.update_stream(DLQ, json!({"max_bytes": 200_000})).await;
    assert_eq!(rig.only_dead_letter().await["size"], 100_000);
}
