//! NATS subjects and the names that appear in them.

/// Whether `pattern`, with its `*` and `>` wildcards, takes in all of `subject`.
/// The subject may be a pattern too.
pub fn covers(pattern: &str, subject: &[u8]) -> bool {
    let mut tokens = subject.split(|byte| *byte == b'.');
    for wanted in pattern.split('.') {
        match (wanted, tokens.next()) {
            (_, None) => return false,
            (">", _) => return true,
            ("*", Some(token)) if token != b">" => {}
            (_, Some(token)) if token == wanted.as_bytes() => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

/// The number in a token, or in a header, that has nothing but digits.
pub fn decimal(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    digits
        .iter()
        .try_fold(0u64, |number, byte| number.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into()))
}

/// Whether some subject matches both patterns.
pub fn overlaps(one: &str, other: &str) -> bool {
    let (mut ones, mut others) = (one.split('.'), other.split('.'));
    loop {
        match (ones.next(), others.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(a), Some(b)) if a == b || a == "*" || b == "*" => {}
            _ => return false,
        }
    }
}

/// Whether this is a subject, with or without wildcards.
pub fn is_pattern(text: &str) -> bool {
    !text.contains(|c: char| c.is_ascii_whitespace() || c.is_control())
        && text.split('.').all(|token| !token.is_empty())
        && text.split('.').rev().skip(1).all(|token| token != ">")
}

/// Whether a message can be published to this subject.
pub fn is_literal(text: &str) -> bool {
    is_pattern(text) && text.split('.').all(|token| token != "*" && token != ">")
}

/// Whether a stream or a consumer can have this name.
pub fn is_name(text: &str) -> bool {
    (1..=255).contains(&text.len())
        && !text.contains(|c: char| c.is_ascii_whitespace() || c.is_control() || ".*>".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_cover_what_nats_says() {
        assert!(covers("a.*", b"a.b") && covers("a.>", b"a.b.c") && covers("a.>", b"a.*"));
        assert!(!covers("a.>", b"a") && !covers("a.*", b"a.b.c") && !covers("a.*", b"a.>"));
        assert!(!covers("a.b", b"a.*"));
        assert!(overlaps("a.*.c", "*.b.>") && !overlaps("a.>", "a") && !overlaps("a.*", "b.*"));
    }

    #[test]
    fn malformed_subjects_are_told_apart() {
        assert!(is_pattern("a.*.>") && is_literal("a.b"));
        assert!(["", "a..b", "a b", "a.>.b", "a."].iter().all(|text| !is_pattern(text)));
        assert!(!is_literal("a.*"));
    }
}
