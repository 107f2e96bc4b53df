//! What a worker prints: cut into lines in bounded memory, and logged at a bounded rate.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tracing::{info, warn};

use crate::app::answer::ERROR_BYTES;
use crate::util::{LogThrottle, text};

/// For what is still in the pipes of a process that has ended.
pub const LAST_WORDS: Duration = Duration::from_millis(200);
/// How much of a line the log shows.
const LOGGED_BYTES: usize = 2048;
const LINES_A_SECOND: u32 = 1000;
/// Between two reads of a flood, which would otherwise take the whole thread.
const IN_A_FLOOD: Duration = Duration::from_millis(2);
const READ: std::ops::RangeInclusive<usize> = 1024..=64 * 1024;

pub struct LineReader<R> {
    input: R,
    /// The start of a line that has not ended. Once it is `max` long, the rest is left out.
    partial: Vec<u8>,
    max: usize,
    chunk: Vec<u8>,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(input: R, max: usize) -> Self {
        Self { input, partial: Vec::new(), max, chunk: Vec::with_capacity(*READ.start()) }
    }

    /// Waits for more, and tells whether the input goes on. It may be cancelled.
    pub async fn fill(&mut self) -> bool {
        let was_full = self.chunk.len() == self.chunk.capacity();
        self.chunk.clear();
        if was_full {
            self.chunk.reserve_exact((4 * self.chunk.capacity()).min(*READ.end()));
        }
        matches!(self.input.read_buf(&mut self.chunk).await, Ok(1..))
    }

    /// Shows `each` the lines that the last [`Self::fill`] completed. The input's end completes one too.
    pub fn lines(&mut self, mut each: impl FnMut(&[u8])) {
        let mut rest = if self.chunk.is_empty() && !self.partial.is_empty() { &b"\n"[..] } else { &self.chunk };
        loop {
            let end = memchr::memchr(b'\n', rest);
            let piece = &rest[..end.unwrap_or(rest.len()).min(self.max - self.partial.len())];
            let Some(end) = end else { return self.partial.extend_from_slice(piece) };
            if self.partial.is_empty() {
                each(piece);
            } else {
                self.partial.extend_from_slice(piece);
                each(&std::mem::take(&mut self.partial));
            }
            rest = &rest[end + 1..];
        }
    }
}

/// Shared by a consumer's workers.
pub struct WorkerLog {
    /// When the present second began, and its lines.
    second: Mutex<(Instant, u32)>,
    floods: LogThrottle,
}

/// The last that a process wrote to its standard error.
#[derive(Default)]
pub struct Tail(Vec<u8>);

impl WorkerLog {
    pub fn new() -> Self {
        Self { second: Mutex::new((Instant::now(), 0)), floods: LogThrottle::default() }
    }

    pub fn print(&self, output: &str, line: &[u8]) {
        let mut second = self.second.lock();
        if second.1 < LINES_A_SECOND && !line.trim_ascii().is_empty() {
            second.1 += 1;
            let line = String::from_utf8_lossy(&line.trim_ascii_end()[..line.trim_ascii_end().len().min(LOGGED_BYTES)]);
            info!(output, "worker: {}", text::harmless(&line));
        }
    }

    /// Comes before the lines of each read.
    pub async fn pace(&self) {
        if self.is_flooded() {
            if self.floods.is_due() {
                warn!("the workers print over {LINES_A_SECOND} lines a second; the rest are left out of the log");
            }
            tokio::time::sleep(IN_A_FLOOD).await;
        }
    }

    fn is_flooded(&self) -> bool {
        let mut second = self.second.lock();
        if second.0.elapsed() >= Duration::from_secs(1) {
            *second = (Instant::now(), 0);
        }
        second.1 >= LINES_A_SECOND
    }
}

/// Reads all of an `output`, into the `log` if there is one, and keeps its end.
pub async fn follow(log: Option<&WorkerLog>, output: &str, input: impl AsyncRead + Unpin, tail: &Mutex<Tail>) {
    let (mut reader, mut goes_on) = (LineReader::new(input, LOGGED_BYTES), true);
    while goes_on {
        goes_on = reader.fill().await;
        tail.lock().push(&reader.chunk);
        if let Some(log) = log {
            log.pace().await;
            reader.lines(|line| log.print(output, line));
        }
    }
}

impl Tail {
    fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(&bytes[bytes.len().saturating_sub(ERROR_BYTES)..]);
        self.0.drain(..self.0.len().saturating_sub(ERROR_BYTES));
    }

    /// Its end is what matters, so where it is too long as text, it loses more of its start.
    pub fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.0);
        let fits = |start: &usize| text.is_char_boundary(*start) && text.len() - start <= ERROR_BYTES;
        let start = (0..=text.len()).find(fits).unwrap_or(0);
        text[start..].trim_start_matches('\u{fffd}').trim().to_owned()
    }

    /// `what` happened, with the last line, for the log.
    pub fn explain(&self, what: &str) -> String {
        self.text().lines().last().map_or(what.into(), |line| format!("{what}: {}", text::harmless(line)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lines_are_the_same_however_they_are_cut_and_a_long_one_is_clipped() {
        let input = format!("one\n\n{}\nlast", "x".repeat(200_000));
        for cut in [0, 2, 4, 1500] {
            let (start, end) = input.as_bytes().split_at(cut);
            let (mut reader, mut lengths, mut goes_on) = (LineReader::new(start.chain(end), 3000), Vec::new(), true);
            while goes_on {
                goes_on = reader.fill().await;
                reader.lines(|line| lengths.push(line.len()));
            }
            assert_eq!(lengths, [3, 0, 3000, 4]);
        }
    }
}
