//! `dlq stats`, `dlq rm`, and the selection that the `dlq` commands share.

use async_nats::ConnectOptions;

use crate::support::*;

/// Five entries: 1 to 4 of `billing`, and 5 of `audit` on the stream `USERS`. The app answers with the body.
async fn mixed() -> Rig {
    let rig = Rig::new().await;
    rig.app.answer(|request| {
        Reply::status(if request.text().contains("zero") { 500 } else { 422 }).body(request.body.clone())
    });
    rig.js.publish("orders.eu.new", &[], "no customer 17 at 10.0.0.1:5432").await;
    rig.js.publish("orders.us.new", &[], "no customer 90210 at 10.0.7.23:5432").await;
    rig.js.publish("orders.eu.paid", &[], "Unknown Currency").await;
    rig.js.publish("orders.us.paid", &[], "division by zero").await;
    rig.dead_letter_published().await.stop().await;

    rig.app.answer(|request| Reply::status(422).body(request.body.clone()));
    rig.js.add_stream("USERS", "users.>", json!({})).await;
    rig.js.add_consumer("USERS", "audit", json!({})).await;
    rig.js.publish("users.new", &[], "no customer 3 at 10.0.0.9:5432").await;
    let mut audit = rig.sidecar().env("REDRIVE_STREAM", "USERS").env("REDRIVE_CONSUMER", "audit").start().await;
    rig.wait_for_dead_letters(5).await;
    audit.stop().await;
    rig
}

#[tokio::test]
async fn stats_counts_by_consumer_and_cause() {
    let rig = mixed().await;
    let (dead, stats) = (rig.dead_letters().await, rig.stats().await);
    assert_eq!(stats.len(), 4, "{stats:#?}");
    let line_of = |entry: &Value| {
        stats.iter().find(|line| line["group"] == entry["group"] && line["consumer"] == entry["consumer"]).unwrap()
    };
    let customers = line_of(&dead[0]);
    assert_fields(
        customers,
        json!({
            "stream": STREAM, "consumer": CONSUMER, "reason": "rejected", "status": 422, "count": 2, "queued": 0,
            "first_seen": dead[0]["died"], "last_seen": dead[1]["died"],
        }),
    );
    assert_contains(customers["label"].as_str().unwrap(), &["no customer"]);
    assert!(customers["example"] == 1 || customers["example"] == 2, "{customers}");
    assert_fields(line_of(&dead[3]), json!({"reason": "failed", "status": 500, "count": 1}));
    assert_fields(line_of(&dead[4]), json!({"stream": "USERS", "group": dead[0]["group"], "count": 1}));

    let table = rig.redrive(&["dlq", "stats"]).exits(0).await.stdout();
    assert_contains(&table, &[CONSUMER, "audit", "no customer", "by zero", dead[0]["group"].as_str().unwrap()]);
}

#[tokio::test]
async fn a_group_is_one_status_and_one_error_whatever_ids_it_holds() {
    let rig = Rig::new().await;
    rig.app.answer(|request| {
        let (status, error) = request.text().split_once(' ').unwrap();
        Reply::status(status.parse().unwrap()).body(error.to_owned())
    });
    for body in ["422 no customer 17", "422 no customer 90210", "400 no customer 17", "422 no product 17"] {
        rig.publish(body).await;
    }
    let _sidecar = rig.dead_letter_published().await;
    let mut dead = rig.wait_for_dead_letters(4).await;
    dead.sort_by_key(|entry| entry["sequence"].as_u64());
    let with_the_first = Vec::from_iter(dead.iter().map(|entry| entry["group"] == dead[0]["group"]));
    assert_eq!(with_the_first, [true, true, false, false], "{dead:#?}");
}

#[tokio::test]
async fn every_selection_flag_means_the_same_to_every_command() {
    let rig = mixed().await;
    let dead = rig.dead_letters().await;
    let (group, third) = (dead[0]["group"].as_str().unwrap(), dead[2]["died"].as_str().unwrap());
    let cases: &[(&[&str], &[u64])] = &[
        (&["4", "2", "2"], &[2, 4]),
        (&["--stream", "USERS", "--since", "2h"], &[5]),
        (&["--consumer", CONSUMER, "--since", "2020-01-01"], &[1, 2, 3, 4]),
        (&["--subject", "orders.*.new"], &[1, 2]),
        (&["--subject", "orders.eu.>"], &[1, 3]),
        (&["--reason", "failed"], &[4]),
        (&["--group", group], &[1, 2, 5]),
        (&["--error", "unknown currency"], &[3]),
        (&["--since", third], &[3, 4, 5]),
        (&["--until", third], &[1, 2]),
        (&["--until", "2h"], &[]),
        (&["--limit", "2"], &[1, 2]),
        (&["--subject", "orders.us.>", "--reason", "rejected"], &[2]),
        (&["--subject", "*.*.paid", "--limit", "1"], &[3]),
    ];
    for (selection, expected) in cases {
        for command in [&["ls"][..], &["rm", "--dry-run"], &["replay", "--dry-run"]] {
            let listed = rig.redrive(&["dlq"]).args(command).args(selection).args(&["--json"]).exits(0).await;
            assert_eq!(column(&listed.json_lines(), "entry"), *expected, "{command:?} {selection:?}");
        }
        let stats = rig.redrive(&["dlq", "stats", "--json"]).args(selection).exits(0).await.json_lines();
        assert_eq!(column(&stats, "count").iter().sum::<u64>(), expected.len() as u64, "stats {selection:?}");
    }
    assert_eq!(rig.dead_letters().await, dead);
    assert_eq!(rig.js.message_count(REPLAY_STREAM).await, 0);
}

#[tokio::test]
async fn replay_and_rm_need_a_selection_and_consent() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(2).await;
    for command in ["replay", "rm"] {
        for scope in [&[][..], &["--stream", STREAM, "--consumer", CONSUMER]] {
            let refused = rig.redrive(&["dlq", command, "--yes"]).args(scope).exits(2).await;
            assert_contains(&refused.stderr(), &["--all"]);
        }
        assert_contains(&rig.redrive(&["dlq", command, "--all"]).exits(2).await.stderr(), &["--yes"]);
    }
    assert_eq!(column(&rig.dead_letters().await, "entry"), [1, 2]);
    assert!(rig.replayed().is_empty());
}

#[tokio::test]
async fn an_empty_result_names_its_scope() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(1).await;
    for command in [&["stats"][..], &["ls"], &["rm", "--yes"], &["replay", "--yes"]] {
        let run = rig.redrive(&["dlq"]).args(command).args(&["--error", "old bug"]);
        let output = run.env("REDRIVE_CONSUMER", "biling").exits(0).await;
        assert_contains(&output.stderr(), &[DLQ, "biling", "old bug"]);
    }
    assert_eq!(rig.dead_letters().await.len(), 1);
}

#[tokio::test]
async fn a_closed_pipe_is_no_error() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(3).await;
    let commands: [&[&str]; 7] = [
        &["stats"],
        &["stats", "--json"],
        &["ls"],
        &["show", "1"],
        &["rm", "--all", "--dry-run"],
        &["rm", "1", "--yes", "--json"],
        &["replay", "--all", "--yes", "--json"],
    ];
    for command in commands {
        let output = rig.redrive(&["dlq"]).args(command).output_to_closed_pipe().await;
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !stderr.contains("pipe"), "{command:?}: {}: {stderr}", output.status);
    }
    assert_eq!(rig.replayed(), ["order 1", "order 2"]);
}

#[tokio::test]
async fn no_command_prints_a_messages_control_characters() {
    let rig = Rig::new().await;
    let reject = || Reply::status(422).body("\x1b[2Jbroken\x07 \u{9b}31m\rtext");
    rig.app.answer(move |_| reject());
    rig.js.publish("orders.\x1b[2J", &[], "bad").await;
    let _sidecar = rig.dead_letter_published().await;
    rig.app.answer(move |_| reject());
    let commands: [(&[&str], i32); 4] = [
        (&["stats"], 0),
        (&["replay", "--all", "--dry-run"], 0),
        (&["replay", "--all", "--yes"], 3),
        (&["rm", "--all", "--yes"], 0),
    ];
    for (command, code) in commands {
        let process = rig.redrive(&["dlq"]).args(command).exits(code).await;
        let output = process.stdout() + &process.stderr();
        assert!(!output.is_empty() && !output.contains(|c: char| c.is_control() && c != '\n'), "{output:?}");
        // `rm` only counts. The others must have had the text to print.
        assert!(command[0] == "rm" || output.contains("broken"), "{command:?}: {output:?}");
    }
}

#[tokio::test]
async fn rm_deletes_only_what_it_listed() {
    let rig = mixed().await;
    let rm = async |args: &[&str]| rig.redrive(&["dlq", "rm", "--yes", "--json"]).args(args).exits(0).await.report();
    assert_eq!(rm(&["--subject", "orders.us.>"]).await, json!({"selected": 2, "deleted": 2}));
    assert_eq!(column(&rig.dead_letters().await, "entry"), [1, 3, 5]);
    assert_eq!(rm(&["--all", "--consumer", CONSUMER]).await, json!({"selected": 2, "deleted": 2}));
    assert_eq!(column(&rig.dead_letters().await, "entry"), [5]);
}

#[tokio::test]
async fn rm_all_spares_later_deaths_and_what_it_cannot_read() {
    let rig = Rig::new().await;
    let _sidecar = rig.dead_letter_orders(200).await;
    let future = rig.js.publish("redrive.dlq.ORDERS.billing.9999.0", &[("Redrive-Format", "2")], "future").await;
    rig.app.answer(|_| Reply::status(422));
    let mut deletions = rig.js.tap("$JS.API.STREAM.MSG.DELETE.>").await;
    let mut rm = rig.redrive(&["dlq", "rm", "--all", "--yes", "--json"]).spawn();
    deletions.next().await;
    rig.publish("late").await;
    rm.expect_exit(0).await;
    assert_eq!(rm.report(), json!({"selected": 200, "deleted": 200}));
    assert_eq!(rig.only_dead_letter().await["sequence"], 201);
    assert_eq!(rig.js.stream(DLQ).await["state"]["first_seq"], future);
}

#[tokio::test]
async fn rm_deletes_an_entrys_parts_and_no_others() {
    let rig = Rig::empty("max_payload: 65536", ConnectOptions::new()).await;
    rig.create(json!({}), json!({})).await;
    rig.app.answer(|_| Reply::status(422));
    rig.publish("a".repeat(65536)).await;
    rig.publish("b".repeat(65536)).await;
    let _sidecar = rig.dead_letter_published().await;
    let (dead, stored) = (rig.dead_letters().await, rig.js.message_count(DLQ).await);
    assert!(stored > 2);

    rig.redrive(&["dlq", "rm", "--yes", &dead[0]["entry"].to_string()]).exits(0).await;
    assert_eq!(rig.js.message_count(DLQ).await, stored / 2);
    assert!(rig.show(&dead[1]).await["data"] == "b".repeat(65536));
}
