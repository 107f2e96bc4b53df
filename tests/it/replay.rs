//! `dlq replay` through a consumer's replay queue.

use std::time::Duration;

use async_nats::ConnectOptions;

use crate::support::*;

fn file_with(body: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, body).unwrap();
    file
}

#[tokio::test]
async fn a_replay_is_the_original_message_and_reaches_only_its_consumer() {
    let rig = Rig::new().await;
    rig.js.add_consumer(STREAM, "shipping", json!({})).await;
    rig.app.answer(|_| Reply::status(422));
    rig.js.publish("orders.eu", &[("Tag", "one"), ("Tag", "two"), ("Nats-Msg-Id", "7")], "order").await;
    let _sidecar = rig.dead_letter_published().await;

    assert_eq!(
        rig.replay(&["1"]).exits(0).await.totals(),
        json!({"selected": 1, "processed": 1, "failed": 0, "remaining": 0, "queued": 0, "payload_missing": 0, "skipped": 0})
    );
    let [first, again] = &rig.app.requests()[..] else { panic!("{:#?}", rig.app.requests()) };
    assert_eq!(again.body, first.body);
    for name in
        first.headers.keys().filter(|name| !["redrive-replays", "redrive-max-attempts"].contains(&name.as_str()))
    {
        assert!(first.headers.get_all(name) == again.headers.get_all(name), "{name}: {first:?} {again:?}");
    }
    assert_eq!(again.header("redrive-replays"), "1");
    assert_eq!(rig.js.stream(STREAM).await["state"]["last_seq"], 1);
    assert_eq!(rig.js.consumer(STREAM, "shipping").await["num_pending"], 1);
    rig.expect_nothing_stored().await;
}

#[tokio::test]
async fn a_replay_that_fails_is_one_attempt_and_returns_with_its_new_error() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(3).await;
    let before = rig.dead_letters().await;
    rig.app
        .answer(|request| if request.text() == "order 1" { Reply::status(500).body("new bug") } else { Reply::ok() });

    let totals = rig.replay(&["--all"]).exits(3).await.totals();
    assert_fields(&totals, json!({"selected": 3, "processed": 2, "failed": 1}));
    assert_eq!(rig.replayed(), orders(3));
    assert_fields(
        &rig.show(&rig.only_dead_letter().await).await,
        json!({"id": before[1]["id"], "status": 500, "error": "new bug", "replays": 1, "data": "order 1"}),
    );
    assert_fields(&rig.replay(&["--all"]).exits(3).await.totals(), json!({"selected": 1, "failed": 1}));
    assert_eq!(rig.only_dead_letter().await["replays"], 2);
}

#[tokio::test]
async fn live_messages_flow_during_a_replay() {
    let rig = Rig::new().await;
    let mut sidecar = rig.dead_letter_orders(200).await;
    sidecar.stop().await;
    rig.replay(&["--all", "--no-wait"]).exits(0).await;
    rig.app.answer(|_| Reply::ok().after(Duration::from_millis(10)));
    let _sidecar = rig.sidecar().env("REDRIVE_CONCURRENCY", "2").start().await;
    rig.wait_for_replays(5).await;
    rig.publish_many("live", 5).await;
    rig.wait_until_drained().await;
    rig.expect_nothing_stored().await;
    assert_eq!(rig.replayed(), orders(200));
    assert!(
        rig.app.requests().last().unwrap().text().starts_with("order"),
        "live messages waited for the replay queue"
    );
}

#[tokio::test]
async fn rate_spreads_the_replays_out() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(21).await;
    assert_eq!(rig.replay(&["--all", "--rate", "10/s"]).exits(0).await.totals()["processed"], 21);
    let requests = rig.app.requests();
    let span = requests[41].at - requests[21].at;
    assert!(span >= Duration::from_secs(1), "21 replays at 10/s took {span:?}");
}

#[tokio::test]
async fn a_replay_stops_when_most_fail_unless_told_to_keep_going() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(400).await;
    rig.app.answer(|_| Reply::status(422).body("still broken"));

    let stopped = rig.replay(&["--all"]).exits(3).await;
    let totals = stopped.totals();
    assert_fields(&totals, json!({"selected": 400, "processed": 0}));
    assert!((20..400).contains(&totals["failed"].as_u64().unwrap()), "{totals}");
    assert_contains(&stopped.stderr(), &["--keep-going"]);
    rig.wait_for_empty_replay_queues().await;
    rig.wait_for_dead_letters(400).await;
    let before = rig.replayed().len();
    assert!(before < 400);

    let totals = rig.replay(&["--all", "--keep-going"]).exits(3).await.totals();
    assert_fields(&totals, json!({"selected": 400, "failed": 400}));
    assert_eq!(rig.replayed().len(), before + 400);
    rig.wait_for_dead_letters(400).await;
}

#[tokio::test]
async fn a_minority_of_failures_stops_nothing() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(150).await;
    rig.app.answer(|request| Reply::status(if request.text().ends_with(['0', '5']) { 422 } else { 200 }));
    let totals = rig.replay(&["--all"]).exits(3).await.totals();
    assert_fields(&totals, json!({"selected": 150, "processed": 120, "failed": 30}));
}

#[tokio::test]
async fn with_no_sidecar_it_says_so_and_queues_nothing() {
    let rig = Rig::new().await;
    rig.dead_letter_orders(2).await.stop().await;
    let before = rig.dead_letters().await;
    assert_contains(&rig.replay(&["--all"]).exits(1).await.stderr(), &["sidecar", CONSUMER]);
    assert_eq!(rig.dead_letters().await, before);
    assert_eq!(rig.js.message_count(REPLAY_STREAM).await, 0);
}

#[tokio::test]
async fn what_waits_in_a_replay_queue_shows_in_stats_and_cancel_returns_it() {
    let rig = Rig::new().await;
    rig.dead_letter_orders(4).await.stop().await;
    let mut before = rig.show(&rig.dead_letters().await[0]).await;
    let totals = rig.replay(&["--limit", "3", "--no-wait"]).exits(0).await.totals();
    assert_fields(&totals, json!({"selected": 3, "remaining": 3, "queued": 3}));
    assert_fields(&rig.stats().await[0], json!({"count": 1, "queued": 3}));

    let cancel = async |args| rig.replay(args).args(&["--cancel"]).exits(0).await.report();
    assert_eq!(cancel(&["--error", "another bug"]).await, json!({"selected": 0, "returned": 0}));
    assert_eq!(cancel(&["--all"]).await, json!({"selected": 3, "returned": 3}));
    assert_fields(&rig.stats().await[0], json!({"count": 4, "queued": 0}));
    let returned = rig.dead_letters().await.into_iter().find(|entry| entry["id"] == before["id"]).unwrap();
    before["entry"] = returned["entry"].clone();
    assert_eq!(rig.show(&returned).await, before);

    rig.replay(&["--all", "--no-wait"]).exits(0).await;
    let _sidecar = rig.sidecar().start().await;
    rig.expect_nothing_stored().await;
    assert_eq!(rig.replayed(), orders(4));
}

#[tokio::test]
async fn cancel_leaves_what_a_sidecar_has_pulled() {
    let rig = Rig::new().await;
    rig.dead_letter_orders(30).await.stop().await;
    let gate = Gate::default();
    let held = Reply::ok().when(&gate);
    rig.app.answer(move |_| held.clone());
    rig.replay(&["--all", "--no-wait"]).exits(0).await;
    let _sidecar = rig.sidecar().env("REDRIVE_CONCURRENCY", "1").start().await;
    rig.wait_for_replays(1).await;

    let returned = rig.replay(&["--all", "--cancel"]).exits(0).await.report()["returned"].as_u64().unwrap() as usize;
    assert!((1..30).contains(&returned), "{returned}");
    gate.open();
    rig.wait_for_empty_replay_queues().await;
    let mut bodies = rig.replayed();
    for entry in rig.wait_for_dead_letters(returned).await {
        bodies.push(format!("order {}", entry["sequence"].as_u64().unwrap() - 1));
    }
    bodies.sort();
    assert_eq!(bodies, orders(30));
}

#[tokio::test]
async fn an_entry_without_its_payload_is_never_sent() {
    let rig = Rig::new().await;
    rig.dead_letter_orders(0).await.stop().await;
    rig.publish("gone").await;
    rig.js.terminate(STREAM, CONSUMER).await;
    rig.js.api(&format!("STREAM.MSG.DELETE.{STREAM}"), json!({"seq": 1})).await;
    let _sidecar = rig.sidecar().start().await;
    let before = rig.wait_for_dead_letters(1).await;
    assert_eq!(before[0]["payload_missing"], true);

    for how in [&[][..], &["--no-wait"], &["--republish"], &["--to", "orders.again"]] {
        let totals = rig.replay(&["--all"]).args(how).exits(3).await.totals();
        assert_fields(&totals, json!({"selected": 1, "remaining": 1, "payload_missing": 1, "queued": 0}));
    }
    assert_eq!(rig.dead_letters().await, before);
    assert!(rig.app.requests().is_empty());
    assert_eq!(rig.js.message_count(STREAM).await, 0);
}

#[tokio::test]
async fn data_sends_a_corrected_body_for_one_entry() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(2).await;
    let file = file_with("corrected");
    let data = ["--data", file.path().to_str().unwrap()];
    assert_contains(&rig.replay(&["--all"]).args(&data).exits(2).await.stderr(), &["--data", "exactly one entry"]);

    assert_eq!(rig.replay(&["1"]).args(&data).exits(0).await.totals()["processed"], 1);
    assert_eq!(rig.replayed(), ["corrected"]);
    let requests = rig.app.requests();
    assert_eq!(requests[2].header("redrive-id"), requests[0].header("redrive-id"));
    assert_eq!(rig.only_dead_letter().await["entry"], 2);
}

#[tokio::test]
async fn when_a_corrected_body_fails_the_original_is_still_there() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    rig.app.answer(|_| Reply::status(422).body("no better"));
    let file = file_with("miscorrected");
    for _ in 0..2 {
        let entry = rig.only_dead_letter().await["entry"].to_string();
        let replay = rig.replay(&[&entry, "--data", file.path().to_str().unwrap()]).exits(3).await;
        assert_fields(&replay.totals(), json!({"selected": 1, "failed": 1}));
        assert_eq!(rig.show(&rig.only_dead_letter().await).await["data"], "order 0");
    }
    rig.app.answer(|_| Reply::ok());
    rig.replay(&["--all"]).exits(0).await;
    assert_eq!(rig.replayed(), ["miscorrected", "miscorrected", "order 0"]);
    rig.expect_nothing_stored().await;
}

#[tokio::test]
async fn a_message_in_parts_stays_whole_through_cancel_failure_and_success() {
    let rig = Rig::empty("max_payload: 65536", ConnectOptions::new()).await;
    rig.create(json!({}), json!({})).await;
    rig.app.answer(|_| Reply::status(422));
    let body: Vec<u8> = (0..65536).map(|index| (index % 251) as u8).collect();
    rig.publish(body.clone()).await;
    rig.dead_letter_published().await.stop().await;
    rig.replay(&["--all", "--no-wait"]).exits(0).await;
    assert_eq!(rig.js.message_count(DLQ).await, 0);
    assert_eq!(rig.replay(&["--all", "--cancel"]).exits(0).await.report()["returned"], 1);

    let _sidecar = rig.sidecar().start().await;
    rig.app.answer(|_| Reply::status(422));
    assert_eq!(rig.replay(&["--all"]).exits(3).await.totals()["failed"], 1);
    rig.app.answer(|_| Reply::ok());
    assert_eq!(rig.replay(&["--all"]).exits(0).await.totals()["processed"], 1);
    assert_eq!(rig.app.requests().iter().map(|request| request.body == body).collect::<Vec<_>>(), [true; 3]);
    rig.expect_nothing_stored().await;
}

#[tokio::test]
async fn cancel_takes_replays_from_a_busy_app_and_tells_who_waits_for_them() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(6).await;
    rig.app.answer(|_| Reply::status(503).header("retry-after", "600"));
    let mut waiting = rig.replay(&["--all"]).spawn();
    rig.app.wait_for_requests(12).await;
    eventually("all to be queued", async || rig.js.message_count(DLQ).await == 0).await;

    assert_eq!(rig.replay(&["--cancel"]).exits(0).await.report()["returned"], 6);
    waiting.expect_exit(1).await;
    assert_fields(&waiting.totals(), json!({"processed": 0, "remaining": 6, "queued": 0}));
    assert_eq!(rig.dead_letters().await.len(), 6);
}

#[tokio::test]
async fn cancel_takes_a_replay_that_a_healthy_app_has_told_to_wait() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    rig.app.answer(|_| Reply::status(429).header("retry-after", "600"));
    rig.replay(&["--all", "--no-wait"]).exits(0).await;
    rig.app.wait_for_requests(2).await;
    eventually("its answer", async || rig.redrive(&["status", "--json"]).exits(0).await.report()["in_flight"] == 0)
        .await;
    assert_eq!(rig.replay(&["--cancel"]).exits(0).await.report()["returned"], 1);
    rig.only_dead_letter().await;
}

#[tokio::test]
async fn a_second_correction_is_refused_while_the_first_waits() {
    let rig = Rig::new().await;
    rig.dead_letter_orders(1).await.stop().await;
    let correct = || rig.replay(&["1", "--data", "-", "--no-wait"]);
    correct().exits(0).await;
    assert_contains(&correct().exits(1).await.stderr(), &["already waits", "--cancel"]);
}
