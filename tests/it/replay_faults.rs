//! Replays under kills, races and restarts: every message is processed, in the replay queue or in the DLQ.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::support::*;

/// Steps of a replay, as seen on the server: the copy to the replay queue, the deletion, and the sidecar's ack.
const STEPS: [&str; 3] = ["redrive.replay.>", "$JS.API.STREAM.MSG.DELETE.REDRIVE_DLQ", "$JS.ACK.REDRIVE_REPLAY.>"];

#[tokio::test]
async fn a_command_killed_at_any_step_loses_nothing() {
    for step in STEPS {
        let rig = Rig::new().await;
        let _sidecar = rig.dead_letter_orders(100).await;
        let mut tap = rig.js.tap(step).await;
        let mut replay = rig.replay(&["--all", "--rate", "100/s"]).spawn();
        tap.next().await;
        replay.kill().await;

        rig.replay(&["--all"]).exits(0).await;
        rig.expect_nothing_stored().await;
        let mut replayed = rig.replayed();
        replayed.dedup();
        assert_eq!(replayed, orders(100), "killed at {step}");
    }
}

/// Every tenth order fails again, so that the way back to the DLQ is cut too.
async fn sidecar_killed_at(step: &str) {
    let rig = Rig::new().await;
    rig.dead_letter_orders(60).await.stop().await;
    rig.app.answer(|request| {
        Reply::status(if request.text().ends_with('0') { 422 } else { 200 }).after(Duration::from_millis(5))
    });
    rig.replay(&["--all", "--no-wait"]).exits(0).await;
    let mut tap = rig.js.tap(step).await;
    let mut first = rig.sidecar().spawn();
    tap.next().await;
    first.kill().await;

    let _second = rig.sidecar().start().await;
    rig.wait_for_empty_replay_queues().await;
    let dead = rig.wait_for_dead_letters(6).await;
    assert_eq!(BTreeSet::from_iter(column(&dead, "sequence")), BTreeSet::from([1, 11, 21, 31, 41, 51]));
    assert_eq!(column(&dead, "replays"), [1; 6]);
    let mut replayed = rig.replayed();
    replayed.dedup();
    assert_eq!(replayed, orders(60));
}

#[tokio::test]
async fn a_sidecar_killed_as_it_acknowledges_replays_loses_nothing() {
    sidecar_killed_at("$JS.ACK.REDRIVE_REPLAY.>").await;
}

#[tokio::test]
async fn a_sidecar_killed_as_it_returns_a_failed_replay_leaves_one_entry() {
    sidecar_killed_at("redrive.dlq.>").await;
}

#[tokio::test]
async fn the_command_outlasts_a_sidecar_killed_mid_request() {
    let rig = Rig::new().await;
    let mut first = rig.dead_letter_orders(10).await;
    rig.app.answer(|_| Reply::hang());
    let mut replay = rig.replay(&["--all"]).spawn();
    rig.wait_for_replays(1).await;
    first.kill().await;
    rig.app.answer(|_| Reply::ok());
    let _second = rig.sidecar().start().await;
    replay.expect_exit(0).await;
    assert_fields(&replay.totals(), json!({"selected": 10, "processed": 10}));
    rig.expect_nothing_stored().await;
}

#[tokio::test]
async fn two_operators_at_once_replay_each_entry_once() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(300).await;
    let (one, other) = tokio::join!(rig.replay(&["--all"]).exits(0), rig.replay(&["--all"]).exits(0));
    rig.expect_nothing_stored().await;
    assert_eq!(rig.replayed().len(), 300);
    assert_eq!(rig.replayed(), orders(300));
    let totals = [one.totals(), other.totals()];
    assert_eq!(column(&totals, "processed").iter().sum::<u64>(), 300, "{totals:?}");
}

#[tokio::test]
async fn an_operator_who_lags_behind_another_skips_what_is_already_processed() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(20).await;
    let mut slow = rig.replay(&["--all", "--rate", "5/s"]).spawn();
    rig.wait_for_replays(1).await;
    let fast = rig.replay(&["--all"]).exits(0).await;
    slow.expect_exit(0).await;
    rig.expect_nothing_stored().await;
    assert_eq!(rig.replayed(), orders(20));
    let totals = [slow.totals(), fast.totals()];
    assert_eq!(column(&totals, "processed").iter().sum::<u64>(), 20, "{totals:?}");
}

#[tokio::test]
async fn an_old_number_deletes_nothing_from_a_dlq_that_was_made_anew() {
    let rig = Rig::new().await;
    rig.dead_letter_orders(1).await.stop().await;
    // As a command leaves it that is killed half way: entry 1 is in the replay queue, and in the DLQ too.
    let export = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&export, rig.redrive(&["dlq", "export"]).exits(0).await.stdout()).unwrap();
    rig.replay(&["--all", "--no-wait"]).exits(0).await;
    let delete = format!("STREAM.DELETE.{DLQ}");
    rig.js.api(&delete, Value::Null).await;
    rig.redrive(&["dlq", "import", export.path().to_str().unwrap()]).exits(0).await;

    // The full DLQ holds the sidecar between finding entry 1 and deleting it.
    rig.js.update_stream(DLQ, json!({"max_msgs": 1})).await;
    rig.app.answer(|_| Reply::status(422));
    let mut sidecar = rig.sidecar().start().await;
    sidecar.wait_for_log("cannot write to the DLQ").await;
    rig.js.api(&delete, Value::Null).await;
    rig.wait_for_empty_replay_queues().await;
    assert_fields(&rig.only_dead_letter().await, json!({"entry": 1, "replays": 1}));
}

#[tokio::test]
async fn ctrl_c_stops_queueing_and_prints_true_totals() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(100).await;
    rig.app.answer(|request| match request.text() {
        "order 0" | "order 1" => Reply::ok(),
        "order 2" => Reply::status(422),
        _ => Reply::hang(),
    });
    let mut replay = rig.replay(&["--all", "--rate", "10/s"]).spawn();
    rig.wait_for_replays(4).await;
    eventually("three to be settled", async || {
        let (dead, queued) = (rig.dead_letters().await, rig.js.message_count(REPLAY_STREAM).await);
        column(&dead, "replays").contains(&1) && dead.len() as u64 + queued == 98
    })
    .await;
    replay.signal(Signal::SIGINT);
    replay.expect_exit(1).await;

    let queued = rig.js.message_count(REPLAY_STREAM).await;
    assert!((1..97).contains(&queued), "{queued}");
    assert_fields(&replay.totals(), json!({"selected": 100, "processed": 2, "failed": 1, "queued": queued}));
    assert_eq!(rig.js.message_count(DLQ).await, 98 - queued);
}

#[tokio::test]
async fn ten_rolling_restarts_under_load_with_one_delivery_leave_the_dlq_empty() {
    let rig = Rig::with_consumer(json!({"max_deliver": 1})).await;
    let sidecar = || rig.sidecar().env("REDRIVE_SHUTDOWN_GRACE", "100ms").env("REDRIVE_CONCURRENCY", "8");
    let mut old = sidecar().start().await;
    for round in 0..10 {
        // One request of each round outlasts the grace.
        let stuck = format!("round{round} 0");
        let hangs = stuck.clone();
        rig.app.answer(move |request| match request.nth {
            1 if request.text() == hangs => Reply::hang(),
            _ => Reply::ok().after(Duration::from_millis(20)),
        });
        rig.publish_many(&format!("round{round}"), 40).await;
        eventually("a request to hang", async || !rig.app.attempts(&stuck).is_empty()).await;
        let new = sidecar().start().await;
        let label = format!("during{round}");
        tokio::join!(old.stop(), rig.publish_many(&label, 20));
        old = new;
    }
    rig.wait_until_drained().await;
    rig.expect_nothing_stored().await;
    assert_eq!(rig.app.requests().iter().map(|request| request.text()).collect::<BTreeSet<_>>().len(), 600);
    for round in 0..10 {
        assert!(rig.app.attempts(&format!("round{round} 0")).len() > 1, "round {round}");
    }
}

#[tokio::test]
async fn after_a_stop_only_what_the_app_has_is_delivered() {
    let rig = Rig::new().await;
    rig.dead_letter_orders(300).await.stop().await;
    let start = || rig.sidecar().env("REDRIVE_CONCURRENCY", "2").start();
    let _sidecars = [start().await, start().await];
    let (gate, mut answered) = (Gate::default(), 0);
    let held = Reply::ok().when(&gate);
    rig.app.answer(move |_| {
        answered += 1;
        if answered <= 100 { Reply::ok() } else { held.clone() }
    });
    let mut replay = rig.replay(&["--all"]).spawn();
    rig.wait_for_replays(104).await;
    replay.signal(Signal::SIGINT);
    replay.expect_exit(1).await;
    assert_fields(&replay.totals(), json!({"processed": 100, "queued": 4, "vanished": null}));
    gate.open();
    rig.wait_for_empty_replay_queues().await;
    assert_eq!((rig.replayed().len(), rig.js.message_count(DLQ).await), (104, 196));
    rig.replay(&["--all"]).exits(0).await;
    assert_eq!(rig.replayed(), orders(300));
}

#[tokio::test]
async fn a_slow_app_has_only_a_few_queued_ahead_of_it() {
    let rig = Rig::new().await;
    rig.dead_letter_orders(200).await.stop().await;
    let _sidecar = rig.sidecar().env("REDRIVE_CONCURRENCY", "1").start().await;
    rig.app.answer(|_| Reply::ok().after(Duration::from_millis(20)));
    let mut replay = rig.replay(&["--all"]).spawn();
    rig.wait_for_replays(80).await;
    replay.kill().await;
    let queued = rig.js.message_count(REPLAY_STREAM).await;
    assert!(queued < 60, "{queued}");
}

#[tokio::test]
async fn replays_that_are_purged_from_their_queue_are_not_called_processed() {
    let mut rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(5).await;
    rig.app.stop().await;
    let mut replay = rig.replay(&["--all"]).spawn();
    eventually("all to be queued", async || rig.js.message_count(DLQ).await == 0).await;
    rig.js.api(&format!("STREAM.PURGE.{REPLAY_STREAM}"), Value::Null).await;
    replay.expect_exit(3).await;
    assert_fields(&replay.totals(), json!({"processed": 0, "vanished": 5}));
}

#[tokio::test]
async fn in_an_account_that_is_nearly_full_a_replay_gets_through_and_in_a_full_one_it_stops() {
    let account = |bytes: u64| {
        format!(
            "accounts {{ A {{ jetstream {{ max_file: {bytes} }}, users: [{{user: a, password: a}}] }} }}\nno_auth_user: a"
        )
    };
    let rig = Rig::empty(&account(1 << 20), async_nats::ConnectOptions::new()).await;
    rig.create(json!({}), json!({})).await;
    rig.app.answer(|_| Reply::status(422));
    rig.publish_many(&"x".repeat(10_000), 30).await;
    let _sidecar = rig.dead_letter_published().await;
    rig.js.add_stream("BALLAST", "ballast", json!({})).await;
    let leave_free = async |bytes: usize| {
        rig.js.api("STREAM.PURGE.BALLAST", Value::Null).await;
        let used = rig.js.api("INFO", Value::Null).await["storage"].as_u64().unwrap() as usize;
        rig.js.publish("ballast", &[], vec![0; (1 << 20) - used - bytes]).await;
    };
    leave_free(2_000).await;
    let stopped = rig.replay(&["--all"]).exits(1).await;
    assert_contains(&stopped.stderr(), &["is full", "room for one copy", "still in the DLQ"]);
    assert_eq!(rig.js.message_count(DLQ).await, 30);

    leave_free(15_000).await;
    let replay = rig.replay(&["--all"]).exits(0).await;
    assert_contains(&replay.stderr(), &["Fewer went at a time"]);
    assert_eq!((replay.totals()["processed"].clone(), rig.replayed().len()), (json!(30), 30));
}
