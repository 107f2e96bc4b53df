//! `redrive inspect`.

use super::{dead, for_billing, keep_history, rm};
use crate::support::*;

async fn inspect(rig: &Rig, sequence: u64) -> Value {
    for_billing(rig, &["inspect", "--json", &sequence.to_string()]).exits(0).await.report()
}

async fn states(rig: &Rig, count: u64) -> Value {
    let stories = futures_util::future::join_all((1..=count).map(|sequence| inspect(rig, sequence))).await;
    stories.into_iter().map(|mut story| story["state"].take()).collect()
}

#[tokio::test]
async fn of_a_native_consumer_it_tells_what_the_server_can_and_no_more() {
    let rig = Rig::with_consumer(json!({"filter_subject": SUBJECT, "ack_wait": nanos(600_000)})).await;
    rig.js.publish("orders.other", &[], "").await;
    rig.publish_many("order", 5).await;
    let pulled = rig.js.pull_many(STREAM, CONSUMER, 4).await;
    rig.js.respond(&pulled[0], "+ACK").await;
    rig.js.respond(&pulled[2], "+ACK").await;
    assert_eq!(
        states(&rig, 7).await,
        json!(["filtered", "done", "unacknowledged", "unknown", "unknown", "pending", "unknown"])
    );
    rig.js.api(&format!("STREAM.MSG.DELETE.{STREAM}"), json!({"seq": 2})).await;
    assert_fields(&inspect(&rig, 2).await, json!({"state": "unknown", "attempts": null}));

    rig.js.add_consumer(STREAM, "late", json!({"deliver_policy": "new"})).await;
    let each = rig.redrive(&["inspect", "6", "--json", "--stream", STREAM]).exits(0).await.json_lines();
    assert_eq!(Value::from_iter(each.iter().map(|it| it["state"].clone())), json!(["pending", "filtered"]));
    assert_contains(&rig.redrive(&["inspect", "6"]).exits(2).await.stderr(), &["--stream"]);
}

#[tokio::test]
async fn an_exhausted_message_that_nobody_captured_is_not_done() {
    let rig = Rig::with_consumer(json!({"max_deliver": 2})).await;
    rig.publish("exhausted").await;
    rig.js.respond(&rig.js.pull(STREAM, CONSUMER).await, "-NAK").await;
    rig.js.exhaust(STREAM, CONSUMER).await;
    rig.publish("accepted").await;
    rig.js.respond(&rig.js.pull(STREAM, CONSUMER).await, "+ACK").await;
    assert_eq!(inspect(&rig, 1).await["state"], "unknown");
}

#[tokio::test]
async fn it_follows_a_dead_letter_through_a_removal_and_a_replay() {
    let rig = Rig::new().await;
    dead(&rig, &["order"]).await.stop().await;
    let id = rig.app.requests()[0].header("redrive-id").to_owned();
    let by_id = rig.redrive(&["inspect", "--json", &id]).exits(0).await.report();
    assert_fields(
        &by_id,
        json!({"state": "dead", "id": id, "entry": 1, "attempts": 1, "error": "rejected 422: old bug"}),
    );
    keep_history(&rig).await;
    rm(&rig, &["--all"]).exits(0).await;
    assert_fields(&inspect(&rig, 1).await, json!({"state": "dead", "entry": null, "removed_by": 1}));
    rig.redrive(&["dlq", "restore", "1"]).exits(0).await;
    rig.replay(&["--all", "--no-wait"]).exits(0).await;
    assert_eq!(inspect(&rig, 1).await["state"], "queued");
    let _sidecar = rig.sidecar().start().await;
    rig.expect_nothing_stored().await;
    assert_contains(&rig.redrive(&["inspect", &id]).exits(0).await.stdout(), &["ORDERS/billing: done"]);

    rig.js.api(&format!("STREAM.DELETE.{STREAM}"), Value::Null).await;
    rig.create(json!({}), json!({})).await;
    rig.publish("another").await;
    assert_eq!(rig.redrive(&["inspect", "--json", &id]).exits(0).await.report()["state"], "unknown");
}

#[tokio::test]
async fn it_gives_the_attempts_the_error_and_the_due_time_wherever_a_retry_waits() {
    for (retry_queue, state) in [("off", "unacknowledged"), ("on", "waiting")] {
        let rig = Rig::new().await;
        rig.app.answer(|request| match request.text() {
            "fails" => Reply::status(500).body("no rate"),
            "hangs" => Reply::hang(),
            _ => Reply::ok(),
        });
        let _sidecar =
            rig.sidecar().env("REDRIVE_BACKOFF", "10m").env("REDRIVE_RETRY_QUEUE", retry_queue).start().await;
        for body in ["fails", "hangs", "works"] {
            rig.publish(body).await;
        }
        let waits = |story: &Value| story["due"].is_string() && story["state"] == state;
        let story = eventually_some("a wait", async || Some(inspect(&rig, 1).await).filter(waits)).await;
        assert_fields(&story, json!({"attempts": 1, "error": "failed 500: no rate"}));
        let due: jiff::Timestamp = story["due"].as_str().unwrap().parse().unwrap();
        assert!((300..900).contains(&due.duration_since(jiff::Timestamp::now()).as_secs()), "{story}");
        assert_contains(inspect(&rig, 2).await["detail"].as_str().unwrap(), &["the app has it now"]);
        assert_eq!(states(&rig, 3).await, json!([state, "unacknowledged", "done"]));
    }
}
