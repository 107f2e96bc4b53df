use std::collections::{HashMap, HashSet};

use proptest::array::uniform2;
use proptest::sample::select;
use serde_json::Value;

use super::*;

/// A cause a line, with the first kibibyte of what a small app in that framework answered.
const CAPTURED: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/errors.jsonl"));

fn causes() -> impl Iterator<Item = Value> {
    CAPTURED.lines().map(|line| serde_json::from_str(line).unwrap())
}

fn bodies(cause: &Value) -> impl Iterator<Item = &str> {
    cause["bodies"].as_array().unwrap().iter().map(|body| body.as_str().unwrap())
}

fn group(error: &str) -> String {
    fingerprint(Reason::Failed, Some(500), error)
}

#[test]
fn each_captured_cause_is_one_group_of_its_own() {
    let mut seen = HashMap::new();
    for cause in causes() {
        let first = bodies(&cause).next().unwrap();
        for body in bodies(&cause) {
            assert_eq!(group(body), group(first), "{} and {}", error_summary(body), error_summary(first));
        }
        // Spring Boot says the same in JSON and on its page.
        let what = cause["cause"].as_str().unwrap().split(',').next().unwrap().to_owned();
        let other = seen.insert((cause["framework"].to_string(), group(first)), what.clone());
        assert!(other.as_ref().is_none_or(|other| *other == what), "{what} is grouped with {other:?}");
    }
}

#[test]
fn the_label_is_the_summary_of_a_captured_body() {
    for cause in causes() {
        for label in bodies(&cause).map(error_summary) {
            assert!(label.contains(cause["phrase"].as_str().unwrap()), "{label}");
            assert!(label.len() < 200 && !label.contains("</") && !label.contains("timestamp"), "{label}");
        }
    }
}

#[test]
fn codes_and_names_keep_causes_apart() {
    for (text, one, other) in [
        ("GET /stock: {} Service error", "502", "503"),
        ("[Errno {}] failed", "104", "111"),
        ("exit status {}", "1", "137"),
        ("{} is empty", "billing.addressLine1", "billing.addressLine2"),
        ("KeyError: '{}'", "email", "name"),
        ("\"{}\" is required", "email", "name"),
        ("violates unique constraint \"{}\"", "users_email_key", "orders_pkey"),
        ("billing said \"{}\"", "card was declined", "account is closed"),
        ("billing: {\"error\":\"{}\"}", "timeout", "declined"),
        ("can't {}, won't retry", "read", "write"),
        ("{\"code\":{},\"ok\":false}", "17", "18"),
    ] {
        assert_ne!(group(&text.replace("{}", one)), group(&text.replace("{}", other)), "{text}");
    }
}

#[test]
fn values_do_not_split_a_cause() {
    for (text, one, other) in [
        ("order {} not found", "404", "503"),
        ("no order {}", "ORD-00001", "ORD-00942"),
        ("{} is locked", "user1", "user2"),
        ("no customer '{}'", "Ann Smith", "Zoë"),
        ("dial tcp {}: refused", "[fd00::a]:80", "10.0.0.1:443"),
        ("billing: {\"user\":\"{}\"}", "ann", "bob"),
    ] {
        assert_eq!(group(&text.replace("{}", one)), group(&text.replace("{}", other)), "{text}");
    }
}

/// Fingerprints are stored with dead letters, so a change splits a cause across an upgrade.
#[test]
fn fingerprints_stay_the_same_between_releases() {
    assert_eq!(group("Internal Server Error"), "41f6fdec");
    assert_eq!(group(r#"{"detail":"billing returned 503 for order 17"}"#), "710719f5");
    assert_eq!(group("<pre>Error: User &quot;ann&quot; is suspended</pre>"), "2e2669e6");
}

#[test]
fn the_reason_and_the_status_keep_groups_apart() {
    let verdicts =
        Reason::ALL.into_iter().flat_map(|reason| [None, Some(500), Some(502)].map(|status| (reason, status)));
    let groups: HashSet<_> = verdicts.map(|(reason, status)| fingerprint(reason, status, "no")).collect();
    assert_eq!(groups.len(), Reason::ALL.len() * 3);
}

#[test]
fn a_body_cut_anywhere_after_its_cause_keeps_its_group() {
    // How a stack frame starts on Express's page and in Spring Boot's JSON.
    const FRAMES: [&str; 2] = ["&nbsp;at ", r"\n\tat "];
    let mut traces = 0;
    for cause in causes() {
        let body = bodies(&cause).next().unwrap();
        let frame = FRAMES.iter().find_map(|frame| Some(body.find(frame)? + frame.len()));
        let whole = group(body);
        for (end, _) in body.char_indices().step_by(3) {
            // A cut before that may change the group, but must not panic.
            let cut = group(&body[..end]);
            assert!(cut == whole || frame.is_none_or(|frame| end <= frame), "{}", &body[..end]);
        }
        assert_ne!(group(&body[..1]), whole);
        traces += usize::from(frame.is_some());
    }
    assert!(traces >= 10, "{traces}");
}

proptest::proptest! {
    #![proptest_config(crate::fuzz::seeded(1, 256))]

    #[test]
    fn any_text_has_a_label_of_one_line_and_a_group_that_ignores_padding(
        text in r#"[{\["<]?[\]\[{}<>"'\\:,._ \naZ4é注\u{a0}]{0,60}"#,
    ) {
        assert!(!error_summary(&text).contains('\n'));
        assert_eq!(group(&text).len(), 8);
        assert_eq!(group(&format!("\n {text}\r\n")), group(&text));
        assert_ne!(group(&format!("locked {text}")), group(&format!("closed {text}")));
    }

    #[test]
    fn only_the_words_of_a_cause_decide_its_group(
        shape in select(&["{}", r#"{"detail":"{}"}"#, r#"{"errors":[{"message":"{}"#, "<p>{}</p>", "{}\n  at a.js"][..]),
        [one, other] in uniform2(r"[0-9]{1,12}|[0-9a-f]{8}-[0-9a-f]{4}|[a-z]{1,8}@example\.com|10\.0\.0\.[0-9]{1,2}:80"),
    ) {
        let of = |id: &str, state: &str| group(&shape.replace("{}", &format!("order {id} is {state}")));
        assert_eq!(of(&one, "locked"), of(&other, "locked"));
        assert_ne!(of(&one, "locked"), of(&one, "closed"));
    }
}
