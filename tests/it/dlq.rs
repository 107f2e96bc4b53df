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
    assert_eq!(entry["group"], "0520194e", "a cause keeps its group's name from release to release");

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

#[tokio::test]
async fn a_dlq_deleted_under_the_sidecar_loses_no_later_death_and_repeats_no_warning() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422));
    let sidecar = rig.sidecar().env("REDRIVE_DLQ_STORAGE", "memory").start().await;
    rig.js.api(&format!("STREAM.DELETE.{DLQ}"), Value::Null).await;
    rig.publish("bad").await;
    assert_fields(&rig.show(&rig.only_dead_letter().await).await, json!({"data": "bad"}));
    assert_eq!(sidecar.stderr().matches("REDRIVE_DLQ has memory storage").count(), 1);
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
