use serde_json::Value;

use super::{Headers, Time, json};
use crate::fuzz::run;

#[test]
fn header_fields_survive_being_written_again() {
    let samples = ["NATS/1.0\r\nA: 1\r\na:2\r\nbare\r\n\r\n", "NATS/1.0 409 Consumer Deleted\r\nB: 5\r\n\r\n"];
    run("header blocks", &samples, &["NATS/1.0", ": ", "\r\n\r\n"], |block| {
        let headers = Headers::from_block(block.to_vec().into());
        assert!(headers.fields().eq(Headers::from_fields(headers.fields()).fields()));
        let values: usize = json::headers(&headers).values().map(|values| values.as_array().unwrap().len()).sum();
        assert_eq!(values, headers.fields().count());
        headers.status().is_some() || values > 0
    });
}

#[test]
fn a_time_reads_back_as_it_is_shown() {
    let samples = ["2026-03-01T09:30:00.123456789Z", "2026-03-01T09:30:00+02:00", "2026-03-01", "2h 30m", "1.5d"];
    run("times", &samples, &["T", "Z", "-009999", "23:59:60", "[UTC]", "years", "ns"], |text| {
        let Ok(time) = Time::parse_loosely(&String::from_utf8_lossy(text)) else { return false };
        assert_eq!(time.to_string().parse::<Time>().unwrap(), time);
        assert!(time.since(time.whole_seconds()).as_secs() == 0);
        crate::util::text::duration(Time::now().since(time));
        true
    });
}

#[test]
fn indenting_changes_only_white_space() {
    let samples = [r#"{"id":12345678901234567890123,"a":[],"s":"{\\\", ","b":[1.10,{"c":null}]}"#, "[[ {} ], \"é\"]"];
    run("indenting", &samples, &["[[", "]]", "{\"a\":", "\\\""], |body| {
        let Some(shown) = json::readable(body) else { return false };
        let (text, bare) = (String::from_utf8_lossy(body), |text: &str| text.replace([' ', '\t', '\r', '\n'], ""));
        assert_eq!(bare(&shown), bare(&text));
        let value = serde_json::from_str::<Value>(&text).ok();
        assert_eq!(serde_json::from_str::<Value>(&shown).ok(), value);
        value.is_some()
    });
}
