use bytes::BytesMut;

use super::ack_subject;
use super::raw::protocol::{Op, parse};
use crate::fuzz::run;

/// The operations in these bytes when they come `step` at a time, and whether all were well formed.
fn operations(wire: &[u8], step: usize) -> (Vec<String>, bool) {
    let (mut input, mut seen) = (BytesMut::new(), Vec::new());
    for piece in wire.chunks(step) {
        input.extend_from_slice(piece);
        loop {
            let before = input.len();
            match parse(&mut input) {
                Ok(Some(op)) => {
                    assert!(input.len() < before);
                    if let Op::Message { frame, .. } = &op {
                        assert!(frame.message.size() + frame.reply.len() < before - input.len());
                        // An ack is published on it.
                        assert!(!frame.reply.contains(&b' ') && !frame.reply.contains(&b'\n'));
                    }
                    seen.push(format!("{op:?}"));
                }
                Ok(None) => break,
                Err(_) => return (seen, false),
            }
        }
    }
    (seen, true)
}

#[test]
fn frames_are_the_same_wherever_the_reads_end() {
    let samples = [
        "MSG a.b 1 5\r\nhello\r\nPING\r\n+OK\r\n",
        "HMSG a 7 $JS.ACK.S.C.1.2.3.4.5 18 20\r\nNATS/1.0\r\nA: 1\r\n\r\nhi\r\nPONG\r\n",
        "INFO {\"max_payload\":1048576,\"connect_urls\":[\"a:1\"]}\r\n-ERR 'Stale Connection'\r\n",
    ];
    run("frames", &samples, &["MSG ", "HMSG ", "INFO ", "-ERR ", "PING\r\n"], |wire| {
        let whole = operations(wire, usize::MAX);
        assert_eq!(whole, operations(wire, 1 + wire.len() % 13));
        whole.1 && !whole.0.is_empty()
    });
}

#[test]
fn an_ack_subject_gives_its_own_tokens() {
    let samples = ["$JS.ACK.S.C.1.2.3.1798208709000000000.5", "$JS.ACK.hub.ACC.S.7.1.2.3.4.5.x"];
    run("ack subjects", &samples, &["$JS.ACK.", "_", ".1"], |subject| {
        let Some((names, numbers)) = ack_subject::parse(subject) else { return false };
        let tokens: Vec<&[u8]> = subject.split(|byte| *byte == b'.').collect();
        let tokens = &tokens[if tokens.len() == 9 { 2 } else { 4 }..];
        assert_eq!(names, tokens[..2].join(&b'.'));
        for (token, number) in tokens[2..7].iter().zip(numbers) {
            assert_eq!(String::from_utf8_lossy(token).parse(), Ok(number));
        }
        true
    });
}
