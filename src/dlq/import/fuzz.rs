use std::io::BufReader;

use super::parse::parse;
use super::split::Splitter;
use crate::dlq::view::FullEntry;
use crate::fuzz::run;
use crate::store::{Entry, Head, format};

const EXPORT: &str = include_str!("../../../tests/fixtures/format-1.export.jsonl");

fn objects(input: &[u8], capacity: usize) -> (Vec<(Vec<u8>, u64)>, bool) {
    let (mut splitter, mut found) = (Splitter::new(BufReader::with_capacity(capacity, input)), Vec::new());
    loop {
        match splitter.next() {
            Ok(Some(object)) => found.push((object, splitter.start())),
            end => return (found, end.is_ok()),
        }
    }
}

#[test]
fn the_splitter_agrees_with_a_json_parser() {
    let samples = ["{\"a\":\"}\\\"\\\\\"}\n{\"b\":[{},{\"c\":1}]}\n", "[{\"a\":1},\r\n {\n\"b\":{}\n}\n]"];
    run("import splitter", &samples, &["{}", "{\"a\":", "\\\"", "[{"], |input| {
        let (found, ended) = objects(input, 8192);
        assert_eq!((found.clone(), ended), objects(input, 1 + input.len() % 7));
        type Object = serde_json::Map<String, serde_json::Value>;
        let lines = serde_json::Deserializer::from_slice(input).into_iter().collect::<Result<Vec<Object>, _>>();
        if let Ok(expected) = lines.or_else(|_| serde_json::from_slice(input)) {
            let found: Vec<Object> = found.iter().map(|(object, _)| serde_json::from_slice(object).unwrap()).collect();
            assert_eq!((found, ended), (expected, true));
        }
        ended
    });
}

#[test]
fn what_is_imported_is_stored_and_exported_as_it_was() {
    let words =
        ["data", "data_base64", "headers", "\"payload_missing\":true,", "\"headers_base64\":\"AA==\",", "Nats-"];
    run("import lines", &EXPORT.lines().collect::<Vec<_>>(), &words, |line| {
        let Ok((record, message)) = parse(line) else { return false };
        let (_, fields) = Head::lay_out(&record, &message, 1 << 20);
        let head = Head::read(&format::block(&fields, 0, None)).unwrap();
        assert_eq!(head.record, record);
        let entry = Entry { number: 1, stored: record.died, read: std::time::Instant::now(), head };
        let exported = serde_json::to_vec(&FullEntry::new(&entry, &message)).unwrap();
        assert_eq!(parse(&exported).unwrap(), (record, message));
        true
    });
}
