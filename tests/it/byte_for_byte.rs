//! Whatever a server accepts reaches the DLQ byte for byte, through `run` and `watch`, and harms no neighbour.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::*;

const MAX_PAYLOAD: usize = 1024 * 1024;

#[derive(Clone, PartialEq)]
struct Odd {
    subject: Vec<u8>,
    block: Vec<u8>,
    body: Vec<u8>,
}

impl Odd {
    fn body(body: &[u8]) -> Self {
        Self { subject: SUBJECT.into(), block: Vec::new(), body: body.into() }
    }

    fn block(block: &[u8]) -> Self {
        Self { block: block.into(), ..Self::body(b"odd") }
    }

    fn headers(lines: &[u8]) -> Self {
        Self::block(&[b"NATS/1.0\r\n", lines, b"\r\n\r\n"].concat())
    }

    fn subject(end: &[u8]) -> Self {
        Self { subject: [b"orders.", end].concat(), ..Self::body(b"odd") }
    }

    /// The message that `dlq show --json` stands for.
    fn shown(entry: &Value) -> Self {
        let exact = |name: &str| Some(BASE64_STANDARD.decode(entry[format!("{name}_base64")].as_str()?).unwrap());
        let field = |name: &str| exact(name).unwrap_or_else(|| entry[name].as_str().unwrap().into());
        let mut lines = Vec::new();
        for (name, values) in entry["headers"].as_object().unwrap() {
            lines.extend(values.as_array().unwrap().iter().map(|value| format!("{name}: {}", value.as_str().unwrap())));
        }
        let plain = if lines.is_empty() { Vec::new() } else { Self::headers(lines.join("\r\n").as_bytes()).block };
        Self { subject: field("subject"), block: exact("headers").unwrap_or(plain), body: field("data") }
    }
}

/// Publishes each odd message between two good ones, so the odd ones have the even sequences.
async fn publish(odd: &[Odd]) -> (Rig, RawClient) {
    let rig = Rig::empty("max_control_line: 65536", async_nats::ConnectOptions::new()).await;
    let mut stream = json!({"allow_rollup_hdrs": true});
    if rig.js.client.is_server_compatible(2, 11, 0) {
        stream["allow_msg_ttl"] = true.into();
    }
    rig.js.add_stream(STREAM, "orders.>", stream).await;
    let mut raw = RawClient::connect(&rig.server).await;
    rig.publish("good").await;
    for message in odd {
        raw.publish(&message.subject, &message.block, &message.body).await;
        rig.publish("good").await;
    }
    // Last, because on 2.9 a rollup makes a consumer skip messages.
    rig.js.add_consumer(STREAM, CONSUMER, json!({})).await;
    (rig, raw)
}

async fn stored_block(rig: &Rig, stream: &str, sequence: &Value) -> Vec<u8> {
    let stored = rig.js.api(&format!("STREAM.MSG.GET.{stream}"), json!({"seq": sequence})).await;
    BASE64_STANDARD.decode(stored["message"]["hdrs"].as_str().unwrap_or_default()).unwrap()
}

async fn expect_kept(rig: &Rig, odd: &[Odd]) {
    let mut dead = rig.wait_for_dead_letters(odd.len()).await;
    dead.sort_by_key(|entry| entry["sequence"].as_u64());
    for (index, (entry, sent)) in dead.iter().zip(odd).enumerate() {
        assert_fields(entry, json!({"sequence": 2 * index + 2, "size": sent.body.len(), "payload_missing": false}));
        let shown = rig.show(entry).await;
        let mut sent = sent.clone();
        // Newer servers drop a block with a status line before they store the message.
        if sent.block.starts_with(b"NATS/1.0 ") {
            sent.block = stored_block(rig, STREAM, &entry["sequence"]).await;
        }
        assert!(Odd::shown(&shown) == sent, "message {index} was changed: {:.2000}", shown.to_string());
        let block = String::from_utf8(stored_block(rig, DLQ, &entry["entry"]).await).unwrap();
        assert!(!block.split_once("Redrive-").unwrap().1.contains("Nats-"), "{block}");
    }
}

/// The app rejects the odd messages. Returns the headers with which each reached it, if it did.
async fn through_run(odd: &[Odd]) -> Vec<Option<hyper::HeaderMap>> {
    let (rig, _) = publish(odd).await;
    rig.app.answer(|request| Reply::status(if request.body == "good" { 200 } else { 422 }));
    let _sidecar = rig.sidecar().start().await;
    rig.wait_until_drained().await;
    expect_kept(&rig, odd).await;
    assert_eq!(rig.app.attempts("good"), vec![1; odd.len() + 1]);
    let requests = rig.app.requests();
    let reached = |(index, sent): (usize, &Odd)| {
        let sequence = (2 * index + 2).to_string();
        let request = requests.iter().find(|request| request.header("redrive-sequence") == sequence)?;
        assert!(request.body == sent.body, "the app got another body for message {index}");
        Some(request.headers.clone())
    };
    let reached: Vec<_> = odd.iter().enumerate().map(reached).collect();
    for entry in rig.dead_letters().await {
        let delivered = reached[entry["sequence"].as_u64().unwrap() as usize / 2 - 1].is_some();
        assert_eq!(entry["reason"], if delivered { "rejected" } else { "undeliverable" });
    }
    reached
}

/// A native worker terminates the odd messages.
async fn through_watch(odd: &[Odd], kept: &[Odd]) {
    let (rig, mut raw) = publish(odd).await;
    let mut watcher = rig.redrive(&["watch"]).spawn();
    watcher.wait_for_log(r#""message":"watching"#).await;
    for index in 0..=2 * odd.len() {
        raw.work(STREAM, CONSUMER, if index % 2 == 0 { "+ACK" } else { "+TERM" }).await;
    }
    expect_kept(&rig, kept).await;
    watcher.stop().await;
}

/// Every one of these must reach the app.
async fn through_both(odd: &[Odd]) -> Vec<hyper::HeaderMap> {
    let reached = through_run(odd).await;
    through_watch(odd, odd).await;
    let expect = |(index, headers): (usize, Option<_>)| headers.unwrap_or_else(|| panic!("{index} was not delivered"));
    reached.into_iter().enumerate().map(expect).collect()
}

fn values<'a>(headers: &'a hyper::HeaderMap, name: &str) -> Vec<&'a str> {
    headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect()
}

#[tokio::test]
async fn empty_binary_and_largest_bodies_are_kept() {
    let binary = |size: usize| (0..size).map(|index| (index % 257) as u8).collect::<Vec<_>>();
    let tagged = Odd::headers(b"Tag: one");
    through_both(&[
        Odd::body(b""),
        Odd { body: Vec::new(), ..tagged.clone() },
        Odd::body(&binary(256)),
        Odd::body(b"\r\nPING\r\n"),
        Odd::body(&binary(MAX_PAYLOAD)),
        Odd { body: binary(MAX_PAYLOAD - tagged.block.len()), ..tagged },
    ])
    .await;
}

#[tokio::test]
async fn the_largest_header_block_and_very_long_subjects_are_kept() {
    let largest = |byte| Odd::headers(&[&b"Big: "[..], &vec![byte; 65_535 - 19]].concat());
    assert_eq!(largest(b'x').block.len(), 65_535);
    let odd = [largest(b'x'), largest(0xff), Odd::subject(&[b's'; 3900]), Odd::subject(&[b's'; 30_000])];
    let reached = through_both(&odd).await;
    assert_eq!(reached[0]["big"].len(), 65_535 - 19);
    assert_eq!(reached[3]["redrive-subject"].as_bytes(), odd[3].subject);
}

#[tokio::test]
async fn repeated_names_their_case_and_text_beyond_ascii_are_kept() {
    let odd = [
        Odd::headers(b"Tag: 1\r\nOther: x\r\nTag: 2\r\ntag: 3\r\nTAG: 1"),
        Odd::headers("City: Zürich 100%".as_bytes()),
        Odd::subject("zürich.%41".as_bytes()),
    ];
    let reached = through_both(&odd).await;
    assert_eq!(values(&reached[0], "tag"), ["1", "2", "3", "1"]);
    assert_eq!(values(&reached[1], "city"), ["Z%C3%BCrich 100%"]);
}

#[tokio::test]
async fn no_nats_header_acts_on_the_dlq() {
    let lines = [
        "Nats-Msg-Id: once",
        "Nats-Expected-Stream: ORDERS\r\nNats-Expected-Last-Sequence: 3\r\nNats-Expected-Last-Subject-Sequence: 0",
        "Nats-Rollup: sub",
        "Nats-TTL: 1h",
        "Nats-Stream: OTHER\r\nNats-Subject: other\r\nNats-Sequence: 7",
        "Nats-Time-Stamp: never\r\nNats-Last-Sequence: 7\r\nNats-Msg-Size: 7\r\nNats-Marker-Reason: MaxAge",
        "nats-rollup: all\r\nnats-incr: +1\r\nnats-batch-id: b\r\nnats-schedule-next: purge",
    ];
    let odd = lines
        .iter()
        .enumerate()
        .map(|(index, lines)| Odd { subject: format!("orders.{index}").into(), ..Odd::headers(lines.as_bytes()) });
    let reached = through_both(&odd.collect::<Vec<_>>()).await;
    assert_eq!(values(&reached[2], "nats-rollup"), ["sub"]);
}

#[tokio::test]
async fn headers_that_other_clients_cannot_parse_are_delivered_and_kept() {
    let reached = through_both(&[
        Odd::headers(b"Latin: caf\xe9"),
        Odd::headers(b"Two Words: x\r\nN\xc3\xa4me: y"),
        Odd::headers(b"no colon\r\n: no name\r\n folded\r\nEmpty:\r\nPadded:   x  "),
        Odd::block(b"NATS/1.0\r\n\r\n"),
        Odd::block(b"not a header block"),
        // What the server itself says to a pull.
        Odd { body: Vec::new(), ..Odd::block(b"NATS/1.0 409 Consumer Deleted\r\n\r\n") },
        Odd { body: Vec::new(), ..Odd::block(b"NATS/1.0 100 Idle Heartbeat\r\n\r\n") },
    ])
    .await;
    assert_eq!(values(&reached[0], "latin"), ["caf%E9"]);
    assert_eq!(values(&reached[1], "two%20words"), ["x"]);
}

#[tokio::test]
async fn headers_cannot_frame_the_request_or_pose_as_redrives() {
    let reached = through_both(&[
        Odd::headers(b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\nConnection: close\r\nExpect: 100-continue"),
        Odd::headers(b"Redrive-Attempt: 9\r\nRedrive_Attempt: 8\r\nRedrive-Format: 2\r\nRedrive-Parts: a 1 1 1"),
        Odd::headers(b"Control: a\0b\rc\x7f\r\n(name): x"),
    ])
    .await;
    assert_eq!(values(&reached[0], "content-length"), ["3"]);
    for name in ["transfer-encoding", "connection", "expect"] {
        assert!(!reached[0].contains_key(name) && reached[0].contains_key(format!("redrive-original-{name}")));
    }
    assert_eq!(values(&reached[1], "redrive-attempt"), ["1"]);
    assert_eq!(values(&reached[1], "redrive-original-redrive_attempt"), ["8"]);
    assert_eq!(values(&reached[2], "control"), ["a%00b%0Dc%7F"]);
}

#[tokio::test]
async fn a_header_that_http_cannot_carry_is_kept_as_undeliverable() {
    let odd = [Odd::headers(&[&[0xff; 30_000][..], b": x"].concat())];
    assert_eq!(through_run(&odd).await, [None]);
    through_watch(&odd, &odd).await;
}

#[tokio::test]
async fn run_keeps_a_subject_that_is_not_utf8() {
    let reached = through_run(&[Odd::subject(b"caf\xe9")]).await;
    assert_eq!(values(reached[0].as_ref().unwrap(), "redrive-subject"), ["orders.caf%E9"]);
}

/// The server hands a stored message over as JSON, which has no way to write such a byte.
#[tokio::test]
async fn watch_keeps_a_subject_that_is_not_utf8() {
    through_watch(&[Odd::subject(b"caf\xe9")], &[Odd::subject(b"caf\xe9")]).await;
}

#[tokio::test]
async fn parts_without_a_head_are_no_entry_and_are_collected_once_old() {
    for command in ["run", "watch"] {
        let rig = Rig::new().await;
        rig.sidecar().start().await.stop().await;
        let part = |token: &str| format!("redrive.parts.dlq.{STREAM}.{CONSUMER}.1.0.{token}.0");
        let young = part(&format!("{}-young", jiff::Timestamp::now().as_second()));
        rig.js.publish(&young, &[], "half").await;
        // Later in the stream and in the alphabet, so the young part has been judged once this one is gone.
        rig.js.publish(&part("999999999-old"), &[], "half").await;
        assert!(rig.dead_letters().await.is_empty());

        let _process = if command == "run" { rig.sidecar() } else { rig.redrive(&[command]) }.spawn();
        eventually("the old part to go", async || rig.js.message_count(DLQ).await < 2).await;
        let left = rig.js.api(&format!("STREAM.MSG.GET.{DLQ}"), json!({"seq": 1})).await;
        assert_eq!(left["message"]["subject"], young);
    }
}
