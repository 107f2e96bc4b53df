//! `dlq export` and `dlq import`.

use std::io::{Seek, Write};

use async_nats::ConnectOptions;

use crate::support::*;

/// An export of redrive 0.1.0. Never write it again: every later version must import it as it is.
const EXPORT: &str = include_str!("../fixtures/format-1.export.jsonl");

fn fixture() -> Vec<Value> {
    EXPORT.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn entry(sequence: u64, changes: Value) -> Value {
    let mut entry = fixture().remove(0);
    entry["sequence"] = sequence.into();
    entry.as_object_mut().unwrap().retain(|name, _| !["entry", "id", "size"].contains(&name.as_str()));
    entry.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    entry
}

fn jsonl(entries: &[Value]) -> String {
    entries.iter().map(|entry| format!("{entry}\n")).collect()
}

/// Standard output, or for a failure standard error.
async fn import(rig: &Rig, bytes: impl AsRef<[u8]>, flags: &[&str], code: i32) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let done = rig.redrive(&["dlq", "import", file.path().to_str().unwrap()]).args(flags).exits(code).await;
    if code == 0 { done.stdout() } else { done.stderr() }
}

async fn expect_import(rig: &Rig, bytes: impl AsRef<[u8]>, imported: usize, already_there: usize) {
    let totals: Value = serde_json::from_str(&import(rig, bytes, &["--json"], 0).await).unwrap();
    assert_eq!(totals, json!({"imported": imported, "already_there": already_there}));
}

async fn export(rig: &Rig) -> Vec<Value> {
    rig.redrive(&["dlq", "export"]).exits(0).await.json_lines()
}

async fn expect_export(rig: &Rig, expected: &[Value]) {
    let exported = export(rig).await;
    assert_eq!(exported.len(), expected.len());
    for (actual, mut expected) in exported.iter().zip(expected.to_vec()) {
        expected["entry"] = actual["entry"].clone();
        assert_fields(actual, expected);
    }
}

#[tokio::test]
async fn the_first_export_format_is_imported_and_a_second_import_changes_nothing() {
    let rig = Rig::new().await;
    expect_import(&rig, EXPORT, 5, 0).await;
    expect_export(&rig, &fixture()).await;
    let state = rig.js.stream(DLQ).await["state"]["last_seq"].as_u64().unwrap();
    assert_contains(&import(&rig, EXPORT, &[], 0).await, &["Imported 0 dead letters", "5 already there"]);
    assert_eq!(rig.js.stream(DLQ).await["state"]["last_seq"], state);

    let some = rig.redrive(&["dlq", "export", "--json", "--reason", "terminated"]).exits(0).await;
    assert_eq!(some.json_lines().len(), 1);
    assert_contains(&some.stderr(), &["Exported 1 dead letter"]);
    let none = rig.redrive(&["dlq", "export", "--reason", "timeout"]).exits(0).await;
    assert_eq!(none.stdout(), "");
    assert_contains(&none.stderr(), &["No dead letters", "reason timeout"]);
}

#[tokio::test]
async fn a_first_cause_is_imported_listed_shown_and_exported() {
    let rig = Rig::new().await;
    let first = json!({"reason": "failed", "status": 500, "error": "no price\u{1b}[2J\nfor Zoë"});
    let causes = [first.clone(), json!({"reason": "timeout"}), Value::Null];
    let entries: Vec<_> = (1..).zip(causes).map(|(n, cause)| entry(n, json!({"first_cause": cause}))).collect();
    expect_import(&rig, jsonl(&entries), 3, 0).await;

    let bare = json!({"reason": "timeout", "status": null, "error": ""});
    let listed = rig.dead_letters().await;
    for rows in [&listed, &export(&rig).await] {
        let causes: Vec<_> = rows.iter().map(|row| row.get("first_cause")).collect();
        assert_eq!(causes, [Some(&first), Some(&bare), None]);
    }
    assert_eq!(rig.show(&listed[0]).await["first_cause"], first);
    let shown = async |number| rig.redrive(&["dlq", "show", number]).exits(0).await.stdout();
    assert_contains(&shown("1").await, &["rejected 422", "First cause: failed 500\n  no price", "for Zoë"]);
    assert!(!shown("1").await.contains('\u{1b}'));
    assert_contains(&shown("2").await, &["First cause: timeout\n\n"]);
    assert!(!shown("3").await.contains("First cause"));
}

#[tokio::test]
async fn a_first_error_too_long_for_a_head_is_cut_and_the_rest_is_kept() {
    let rig = Rig::new().await;
    let mut long = entry(1, json!({"first_cause": {"reason": "failed", "error": "é".repeat(1 << 20)}}));
    expect_import(&rig, long.to_string(), 1, 0).await;
    let exported = export(&rig).await.remove(0);
    assert!((1..24 << 10).contains(&exported["first_cause"]["error"].as_str().unwrap().len()));
    long.as_object_mut().unwrap().remove("first_cause");
    assert_fields(&exported, long);
}

#[tokio::test]
async fn odd_bytes_and_parts_move_to_a_server_with_a_smaller_max_payload() {
    let rig = Rig::new().await;
    rig.app.answer(|_| Reply::status(422));
    let mut raw = RawClient::connect(&rig.server).await;
    raw.publish(b"orders.caf\xe9", b"NATS/1.0\r\nA: 1\r\nB:\xff\r\nA: 2\r\n\r\n", b"\x00\xff").await;
    rig.publish(vec![0xfe; 1 << 20]).await;
    rig.publish("").await;
    let _sidecar = rig.sidecar().start().await;
    rig.wait_for_dead_letters(3).await;
    let exported = rig.redrive(&["dlq", "export"]).exits(0).await;
    assert_contains(&exported.stdout(), &["subject_base64", "headers_base64"]);

    let fresh = Rig::empty("max_payload: 65536", ConnectOptions::new()).await;
    expect_import(&fresh, exported.stdout_bytes(), 3, 0).await;
    expect_export(&fresh, &exported.json_lines()).await;
    let count = fresh.js.message_count(DLQ).await;
    expect_import(&fresh, exported.stdout_bytes(), 0, 3).await;
    assert_eq!(fresh.js.message_count(DLQ).await, count);
}

#[tokio::test]
async fn order_is_kept_among_parts_and_deaths_that_share_a_sequence() {
    let rig = Rig::empty("max_payload: 8192", ConnectOptions::new()).await;
    let mut entries: Vec<_> = (1..=600).map(|sequence| entry(sequence, json!({}))).collect();
    entries[10] = entry(11, json!({"data": "x".repeat(20_000)}));
    entries[20] = entry(20, json!({"published": "2026-01-01T00:00:00Z"}));
    entries[400] = entry(1, json!({"published": "2026-01-01T00:00:00Z"}));
    entries[2] = fixture().remove(3);
    expect_import(&rig, jsonl(&entries), 600, 0).await;
    expect_export(&rig, &entries).await;
    expect_import(&rig, jsonl(&entries), 0, 600).await;
}

#[tokio::test]
async fn an_export_is_read_as_people_save_it() {
    let rig = Rig::new().await;
    let windows = format!("\u{feff}{}", EXPORT.replace('\n', "\r\n\r\n"));
    let forms: [Vec<u8>; 5] = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into(),
        fixture().iter().map(|entry| format!("{entry:#}\n")).collect::<String>().into(),
        format!("{:#}", json!(fixture())).into(),
        json!(fixture()).to_string().into(),
    ];
    for form in forms {
        expect_import(&rig, form, 5, 0).await;
        expect_export(&rig, &fixture()).await;
        rig.js.api(&format!("STREAM.PURGE.{DLQ}"), json!({})).await;
    }
}

#[tokio::test]
async fn a_dash_is_standard_input() {
    let rig = Rig::new().await;
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(EXPORT.as_bytes()).unwrap();
    input.rewind().unwrap();
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_redrive"));
    command.env_clear().env("NATS_URL", rig.server.url()).args(["dlq", "import", "-"]).stdin(input);
    assert!(command.kill_on_drop(true).output().await.unwrap().status.success());
    expect_export(&rig, &fixture()).await;
}

#[tokio::test]
async fn a_fault_stops_the_import_with_its_line_its_cause_and_the_count() {
    let rig = Rig::new().await;
    let with = |changes| entry(99, changes).to_string();
    let faults = [
        (r#"{"stream":"ORD"#.into(), "cut short"),
        (r#"{"stream":"ORDERS""#.into(), "cut short"),
        (r#"{"stream" "ORDERS"}"#.into(), "not valid JSON"),
        ("42".into(), "expected a JSON object"),
        ("[".into(), "never closed"),
        ("{}".into(), "`stream` is missing"),
        (with(json!({"format": 2})), "upgrade redrive"),
        (with(json!({"consumer": "a.b"})), "`consumer` is \"a.b\""),
        (with(json!({"died": "today"})), "`died` is \"today\""),
        (with(json!({"first_cause": "failed"})), "`first_cause` is \"failed\"; give an object"),
        (with(json!({"first_cause": {"status": 500}})), "in `first_cause`, `reason` is missing"),
        (with(json!({"first_cause": {"reason": "failed", "status": -1}})), "in `first_cause`, `status` is -1"),
        (with(json!({"subject": "a b"})), "white space"),
        (with(json!({"headers": {"A": ["1\r\nB: 2"]}})), "line breaks"),
        (with(json!({"data": null})), "no `data`"),
        (with(json!({"data": null, "data_base64": "%"})), "not base64"),
        (with(json!({"payload_missing": true})), "there is a body"),
        (with(json!({"size": 3})), "`size` says 3"),
    ];
    for (sequence, (fault, cause)) in (1..).zip(faults) {
        let after = if fault == "[" { String::new() } else { with(json!({})) };
        let file = format!("{}\n\n{fault}\n{after}\n", entry(sequence, json!({})));
        assert_contains(&import(&rig, file, &[], 1).await, &["line 3: ", cause, "Imported 1 dead letter "]);
        assert_eq!(rig.js.message_count(DLQ).await, sequence);
    }
}

#[tokio::test]
async fn a_full_dlq_is_named_and_the_import_goes_on_once_there_is_room() {
    let rig = Rig::new().await;
    let entries: Vec<_> = (1..=40).map(|sequence| entry(sequence, json!({"data": "x".repeat(100_000)}))).collect();
    let error = import(&rig, jsonl(&entries), &["--dlq-max-bytes", "2MiB"], 1).await;
    let stored = rig.js.message_count(DLQ).await as usize;
    assert_eq!(stored, 18, "as many as fit in nine tenths of the limit");
    assert_contains(&error, &[&format!("line {}: {DLQ} is full", stored + 1), &format!("Imported {stored} dead")]);
    rig.js.update_stream(DLQ, json!({"max_bytes": -1})).await;
    expect_import(&rig, jsonl(&entries), 40 - stored, stored).await;
    expect_export(&rig, &entries).await;
}
