//! `dlq replay --republish` and `--to`, for consumers that have no sidecar.

use async_nats::jetstream::message::StreamMessage;

use crate::support::*;

/// A native worker gives up on the one message in the stream, and `watch` captures it.
async fn captured(stream: Value, headers: &[(&str, &str)]) -> Rig {
    let rig = Rig::with(stream, json!({})).await;
    let mut watcher = rig.watcher().start().await;
    rig.js.publish(SUBJECT, headers, "order").await;
    rig.js.terminate(STREAM, CONSUMER).await;
    rig.wait_for_dead_letters(1).await;
    watcher.stop().await;
    rig
}

async fn stored(rig: &Rig, stream: &str, sequence: u64) -> StreamMessage {
    let stream = async_nats::jetstream::new(rig.js.client.clone()).get_stream(stream).await;
    stream.unwrap().get_raw_message(sequence).await.unwrap()
}

#[track_caller]
fn header<'a>(message: &'a StreamMessage, name: &str) -> &'a str {
    message.headers.get(name).unwrap_or_else(|| panic!("no {name} in {:?}", message.headers)).as_str()
}

#[tokio::test]
async fn a_consumer_without_a_replay_queue_is_pointed_to_republish() {
    let rig = captured(json!({}), &[]).await;
    for wait in [&[][..], &["--no-wait"]] {
        assert_contains(&rig.replay(&["--all"]).args(wait).exits(1).await.stderr(), &[CONSUMER, "--republish"]);
    }
    assert_eq!(column(&rig.dead_letters().await, "entry"), [1]);
}

#[tokio::test]
async fn republish_names_the_other_consumers_that_will_see_the_message() {
    let rig = captured(json!({}), &[("Tag", "one")]).await;
    rig.js.add_consumer(STREAM, "shipping", json!({})).await;
    rig.js.add_consumer(STREAM, "mailer", json!({"filter_subject": "orders.*"})).await;
    rig.js.add_consumer(STREAM, "refunds", json!({"filter_subject": "orders.refunded"})).await;

    let replay = rig.replay(&["--all", "--republish"]).exits(0).await;
    assert_fields(&replay.totals(), json!({"selected": 1, "processed": 1}));
    assert_contains(&replay.stderr(), &["shipping", "mailer"]);
    assert!(!replay.stderr().contains("refunds"));
    let again = stored(&rig, STREAM, 2).await;
    assert_eq!((again.subject.as_str(), &again.payload[..], header(&again, "Tag")), (SUBJECT, &b"order"[..], "one"));
    assert_eq!(rig.js.message_count(DLQ).await, 0);
}

#[tokio::test]
async fn the_duplicate_window_swallows_no_republished_message() {
    for how in [&["--republish"][..], &["--to", "orders.again"]] {
        let rig = captured(json!({"duplicate_window": nanos(600_000)}), &[("Nats-Msg-Id", "order-7")]).await;
        assert_eq!(rig.replay(&["--all"]).args(how).exits(0).await.totals()["processed"], 1);
        assert_eq!(header(&stored(&rig, STREAM, 2).await, "Redrive-Original-Nats_Msg-Id"), "order-7");

        let _watcher = rig.watcher().start().await;
        rig.js.terminate(STREAM, CONSUMER).await;
        rig.wait_for_dead_letters(1).await;
        assert_eq!(rig.replay(&["--all"]).args(how).exits(0).await.totals()["processed"], 1);
        assert_eq!(rig.js.message_count(STREAM).await, 3);
    }
}

#[tokio::test]
async fn an_original_rollup_does_not_act_again() {
    let rig = captured(json!({"allow_rollup_hdrs": true}), &[("Nats-Rollup", "all")]).await;
    rig.publish("later").await;
    rig.replay(&["--all", "--republish"]).exits(0).await;
    assert_eq!(rig.js.message_count(STREAM).await, 3);
    assert_eq!(header(&stored(&rig, STREAM, 3).await, "Redrive-Original-Nats_Rollup"), "all");
}

#[tokio::test]
async fn original_expectations_do_not_act_again() {
    let headers = [
        ("Nats-Expected-Stream", STREAM),
        ("Nats-Expected-Last-Sequence", "0"),
        ("Nats-Expected-Last-Subject-Sequence", "0"),
    ];
    for (how, stream, sequence) in [(&["--republish"][..], STREAM, 2), (&["--to", "retry.orders"], "RETRY", 1)] {
        let rig = captured(json!({}), &headers).await;
        rig.js.add_stream("RETRY", "retry.>", json!({})).await;
        assert_eq!(rig.replay(&["--all"]).args(how).exits(0).await.totals()["processed"], 1);
        let again = stored(&rig, stream, sequence).await;
        assert_eq!(again.payload, "order");
        assert!(again.headers.get("Nats-Expected-Last-Subject-Sequence").is_none());
        assert_eq!(rig.js.message_count(DLQ).await, 0);
    }
}

#[tokio::test]
async fn with_no_stream_on_the_subject_the_entry_stays() {
    let rig = captured(json!({}), &[]).await;
    let before = rig.dead_letters().await;
    assert_contains(&rig.replay(&["--all", "--to", "nowhere.new"]).exits(1).await.stderr(), &["nowhere.new"]);
    rig.js.api(&format!("STREAM.DELETE.{STREAM}"), Value::Null).await;
    assert_contains(&rig.replay(&["--all", "--republish"]).exits(3).await.stderr(), &[SUBJECT]);
    assert_eq!(rig.dead_letters().await, before);
}

#[tokio::test]
async fn when_the_stream_refuses_the_message_the_entry_stays() {
    let rig = captured(json!({"max_msgs": 1, "discard": "new"}), &[]).await;
    let before = rig.dead_letters().await;
    let mut replay = rig.replay(&["--all", "--republish"]).spawn();
    assert!(!replay.wait().await.success());
    assert_contains(&replay.stderr(), &["maximum messages"]);
    assert_eq!(rig.dead_letters().await, before);
}

#[tokio::test]
async fn an_interest_stream_that_nobody_reads_gets_nothing() {
    let rig = Rig::new().await;
    rig.dead_letter_orders(1).await;
    rig.js.add_stream("PARK", "park.>", json!({"retention": "interest"})).await;
    assert_contains(&rig.replay(&["--all", "--to", "park.x"]).exits(1).await.stderr(), &["interest", "add a consumer"]);
    assert_eq!(rig.dead_letters().await.len(), 1);
}
