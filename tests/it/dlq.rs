//! Dead letters: copied, confirmed, then acknowledged, and found again.

use async_nats::ConnectOptions;

use crate::support::*;

#[tokio::test]
async fn ls_and_show_give_back_the_message_and_its_cause() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422).body("no such\r\ncurrency: \u{20ac}"));
    let headers = [("Tag", "one"), ("Tag", "two"), ("Nats-Msg-Id", "order-7")];
    rig.js.publish(SUBJECT, &headers, r#"{"id":7}"#).await;
    let _sidecar = rig.sidecar().start().await;

    let entry = rig.only_dead_letter().await;
    let request = rig.app.requests().remove(0);
    assert_fields(
        &entry,
        json!({
            "entry": 1, "id": request.header("redrive-id"), "stream": STREAM, "consumer": CONSUMER,
            "subject": SUBJECT, "sequence": 1, "published": request.header("redrive-published"),
            "reason": "rejected", "status": 422, "error": "no such\r\ncurrency: \u{20ac}",
            "attempts": 1, "replays": 0, "size": 8, "payload_missing": false,
        }),
    );
    let time = |field: &str| entry[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time("died") >= time("published"));
    assert!(entry["group"].is_string());

    let shown = rig.show(&entry).await;
    assert_fields(&shown, entry);
    assert_fields(
        &shown,
        json!({
            "data": r#"{"id":7}"#, "headers": {"Tag": ["one", "two"], "Nats-Msg-Id": ["order-7"]},
        }),
    );
    let table = rig.redrive(&["dlq", "ls"]).exits(0).await;
    assert_contains(&table.stdout(), &[SUBJECT, "no such"]);
    let page = rig.redrive(&["dlq", "show", "1"]).exits(0).await;
    assert_contains(&page.stdout(), &[SUBJECT, "rejected", "422", "currency", "order-7"]);
}

#[tokio::test]
async fn an_entry_is_the_original_body_under_its_consumers_subject() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422));
    rig.publish(&b"\x00\xff\r\n"[..]).await;
    let _sidecar = rig.sidecar().start().await;
    let entry = rig.only_dead_letter().await;
    assert_fields(&rig.show(&entry).await, json!({"data": null, "data_base64": "AP8NCg=="}));

    let stream = async_nats::jetstream::new(rig.js.client.clone()).get_stream(DLQ).await;
    let stored = stream.unwrap().get_raw_message(1).await.unwrap();
    assert!(stored.subject.starts_with("redrive.dlq.ORDERS.billing."), "{}", stored.subject);
    assert_eq!(stored.payload, &b"\x00\xff\r\n"[..]);
    assert_eq!(stored.headers.get("Redrive-Format").unwrap().as_str(), "1");
}

#[tokio::test]
async fn a_message_of_max_payload_is_one_whole_entry() {
    let rig = Rig::empty("max_payload: 65536", ConnectOptions::new()).await;
    rig.create(json!({}), json!({})).await;
    rig.app.answer(|_| Reply::status(422));
    let body: Vec<u8> = (0..65536).map(|index| (index % 251) as u8).collect();
    rig.publish(body.clone()).await;
    let _sidecar = rig.sidecar().start().await;

    let entry = rig.only_dead_letter().await;
    assert_eq!(entry["size"], 65536);
    let show = rig.redrive(&["dlq", "show", &entry["entry"].to_string(), "--raw"]);
    assert!(show.exits(0).await.stdout_bytes() == body);
}

#[tokio::test]
async fn control_characters_never_reach_the_terminal() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422).body("\x1b[2Jerror"));
    rig.js.publish(SUBJECT, &[("Tag", "\x1b[2Jheader")], "\x1b[2Jbody").await;
    let sidecar = rig.sidecar().start().await;
    rig.only_dead_letter().await;
    for args in [&["dlq", "ls"][..], &["dlq", "show", "1"]] {
        let output = rig.redrive(args).exits(0).await.stdout();
        assert!(output.contains("error") && !output.contains('\x1b'), "{output:?}");
    }
    assert!(!sidecar.stderr().contains('\x1b'));
}

#[tokio::test]
async fn reading_creates_nothing_and_a_missing_entry_is_named() {
    let rig = Rig::new().await;
    assert!(rig.dead_letters().await.is_empty());
    assert_eq!(rig.js.api("STREAM.NAMES", Value::Null).await["streams"], json!([STREAM]));

    let _sidecar = rig.sidecar().start().await;
    let failed = rig.redrive(&["dlq", "show", "4711"]).exits(1).await;
    assert_contains(&failed.stderr(), &["4711"]);
}

#[tokio::test]
async fn a_namespace_has_a_dlq_of_its_own() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422));
    rig.publish("bad").await;
    let _sidecar = rig.sidecar().env("REDRIVE_NAMESPACE", "team").start().await;
    rig.wait_until_drained().await;
    assert_eq!(rig.js.message_count("TEAM_DLQ").await, 1);
    let ls = rig.redrive(&["dlq", "ls", "--json", "--namespace", "team"]);
    assert_eq!(ls.exits(0).await.json_lines().len(), 1);
    assert!(rig.dead_letters().await.is_empty());
}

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
    assert_contains(&why, &["maximum bytes"]);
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

#[tokio::test]
async fn a_dlq_deleted_under_the_sidecar_loses_no_later_death() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422));
    let _sidecar = rig.sidecar().start().await;
    rig.js.api(&format!("STREAM.DELETE.{DLQ}"), Value::Null).await;
    rig.publish("bad").await;
    assert_fields(&rig.show(&rig.only_dead_letter().await).await, json!({"data": "bad"}));
}

/// The first sidecar's user may not acknowledge, which holds it between the copy and
/// the ack for as long as the test needs to kill it there.
async fn killed_between_the_copy_and_the_ack(max_deliver: i64) {
    let users = r#"
        authorization { users: [
            { user: anyone, password: x }
            { user: mute, password: x, permissions: { publish: { deny: "$JS.ACK.ORDERS.>" } } }
        ] }
        no_auth_user: anyone"#;
    let rig = Rig::empty(users, ConnectOptions::new()).await;
    rig.create(json!({}), json!({"ack_wait": nanos(1500), "max_deliver": max_deliver})).await;
    rig.app.answer(|_| Reply::status(422).body("invalid"));
    let mute = rig.sidecar().env("NATS_USER", "mute").env("NATS_PASSWORD", "x");
    let mut first = mute.start().await;
    rig.publish("bad").await;
    let before = rig.wait_for_dead_letters(1).await;
    first.kill().await;
    assert_eq!(rig.js.message_count(DLQ).await, 1);

    let mut copies = rig.js.tap("redrive.dlq.>").await;
    let mut second = rig.sidecar().start().await;
    copies.next().await;
    rig.wait_until_drained().await;
    second.stop().await;
    assert_eq!(rig.dead_letters().await, before);
    assert_eq!(rig.js.message_count(DLQ).await, 1);
}

#[tokio::test]
async fn a_redelivery_after_the_copy_adds_no_entry() {
    killed_between_the_copy_and_the_ack(-1).await;
}

#[tokio::test]
async fn an_advisory_after_the_copy_adds_no_entry() {
    killed_between_the_copy_and_the_ack(1).await;
}
