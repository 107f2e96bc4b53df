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

#[tokio::test]
async fn the_original_of_an_edited_republish_stays() {
    let rig = captured(json!({}), &[]).await;
    let _watcher = rig.watcher().start().await;
    let replay = rig.replay(&["1", "--republish", "--data", "-"]).exits(0).await;
    assert_contains(&replay.stderr(), &["originals stay"]);
    rig.js.terminate(STREAM, CONSUMER).await;
    assert_eq!(rig.show(&rig.wait_for_dead_letters(2).await[0]).await["data"], "order");
}

#[tokio::test]
async fn an_entry_stays_unless_the_consumer_that_failed_will_get_it() {
    let rig = captured(json!({}), &[]).await;
    let expect_refusal = async |why| {
        assert_contains(&rig.replay(&["--all", "--republish"]).exits(3).await.stderr(), &[why, "--to"]);
        assert_eq!((rig.js.message_count(STREAM).await, rig.js.message_count(DLQ).await), (1, 1));
    };
    rig.js.api(&format!("CONSUMER.DELETE.{STREAM}.{CONSUMER}"), Value::Null).await;
    expect_refusal("is gone").await;
    rig.js.add_consumer(STREAM, CONSUMER, json!({"filter_subject": "orders.eu.new"})).await;
    expect_refusal("does not take").await;
    // 2.9 has no transforms, and ignores these.
    let transform = async |dest| {
        rig.js.update_stream(STREAM, json!({"subject_transform": {"src": "orders.*", "dest": dest}})).await;
        rig.js.stream(STREAM).await["config"]["subject_transform"].is_object()
    };
    if transform("orders.{{partition(2,1)}}.{{wildcard(1)}}").await {
        expect_refusal("might not reach").await;
        transform("orders.eu.{{wildcard(1)}}").await;
        rig.replay(&["--all", "--republish"]).exits(0).await;
        assert_eq!(rig.js.pull(STREAM, CONSUMER).await.payload, "order");
    }
}

#[tokio::test]
async fn mirrors_and_sources_are_followed() {
    let rig = Rig::empty("", async_nats::ConnectOptions::new()).await;
    rig.js.add_stream("IN", "orders.>", json!({})).await;
    let sources = |filter| json!({"subjects": [], "sources": [{"name": "IN", "filter_subject": filter}]});
    rig.create(sources("orders.*"), json!({})).await;
    rig.js.add_stream("COPY", "", json!({"subjects": [], "mirror": {"name": STREAM}})).await;
    rig.js.add_consumer("COPY", "audit", json!({})).await;
    let _sidecar = rig.sidecar().start().await;
    rig.app.answer(|request| Reply::status(if request.nth == 1 { 422 } else { 200 }));
    rig.publish("one").await;
    rig.wait_for_dead_letters(1).await;
    assert_contains(&rig.replay(&["--all", "--republish"]).exits(0).await.stderr(), &["COPY/audit", "ORDERS/billing"]);
    rig.app.wait_for_requests(2).await;

    rig.publish("two").await;
    rig.wait_for_dead_letters(1).await;
    rig.js.update_stream(STREAM, sources("orders.other")).await;
    assert_contains(&rig.replay(&["--all", "--republish"]).exits(3).await.stderr(), &["would not reach"]);
    rig.only_dead_letter().await;
}

#[tokio::test]
async fn on_a_bucket_only_a_key_that_still_has_that_value_is_written() {
    let rig = Rig::new().await;
    rig.js.add_stream("KV_cfg", "$KV.cfg.>", json!({"max_msgs_per_subject": 5})).await;
    rig.js.add_consumer("KV_cfg", "sync", json!({})).await;
    let _watcher = rig.watcher().start().await;
    let deleted = [("KV-Operation", "DEL")];
    for (key, headers, value) in [("price", &[][..], "10"), ("user", &deleted, ""), ("same", &[], "1")] {
        rig.js.publish(&format!("$KV.cfg.{key}"), headers, value).await;
        rig.js.terminate("KV_cfg", "sync").await;
    }
    rig.wait_for_dead_letters(3).await;
    rig.js.publish("$KV.cfg.price", &[], "20").await;
    rig.js.publish("$KV.cfg.user", &[], "").await;

    let replay = rig.replay(&["--all", "--republish"]).exits(3).await;
    assert_fields(&replay.totals(), json!({"processed": 1, "failed": 2}));
    assert_contains(&replay.stderr(), &["this is a write", "newer value"]);
    assert_eq!(stored(&rig, "KV_cfg", 6).await.subject.as_str(), "$KV.cfg.same");
    assert_eq!((rig.js.message_count("KV_cfg").await, rig.js.message_count(DLQ).await), (6, 2));
}

#[tokio::test]
async fn an_entry_stays_if_its_copy_does_not_arrive_through_the_source_or_would_undo_a_value_there() {
    for (limits, why) in [
        (json!({"max_msgs": 2, "discard": "new"}), "has not reached"),
        (json!({"max_msgs_per_subject": 1}), "newer value"),
    ] {
        let rig = Rig::empty("", async_nats::ConnectOptions::new()).await;
        rig.js.add_stream("IN", "orders.>", json!({})).await;
        let mut config = json!({"subjects": [], "sources": [{"name": "IN"}]});
        config.as_object_mut().unwrap().extend(limits.as_object().unwrap().clone());
        rig.create(config, json!({})).await;
        let _watcher = rig.watcher().start().await;
        rig.publish("old").await;
        rig.js.terminate(STREAM, CONSUMER).await;
        rig.wait_for_dead_letters(1).await;
        rig.publish("new").await;
        eventually("its copy", async || rig.js.stream(STREAM).await["state"]["last_seq"] == 2).await;
        assert_contains(&rig.replay(&["--all", "--republish"]).exits(3).await.stderr(), &[why]);
        assert_eq!(rig.js.message_count(DLQ).await, 1);
    }
}
