//! Arbitrary messages, through the stored format and back.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::message::Time;
use crate::policy::Reason;

/// Text that a server, a client or the encoding itself gives a meaning to.
const SPECIAL: &[&str] =
    &["Nats-", "Nats-Rollup: all", "nats", "-", "NATS/1.0\r\n", "\r\n", "%", "%2D", " ", ": ", "Redrive-Size: 1", "é"];

fn bytes(max_run: usize) -> impl Strategy<Value = Bytes> {
    let piece = prop_oneof![
        4 => select(SPECIAL).prop_map(|text| text.as_bytes().to_vec()),
        4 => vec(any::<u8>(), 0..24),
        1 => (any::<u8>(), 0..max_run).prop_map(|(byte, length)| vec![byte; length]),
    ];
    vec(piece, 0..8).prop_map(|pieces| pieces.concat().into())
}

fn records() -> impl Strategy<Value = Record> {
    let kinds = select(&[EntryKind::Dead, EntryKind::Edited, EntryKind::Requeued][..]);
    (any::<(u64, u32, u32, Option<u16>)>(), 0..i64::MAX, bytes(1024), kinds).prop_map(
        |((sequence, attempts, replays, status), nanos, error, kind)| Record {
            origin: Origin {
                stream: "Nats-Rollup".into(),
                consumer: "büro%".into(),
                sequence,
                published: Some(Time::from_nanos(nanos / 2)),
            },
            died: Time::from_nanos(nanos),
            reason: Reason::Terminated,
            status,
            error: String::from_utf8_lossy(&error).into_owned(),
            attempts,
            replays,
            missing: None,
            kind,
            first_cause: None,
            wait: None,
        },
    )
}

proptest! {
    #![proptest_config(crate::fuzz::seeded(1, 256))]

    #[test]
    fn any_message_comes_back_byte_for_byte(
        record in records(),
        (subject, headers, body) in (bytes(8_000), bytes(30_000), bytes(100_000)),
        max_payload in prop_oneof![1024..4096usize, 4096..100_000usize, Just(1 << 20)],
    ) {
        let message = Message { subject, headers: Headers::from_block(headers), body };
        let (written, fields) = Head::lay_out(&record, &message, max_payload);
        prop_assert!(fields.is_ascii());
        prop_assert!(memchr::memmem::find(&fields.to_ascii_lowercase(), b"nats-").is_none());

        let block = block(&fields, u64::MAX, Some(&"x".repeat(64)));
        let inline = if written.parts.is_some() { 0 } else { message.body.len() };
        prop_assert!(block.as_bytes().len() + inline <= max_payload && block.as_bytes().len() <= 65_535);

        let head = Head::read(&block).unwrap();
        // Only the error may be cut, and only to make room in a head that has parts.
        prop_assert!(record.error.starts_with(&head.record.error));
        prop_assert!(head.parts.is_some() || head.record.error == record.error);
        prop_assert_eq!(&Record { error: record.error.clone(), ..head.record }, &record);
        prop_assert_eq!(head.size, message.body.len());
        let read = match &head.parts {
            None => Some(Message { subject: head.subject, headers: head.headers, body: message.body.clone() }),
            Some(parts) => {
                let cut: Vec<_> = written.parts.unwrap().cut(&message).collect();
                prop_assert_eq!(cut.len(), parts.count);
                prop_assert!(cut.iter().all(|part| part.len() <= max_payload / 2));
                parts.join(cut.concat().into(), head.size)
            }
        };
        prop_assert_eq!(read, Some(message));
    }
}
