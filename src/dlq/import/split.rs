//! Finds the objects in JSON Lines, indented JSON or an array, holding one at a time.

use std::io::{self, BufRead};

/// Room for the largest message that NATS allows, 64 MiB, in base64.
const MAX_OBJECT_SIZE: usize = 100 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SplitError {
    #[error("the object that starts here is cut short or lacks a quote or a brace; mend it, or export again")]
    Unfinished,
    #[error("the array that starts here is never closed, so the file may be cut short; export again")]
    UnfinishedArray,
    #[error("expected a JSON object, not text that starts with `{}`; give what `redrive dlq export` wrote", .0.escape_ascii())]
    NotAnObject(u8),
    #[error("the object that starts here is over the limit of {} MiB; take it out of the file", MAX_OBJECT_SIZE >> 20)]
    TooLarge,
    #[error("cannot read on: {0}; check the file")]
    Read(#[from] io::Error),
}

pub struct Splitter<R> {
    input: R,
    line: u64,
    /// Where the latest object, or the error, starts.
    start: u64,
    /// The line of the `[` that is open.
    array: Option<u64>,
}

impl<R: BufRead> Splitter<R> {
    pub fn new(input: R) -> Self {
        Self { input, line: 1, start: 1, array: None }
    }

    /// The line on which what [`Self::next`] last returned starts.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// Only brackets and quotes are checked: the bytes may yet be bad JSON.
    pub fn next(&mut self) -> Result<Option<Vec<u8>>, SplitError> {
        loop {
            self.start = self.line;
            match (self.input.fill_buf()?.first().copied(), self.array) {
                (None, None) => return Ok(None),
                (None, Some(line)) => {
                    self.start = line;
                    return Err(SplitError::UnfinishedArray);
                }
                (Some(b'{'), _) => return self.object().map(Some),
                (Some(b'\n'), _) => self.line += 1,
                (Some(b' ' | b'\t' | b'\r'), _) | (Some(b','), Some(_)) => {}
                (Some(b'['), None) => self.array = Some(self.line),
                (Some(b']'), Some(_)) => self.array = None,
                (Some(other), _) => return Err(SplitError::NotAnObject(other)),
            }
            self.input.consume(1);
        }
    }

    fn object(&mut self) -> Result<Vec<u8>, SplitError> {
        let (mut object, mut nesting) = (Vec::new(), Nesting::default());
        loop {
            let chunk = self.input.fill_buf()?;
            if chunk.is_empty() {
                return Err(SplitError::Unfinished);
            }
            let end = nesting.end_in(chunk)?;
            let taken = end.unwrap_or(chunk.len());
            if object.len() + taken > MAX_OBJECT_SIZE {
                return Err(SplitError::TooLarge);
            }
            object.extend_from_slice(&chunk[..taken]);
            self.input.consume(taken);
            if end.is_some() {
                self.line += memchr::memchr_iter(b'\n', &object).count() as u64;
                return Ok(object);
            }
        }
    }
}

/// How far into an object the bytes so far have led.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// The last byte outside a string, white space aside.
    previous: u8,
}

impl Nesting {
    /// How many of these bytes finish the object, if they do.
    fn end_in(&mut self, chunk: &[u8]) -> Result<Option<usize>, SplitError> {
        let mut at = 0;
        while let Some(&byte) = chunk.get(at) {
            at += 1;
            if self.in_string {
                match byte {
                    b'\n' => return Err(SplitError::Unfinished),
                    _ if self.escaped => self.escaped = false,
                    b'\\' => self.escaped = true,
                    b'"' => self.in_string = false,
                    _ => at += memchr::memchr3(b'"', b'\\', b'\n', &chunk[at..]).unwrap_or(chunk.len() - at),
                }
                continue;
            }
            match byte {
                b' ' | b'\t' | b'\r' | b'\n' => continue,
                b'"' => self.in_string = true,
                // No value can start here, so this is the next entry, after one that was cut short.
                b'{' if self.depth > 0 && !b":[,".contains(&self.previous) => return Err(SplitError::Unfinished),
                b'{' => self.depth += 1,
                b'}' if self.depth <= 1 => return Ok(Some(at)),
                b'}' => self.depth -= 1,
                _ => {}
            }
            self.previous = byte;
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufReader, Read};

    use super::*;

    #[test]
    fn objects_and_lines_are_found_wherever_the_reads_end() {
        let text = "\r\n[{\"a\":\"}\\\"\\\\\"},\n {\n\"b\":[{}]\n}\n]\n{}";
        for capacity in 1..=text.len() {
            let mut splitter = Splitter::new(BufReader::with_capacity(capacity, text.as_bytes()));
            for (line, object) in [(2, r#"{"a":"}\"\\"}"#), (3, "{\n\"b\":[{}]\n}"), (7, "{}")] {
                assert_eq!((splitter.next().unwrap(), splitter.start()), (Some(object.into()), line));
            }
            assert!(splitter.next().unwrap().is_none());
        }
    }

    #[test]
    fn an_endless_object_is_refused() {
        let endless = BufReader::new(b"{\"data\":\"".chain(io::repeat(b'x')));
        assert!(matches!(Splitter::new(endless).next(), Err(SplitError::TooLarge)));
    }
}
