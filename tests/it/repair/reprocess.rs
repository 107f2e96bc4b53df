//! `redrive reprocess`.

use super::for_billing;
use crate::support::*;

fn reprocess(rig: &Rig, args: &[&str]) -> Redrive {
    for_billing(rig, &["reprocess", "--yes", "--json"]).args(args)
}

async fn processed(rig: &Rig, count: usize) -> Process {
    rig.publish_many("order", count).await;
    let sidecar = rig.sidecar().env("REDRIVE_CONCURRENCY", "1").start().await;
    rig.wait_until_drained().await;
    sidecar
}

#[tokio::test]
async fn it_sends_the_range_within_the_filter_to_that_consumer_alone() {
    let rig = Rig::with_consumer(json!({"filter_subject": "orders.*"})).await;
    rig.js.add_consumer(STREAM, "shipping", json!({})).await;
    for subject in ["orders.a", "orders.a", "orders.not.mine", "orders.b", "orders.a"] {
        rig.js.publish(subject, &[("Tag", "one"), ("Redrive-Reprocess", "true")], subject).await;
    }
    let _sidecar = processed(&rig, 0).await;
    let first = rig.app.requests();
    let range = ["--since", first[1].header("redrive-published"), "--until", first[3].header("redrive-published")];
    let listed = reprocess(&rig, &range).args(&["--dry-run"]).exits(0).await.json_lines();
    assert_eq!(column(&listed, "sequence"), [2, 4]);

    assert_fields(&reprocess(&rig, &range).exits(0).await.totals(), json!({"selected": 2, "processed": 2}));
    for (first, again) in first[1..3].iter().zip(&rig.app.requests()[4..]) {
        for name in ["redrive-id", "redrive-subject", "tag"] {
            assert_eq!(first.header(name), again.header(name));
        }
        assert!(!first.headers.contains_key("redrive-reprocess") && again.header("redrive-reprocess") == "true");
    }
    reprocess(&rig, &["--since", "1h", "--subject", "*.a", "--limit", "2"]).exits(0).await;
    assert_eq!(rig.replayed(), ["orders.a", "orders.a", "orders.a", "orders.b"]);
    assert_eq!(rig.js.consumer(STREAM, "shipping").await["num_pending"], 5);
    rig.expect_nothing_stored().await;
    assert_contains(&rig.redrive(&["reprocess", "--since", "1h", "-y"]).exits(2).await.stderr(), &["--consumer"]);
}

#[tokio::test]
async fn it_says_what_the_stream_no_longer_holds_and_leaves_what_is_pending() {
    let rig = Rig::new().await;
    processed(&rig, 5).await.stop().await;
    rig.publish("pending").await;
    for sequence in [1, 3] {
        rig.js.api(&format!("STREAM.MSG.DELETE.{STREAM}"), json!({"seq": sequence})).await;
    }
    assert_contains(&reprocess(&rig, &["--since", "1h"]).exits(1).await.stderr(), &["no sidecar"]);
    let queue = async || reprocess(&rig, &["--since", "1h", "--no-wait"]).exits(0).await;
    let first = queue().await;
    assert_fields(&first.totals(), json!({"selected": 3, "queued": 3, "gaps": 1, "some_pending": true}));
    assert_contains(&first.stderr(), &["no longer holds anything from before", "no longer holds 1 message"]);
    assert_fields(&queue().await.totals(), json!({"queued": 0, "skipped": 3}));
    assert_fields(&rig.replay(&["--cancel"]).exits(0).await.report(), json!({"returned": 0, "dropped": 3}));
    rig.expect_nothing_stored().await;
}

#[tokio::test]
async fn one_that_fails_is_a_dead_letter_whose_replay_is_still_deliberate() {
    let rig = Rig::new().await;
    processed(&rig, 1).await.stop().await;
    let _sidecar = rig.batching(4).start().await;
    rig.app.answer(|_| Reply::status(422).body("new bug"));
    assert_eq!(reprocess(&rig, &["--since", "1h"]).exits(3).await.totals()["failed"], 1);
    assert_fields(&rig.only_dead_letter().await, json!({"error": "new bug", "reprocess": true, "first_cause": null}));
    rig.app.answer(|_| Reply::ok());
    rig.replay(&["--all"]).exits(0).await;
    assert_eq!(rig.app.requests().last().unwrap().items()[0]["reprocess"], true);
}

#[tokio::test]
async fn a_message_keeps_one_dead_letter_however_often_it_fails_and_none_once_it_is_accepted() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    rig.app.answer(|_| Reply::status(422).body("new bug"));
    for _ in 0..2 {
        rig.replay(&["--all"]).exits(3).await;
    }
    for _ in 0..2 {
        reprocess(&rig, &["--since", "1h"]).exits(3).await;
        rig.only_dead_letter().await;
    }
    rig.app.answer(|_| Reply::ok());
    reprocess(&rig, &["--since", "1h"]).exits(0).await;
    rig.expect_nothing_stored().await;
}

#[tokio::test]
async fn what_waits_for_a_retry_is_left_to_take_its_turn() {
    let rig = Rig::new().await;
    rig.app.answer(|request| Reply::status(if request.text() == "order 0" { 500 } else { 200 }));
    rig.publish_many("order", 2).await;
    let _sidecar = rig.sidecar().env("REDRIVE_BACKOFF", "10m").start().await;
    rig.wait_until_drained().await;
    let totals = reprocess(&rig, &["--since", "1h"]).exits(0).await.totals();
    assert_fields(&totals, json!({"selected": 1, "processed": 1, "some_pending": true}));
}

#[tokio::test]
async fn stopped_it_leaves_nothing_queued_and_says_how_to_go_on() {
    let rig = Rig::new().await;
    let _sidecar = processed(&rig, 60).await;
    let gate = Gate::default();
    let held = Reply::ok().when(&gate);
    rig.app.answer(move |request| if request.text() == "order 9" { held.clone() } else { Reply::ok() });
    let mut command = reprocess(&rig, &["--since", "1h"]).spawn();
    rig.wait_for_replays(10).await;
    command.signal(Signal::SIGINT);
    command.expect_exit(1).await;
    gate.open();
    rig.expect_nothing_stored().await;
    assert_eq!(rig.replayed(), orders(10));

    let note = command.stderr();
    let since = note.split_once("again with --since ").unwrap().1.lines().next().unwrap();
    reprocess(&rig, &["--since", since]).exits(0).await;
    assert_eq!(rig.replayed(), orders(60));
}
