//! The reply subject of a delivery, which says whose it is and where it stands in the stream.

use bytes::Bytes;

use crate::message::subject::decimal;

/// The `<stream>.<consumer>` and the five numbers in
/// `$JS.ACK.[<domain>.<account>.]<stream>.<consumer>.<numbers>[.<more>]`.
pub fn parse(subject: &[u8]) -> Option<(&[u8], [u64; 5])> {
    let mut rest = subject.strip_prefix(b"$JS.ACK.")?;
    let second_dot = |text: &[u8]| memchr::memchr_iter(b'.', text).nth(1);
    if memchr::memchr_iter(b'.', rest).count() != 6 {
        rest = &rest[second_dot(rest)? + 1..];
    }
    let (names, numbers) = rest.split_at(second_dot(rest)?);
    let mut tokens = numbers[1..].split(|byte| *byte == b'.');
    let mut next = || decimal(tokens.next()?);
    Some((names, [next()?, next()?, next()?, next()?, next()?]))
}

/// Between servers, a delivery's subject follows its ack subject after an `@`. A 2.10 cluster cuts at the last `@`,
/// so the start of a subject that has one stays on the ack subject. This gives both as they were.
pub(super) fn repair(ack_subject: &Bytes, subject: &[u8]) -> Option<(Bytes, Bytes)> {
    let cut = memchr::memchr_iter(b'@', ack_subject).find(|at| parse(&ack_subject[..*at]).is_some())?;
    Some((ack_subject.slice(..cut), [&ack_subject[cut + 1..], b"@", subject].concat().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_are_read() {
        for reply in ["$JS.ACK.S.7.1.2.3.4.5", "$JS.ACK.hub.ACC.S.7.1.2.3.4.5", "$JS.ACK._.ACC.S.7.1.2.3.4.5.x"] {
            assert_eq!(parse(reply.as_bytes()), Some((&b"S.7"[..], [1, 2, 3, 4, 5])), "{reply}");
        }
        for reply in ["", "_INBOX.x", "$JS.ACK.S.C.1.2.3.4", "$JS.ACK.S.C.1.2.x.4.5", "$JS.ACK.S.C.1.2.3.4.5@s.1.2"] {
            assert_eq!(parse(reply.as_bytes()), None, "{reply}");
        }
    }

    #[test]
    fn a_subject_with_at_signs_is_put_together_again() {
        let repaired = repair(&"$JS.ACK.S.c@d.1.2.3.4.5@s.a@b".into(), b"example.test");
        assert_eq!(repaired, Some(("$JS.ACK.S.c@d.1.2.3.4.5".into(), "s.a@b@example.test".into())));
        assert_eq!(repair(&"someone@else".into(), b"x"), None);
    }
}
