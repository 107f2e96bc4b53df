//! Arbitrary messages, through the stored format and back.

use proptest::collection::vec;
use proptest::option;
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

fn causes() -> impl Strategy<Value = Cause> {
    (select(Reason::ALL.to_vec()), any::<Option<u16>>(), bytes(1024)).prop_map(|(reason, status, error)| Cause {
        reason,
        status,
        error: String::from_utf8_lossy(&error).into_owned(),
    })
}

fn waits() -> impl Strategy<Value = Wait> {
    // A count of 0 is not written.
    let count = || prop_oneof![Just(0), any::<u32>()];
    (0..i64::MAX, count(), count())
        .prop_map(|(due, step, lone)| Wait { due: Time::from_nanos(due), refusals: RefusalCounts { step, lone } })
}

fn records() -> impl Strategy<Value = Record> {
    let kinds = select(&[EntryKind::Dead, EntryKind::Edited, EntryKind::Requeued][..]);
    (any::<(u64, u32, u32)>(), 0..i64::MAX, causes(), kinds, option::of(causes()), option::of(waits())).prop_map(
        |((sequence, attempts, replays), nanos, Cause { reason, status, error }, kind, first_cause, wait)| Record {
            origin: Origin {
                stream: "Nats-Rollup".into(),
                consumer: "büro%".into(),
                sequence,
                published: Some(Time::from_nanos(nanos / 2)),
            },
            died: Time::from_nanos(nanos),
            reason,
            status,
            key: Key::new(&error.as_bytes()[..error.len().min(16)]),
            parked: [None, Some(Parked::Head), Some(Parked::Queue)][attempts as usize % 3],
            holds_key: replays % 2 == 1,
            reprocess: replays % 3 == 1,
            error,
            attempts,
            replays,
            missing: None,
            kind,
            first_cause,
            wait,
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
        // Only the errors may be cut, and only to make room in a head that has parts.
        let mut cut = record.clone();
        if head.parts.is_some() {
            cut.error.truncate(head.record.error.len());
            if let Some((first, read)) = cut.first_cause.as_mut().zip(head.record.first_cause.as_ref()) {
                first.error.truncate(read.error.len());
                prop_assert!(first.error.is_empty() || cut.error == record.error, "the first error goes first");
            }
        }
        prop_assert_eq!(&head.record, &cut);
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
