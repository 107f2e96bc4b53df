use serde_json::Value;

use super::parts::{self, Parts};
use super::{Head, fingerprint, format};
use crate::fuzz::run;
use crate::message::{Headers, Message, Time, subject};
use crate::policy::Reason;

/// One text field of each line of a fixture.
fn column(lines: &str, field: &str) -> Vec<String> {
    let rows = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.filter_map(|row| Some(row[field].as_str().filter(|text| !text.is_empty())?.to_owned())).collect()
}

#[test]
fn a_head_that_is_read_can_be_stored_again() {
    let samples = column(include_str!("../../tests/fixtures/format-1.stored.jsonl"), "headers");
    let words = [
        "\r\nRedrive-Lane: rescued",
        "\r\nRedrive-Parts: 1-a 2 3 4",
        "\r\nRedrive-Payload-Missing: x",
        "\r\nRedrive-First-Reason: failed\r\nRedrive-First-Status: 500\r\nRedrive-First-Error: x",
        "\r\nRedrive-Due: 2026-03-01T09:30:00Z\r\nRedrive-Busy-Step: 2\r\nRedrive-Lone-Refusals: 1",
        "Nats%2D",
    ];
    run("stored entries", &samples, &words, |block| {
        let Ok(head) = Head::read(&Headers::from_block(block.to_vec().into())) else { return false };
        let key = head.record.subject_end();
        assert!(subject::is_literal(&key) && key.split('.').count() == 4);
        assert!(head.size <= parts::LARGEST_MESSAGE);
        let message = Message { subject: head.subject, headers: head.headers, body: "body".into() };
        let (laid_out, fields) = Head::lay_out(&head.record, &message, 1 << 20);
        assert!(memchr::memmem::find(&fields, b"Nats-").is_none());
        let again = Head::read(&format::block(&fields, 0, None)).unwrap();
        assert_eq!((again.record, again.subject, again.headers), (laid_out.record, laid_out.subject, laid_out.headers));
        true
    });
}

#[test]
fn parts_name_one_write_of_a_possible_size() {
    run("parts", &["1798208709-ec37cf3528552da42a775cc8 3 10 22", "1-a 1 1 0"], &["-", " 1"], |text| {
        let Ok(parts) = String::from_utf8_lossy(text).parse::<Parts>() else { return false };
        assert!(subject::is_name(&parts.token));
        assert!([parts.count, parts.subject, parts.headers].iter().all(|number| *number <= parts::LARGEST_MESSAGE));
        assert_eq!(parts.to_string().parse(), Ok(parts.clone()));
        parts::is_abandoned(&parts.token, Time::now());
        assert!(parts.join(vec![0; 40].into(), 8).is_none_or(|message| message.body.len() == 8));
        true
    });
}

#[test]
fn any_error_is_grouped_by_its_cause_and_has_a_label_of_one_line() {
    let rows = include_str!("../../tests/fixtures/errors.jsonl").lines();
    let mut samples = Vec::new();
    let mut values: Vec<Value> = rows.map(|line| serde_json::from_str(line).unwrap()).collect();
    while let Some(value) = values.pop() {
        match value {
            Value::String(text) => samples.push(text),
            Value::Array(items) => values.extend(items),
            Value::Object(fields) => values.extend(fields.into_values()),
            _ => {}
        }
    }
    let words = ["Traceback (most recent call last)", "<title>", "&amp;", "{\"detail\":", "code ", "_", "field "];
    run("failure groups", &samples, &words, |error| {
        let error = String::from_utf8_lossy(error);
        assert!(!fingerprint::error_summary(&error).contains(['\r', '\n']));
        let group = |error: &str| fingerprint(Reason::Failed, Some(500), error);
        let plain = group(&error);
        assert_eq!(plain.len(), 8);
        assert_ne!(plain, fingerprint(Reason::Rejected, Some(500), &error));
        assert_ne!(plain, fingerprint(Reason::Failed, Some(502), &error));
        // These are of one length, so that a long error is clipped at the same place.
        let [one, same, other] =
            ["locked 1234567", "locked 7654321", "closed 1234567"].map(|start| group(&format!("{start} {error}")));
        assert!(one == same && one != other);
        true
    });
}
