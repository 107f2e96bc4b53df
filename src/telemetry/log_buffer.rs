//! Keeps log lines until a thread of their own has written them, so that a reader that stalls stops nothing else.

use std::io::{self, Write};
use std::time::Duration;

use memchr::{memchr, memchr_iter, memrchr};
use parking_lot::{Condvar, Mutex};
use rustix::pipe::PIPE_BUF;
use tracing::warn;

const MAX_BYTES: usize = 4 << 20;
/// How much of its size a buffer keeps after a burst.
const KEPT_BYTES: usize = 64 << 10;
/// In a burst, lines gather for this long, which spares a wake-up and a write for each.
const GATHER: Duration = Duration::from_millis(2);
const AT_EXIT: Duration = Duration::from_secs(1);

static STATE: Mutex<State> = Mutex::new(State { lines: Vec::new(), is_writing: false, dropped: 0 });
static HAS_LINES: Condvar = Condvar::new();
static IS_WRITTEN: Condvar = Condvar::new();

struct State {
    lines: Vec<u8>,
    is_writing: bool,
    dropped: u64,
}

/// Takes one whole line with each write.
pub struct LogBuffer;

impl Write for LogBuffer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = STATE.lock();
        if state.lines.len() + line.len() > MAX_BYTES {
            state.dropped += 1;
        } else {
            state.lines.extend_from_slice(line);
            HAS_LINES.notify_one();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Runs for ever, on its own thread.
pub fn write_to_stderr() {
    let (mut lines, mut reported) = (Vec::new(), 0);
    loop {
        let mut state = STATE.lock();
        state.is_writing = false;
        IS_WRITTEN.notify_all();
        HAS_LINES.wait_while(&mut state, |state| state.lines.is_empty());
        std::mem::swap(&mut state.lines, &mut lines);
        state.is_writing = true;
        let dropped = state.dropped - std::mem::replace(&mut reported, state.dropped);
        drop(state);
        if dropped > 0 {
            warn!(lines = dropped, "log lines were dropped, because standard error was not read in time");
        }
        for write in writes(&lines) {
            if io::stderr().write_all(write).is_err() {
                let lost = memchr_iter(b'\n', write).count() as u64;
                STATE.lock().dropped += lost;
                reported += lost;
            }
        }
        lines.clear();
        lines.shrink_to(KEPT_BYTES);
        std::thread::sleep(GATHER);
    }
}

/// Whole lines, as many as a pipe takes without mixing them with another process's, or else one.
fn writes(mut lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let last = memrchr(b'\n', &lines[..lines.len().min(PIPE_BUF)]).or_else(|| memchr(b'\n', lines));
        lines.split_off(..last.map_or(lines.len(), |last| last + 1)).filter(|write| !write.is_empty())
    })
}

pub fn dropped_lines() -> u64 {
    STATE.lock().dropped
}

/// Waits a moment for what is left to be written, and tells whether it has been.
pub fn flush() -> bool {
    !IS_WRITTEN
        .wait_while_for(&mut STATE.lock(), |state| state.is_writing || !state.lines.is_empty(), AT_EXIT)
        .timed_out()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_whole_lines_that_fit_a_pipe_or_one_long_line() {
        let line = |bytes: usize| "x".repeat(bytes - 1) + "\n";
        let lines = [line(PIPE_BUF - 10), line(10), line(10), line(PIPE_BUF + 1), line(10), "end".into()].concat();
        let sizes: Vec<_> = writes(lines.as_bytes()).map(<[u8]>::len).collect();
        assert_eq!(sizes, [PIPE_BUF, 10, PIPE_BUF + 1, 10, 3]);
    }
}
