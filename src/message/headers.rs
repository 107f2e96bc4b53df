//! A NATS header block, kept as the bytes that came over the wire.

use bytes::Bytes;

const VERSION: &[u8] = b"NATS/1.0";

/// The whole block, from `NATS/1.0` to the blank line; empty when there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Headers(Bytes);

impl Headers {
    pub fn from_block(block: Bytes) -> Self {
        Self(block)
    }

    /// A block with these fields, in this order. The caller keeps line breaks out of them.
    pub fn from_fields<N: AsRef<[u8]>, V: AsRef<[u8]>>(fields: impl IntoIterator<Item = (N, V)>) -> Self {
        let mut block = [VERSION, b"\r\n"].concat();
        let bare = block.len();
        for (name, value) in fields {
            for piece in [name.as_ref(), b": ", value.as_ref(), b"\r\n"] {
                block.extend_from_slice(piece);
            }
        }
        if block.len() == bare {
            return Self::default();
        }
        block.extend_from_slice(b"\r\n");
        Self(block.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every `name: value` line, in order. A line without a colon is a name with no value.
    pub fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.lines().skip(usize::from(self.0.starts_with(VERSION))).filter(|line| !line.is_empty()).map(|line| {
            match memchr::memchr(b':', line) {
                Some(colon) => (&line[..colon], line[colon + 1..].trim_ascii()),
                None => (line, &[][..]),
            }
        })
    }

    /// The first value of the field with this name, in any case.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.fields().find(|(found, _)| found.eq_ignore_ascii_case(name.as_bytes())).map(|(_, value)| value)
    }

    /// The code and text of a first line such as `NATS/1.0 409 Consumer Deleted`.
    pub fn status(&self) -> Option<(u16, &str)> {
        let line = self.lines().next()?.strip_prefix(VERSION)?;
        let line = std::str::from_utf8(line).ok()?.trim();
        let (code, text) = line.split_once(' ').unwrap_or((line, ""));
        Some((code.parse().ok()?, text))
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let end = memchr::memchr(b'\n', rest).unwrap_or(rest.len());
            let line = &rest[..end];
            rest = rest.get(end + 1..).unwrap_or_default();
            Some(line.strip_suffix(b"\r").unwrap_or(line))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_keep_order_case_and_odd_bytes() {
        let headers =
            Headers::from_block(Bytes::from_static(b"NATS/1.0\r\nA: 1\r\na:2\r\nodd name: \xff\r\nbare\r\n\r\n"));
        let fields: Vec<(&[u8], &[u8])> = headers.fields().collect();
        assert_eq!(fields, [(&b"A"[..], &b"1"[..]), (b"a", b"2"), (b"odd name", b"\xff"), (b"bare", b"")]);
        assert_eq!(headers.status(), None);
    }

    #[test]
    fn a_status_line_is_not_a_field() {
        let headers = Headers::from_block(Bytes::from_static(b"NATS/1.0 409 Consumer Deleted\r\n\r\n"));
        assert_eq!(headers.status(), Some((409, "Consumer Deleted")));
        assert_eq!(headers.fields().count(), 0);
    }
}
