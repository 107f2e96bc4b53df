//! `retry ls`, `retry now` and `retry give-up`.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;

#[tokio::test]
async fn ls_shows_when_each_is_due_with_its_attempts_and_last_error() {
    let rig = with_retry_queue().await;
    assert_contains(&rig.redrive(&["retry", "ls"]).exits(0).await.stderr(), &["No waiting retries in REDRIVE_RETRY"]);
    add_retries(&rig, 3, Due::Later).await;
    add_retries(&rig, 1, Due::LongAgo).await;
    let mut creations = rig.js.tap("$JS.API.CONSUMER.CREATE.>").await;

    let all = waiting(&rig, &[]).await;
    assert_eq!(column(&all, "sequence"), [1, 2, 3, 4]);
    assert_fields(&all[1], json!({"entry": 2, "attempts": 2, "status": 500, "error": "no rate for order 1"}));
    let time = |field: &str| all[0][field].as_str().unwrap().parse::<Timestamp>().unwrap();
    assert_eq!(time("due"), time("died") + WAIT);
    let table = rig.redrive(&["retry", "ls"]).exits(0).await.stdout();
    assert_contains(
        &table,
        &["DUE  ATTEMPTS", " in 3", "s ago  ", "ORDERS/billing", "failed 500  no rate for order 2"],
    );

    for (selection, expected) in [
        (&["--error", "ORDER 2"][..], &[3][..]),
        (&["2", "4"], &[2, 4]),
        (&["--limit", "2", "--consumer", CONSUMER], &[1, 2]),
        (&["--until", "1h"], &[4]),
        (&["--consumer", "shipping"], &[]),
    ] {
        assert_eq!(column(&waiting(&rig, selection).await, "entry"), expected, "{selection:?}");
    }
    assert!(creations.drain(&rig.js).await.is_empty());
}

#[tokio::test]
async fn nothing_moves_without_a_selection_and_a_yes() {
    let rig = with_retry_queue().await;
    add_retries(&rig, 2, Due::Later).await;
    for verb in ["now", "give-up"] {
        assert_contains(&take(&rig, &[verb, "--consumer", CONSUMER]).exits(2).await.stderr(), &["--all"]);
        assert_contains(&rig.redrive(&["retry", verb, "--all"]).exits(2).await.stderr(), &["--yes"]);
        assert_contains(&take(&rig, &[verb, "7"]).exits(1).await.stderr(), &["no entry 7", "`redrive retry ls`"]);
        let dry = take(&rig, &[verb, "--all", "--dry-run"]).exits(0).await;
        assert_eq!(dry.json_lines(), waiting(&rig, &[]).await);
    }
    assert_eq!(rig.js.message_count(RETRY).await, 2);
    rig.expect_nothing_stored().await;
}

#[tokio::test]
async fn now_has_a_sidecar_send_them_under_the_same_id() {
    let rig = with_retry_queue().await;
    add_retries(&rig, 3, Due::Later).await;
    let id = waiting(&rig, &[]).await[1]["id"].take();
    let first = take(&rig, &["now", "2"]).exits(0).await;
    assert_fields(&first.report(), json!({"selected": 1, "moved": 1, "skipped": 0}));
    assert_contains(&first.stderr(), &["No sidecar is running"]);

    let _sidecar = rig.sidecar().start().await;
    let request = rig.app.wait_for_requests(1).await.remove(0);
    assert_eq!((request.text(), json!(request.header("redrive-id"))), ("order 1", id));
    assert_eq!(request.header("redrive-attempt"), "3");
    assert_eq!(column(&waiting(&rig, &[]).await, "entry"), [1, 3]);

    assert_eq!(take(&rig, &["now", "--all"]).exits(0).await.report()["moved"], 2);
    rig.app.wait_for_requests(3).await;
    rig.expect_nothing_stored().await;
    assert_eq!(rig.js.message_count(RETRY).await, 0);
}

#[tokio::test]
async fn what_is_given_up_is_a_dead_letter_that_can_be_replayed() {
    let rig = with_retry_queue().await;
    add_retries(&rig, 2, Due::LongAgo).await;
    let done = rig.redrive(&["retry", "give-up", "--all", "--yes"]).exits(0).await;
    assert_eq!(done.stdout(), "Moved 2 messages to the DLQ.\n");
    assert_eq!(rig.js.message_count(RETRY).await, 0);
    let dead = rig.redrive(&["dlq", "ls", "--json", "--since", "10m"]).exits(0).await.json_lines();
    assert_eq!(column(&dead, "attempts"), [2, 2]);

    let _sidecar = rig.sidecar().start().await;
    assert_eq!(rig.replay(&["--all"]).exits(0).await.totals()["processed"], 2);
    assert_eq!(rig.replayed(), orders(2));
}

/// The first three entries of the format's fixture have odd bytes, repeated headers and parts.
#[tokio::test]
async fn give_up_keeps_every_byte_and_leaves_no_part() {
    let rig = with_retry_queue().await;
    let lines = |text: &str| text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    let mut raw = RawClient::connect(&rig.server).await;
    for stored in lines(include_str!("../../fixtures/format-1.stored.jsonl")) {
        let text = |name: &str| stored[name].as_str().unwrap();
        let (subject, block) = match text("subject").split('.').collect::<Vec<_>>()[..] {
            [_, "parts", .., "3", _, token, index] => {
                (format!("redrive.parts.retry.ORDERS.billing.3.live.{token}.{index}"), String::new())
            }
            [_, "dlq", .., "1" | "2" | "3", _] => {
                let fields = &text("headers")[text("headers").find("Redrive-").unwrap()..];
                let died = fields.lines().find_map(|line| line.strip_prefix("Redrive-Died: ")).unwrap();
                let due = died.parse::<Timestamp>().unwrap() + WAIT;
                (CLASS.into(), format!("NATS/1.0\r\nRedrive-Due: {due}\r\nRedrive-Lane: rescued\r\n{fields}"))
            }
            _ => continue,
        };
        raw.publish(subject.as_bytes(), block.as_bytes(), &BASE64_STANDARD.decode(text("body_base64")).unwrap()).await;
    }
    assert!(rig.js.message_count(RETRY).await > 3);
    assert_eq!(take(&rig, &["give-up", "--all"]).exits(0).await.report()["moved"], 3);
    assert_eq!(rig.js.message_count(RETRY).await, 0);

    let shown = lines(include_str!("../../fixtures/format-1.shown.jsonl"));
    for entry in rig.wait_for_dead_letters(3).await {
        let mut expected = shown.iter().find(|shown| shown["id"] == entry["id"]).unwrap().clone();
        (expected["entry"], expected["died"]) = (entry["entry"].clone(), entry["died"].clone());
        assert_fields(&rig.show(&entry).await, expected);
    }
}

#[tokio::test]
async fn a_full_dlq_stops_give_up_and_the_rest_keep_waiting() {
    let rig = with_retry_queue().await;
    add_retries(&rig, 40, Due::Later).await;
    rig.js.update_stream(DLQ, json!({"max_bytes": 8192})).await;
    let stopped = take(&rig, &["give-up", "--all"]).exits(1).await;
    assert_contains(&stopped.stderr(), &["REDRIVE_DLQ is full", "still in the retry queue"]);
    let moved = stopped.report()["moved"].as_u64().unwrap();
    assert_eq!((rig.js.message_count(DLQ).await, rig.js.message_count(RETRY).await), (moved, 40 - moved));
}

/// `retry now` promotes with the same code as a sidecar. Returns the sequences in the DLQ and in the replay queue.
async fn race(verbs: [&str; 2]) -> (Vec<u64>, Vec<u64>, Vec<Value>) {
    let rig = with_retry_queue().await;
    add_retries(&rig, 600, Due::LongAgo).await;
    let ended = join_all(verbs.map(|verb| take(&rig, &[verb, "--all"]).exits(0))).await;
    assert_eq!(rig.js.message_count(RETRY).await, 0);
    let reports: Vec<Value> = ended.iter().map(Process::report).collect();
    for report in &reports {
        assert_eq!(report["selected"], report["moved"].as_u64().unwrap() + report["skipped"].as_u64().unwrap());
    }
    let info = rig.js.api(&format!("STREAM.INFO.{REPLAY_STREAM}"), json!({"subjects_filter": ">"})).await;
    let queued = info["state"]["subjects"].as_object().into_iter().flatten().map(|(subject, count)| {
        assert_eq!(count, 1, "{subject}");
        subject.rsplit('.').nth(1).unwrap().parse().unwrap()
    });
    (column(&rig.dead_letters().await, "sequence"), queued.collect(), reports)
}

#[tokio::test]
async fn two_commands_at_once_move_each_message_once() {
    let (dead, queued, _) = race(["now", "now"]).await;
    assert_eq!((dead.len(), queued.len()), (0, 600));
    let (dead, queued, _) = race(["give-up", "give-up"]).await;
    assert_eq!((dead.len(), queued.len()), (600, 0));
}

#[tokio::test]
async fn giving_up_what_is_being_promoted_loses_nothing() {
    let (dead, queued, reports) = race(["give-up", "now"]).await;
    assert_eq!(reports[0]["moved"], dead.len());
    assert_eq!(dead.iter().chain(&queued).collect::<BTreeSet<_>>().len(), 600);
}

#[tokio::test]
async fn the_dlq_commands_do_not_take_a_due_retry_for_a_replay() {
    let rig = with_retry_queue().await;
    rig.dead_letter_orders(1).await.stop().await;
    add_retries(&rig, 2, Due::Later).await;
    take(&rig, &["now", "--all"]).exits(0).await;
    assert_eq!(rig.replay(&["--all", "--no-wait"]).exits(0).await.totals()["queued"], 1);
    assert_eq!(column(&rig.stats().await, "queued"), [1]);

    let cancelled = rig.replay(&["--cancel", "--limit", "1"]).exits(0).await.report();
    assert_eq!(cancelled, json!({"selected": 1, "returned": 1}));
    assert_eq!(rig.replay(&["--cancel"]).exits(0).await.report()["selected"], 0);
    assert_eq!((rig.js.message_count(REPLAY_STREAM).await, rig.js.message_count(DLQ).await), (2, 1));
}

#[tokio::test]
async fn without_the_stream_each_command_says_how_to_make_it() {
    let rig = Rig::new().await;
    for command in [rig.redrive(&["retry", "ls"]), take(&rig, &["now", "--all"]), take(&rig, &["give-up", "--all"])] {
        assert_contains(&command.exits(1).await.stderr(), &["no retry queue", "redrive setup --retry-queue on"]);
    }
    assert_eq!(rig.js.api("STREAM.NAMES", Value::Null).await["streams"], json!([STREAM]));
}
