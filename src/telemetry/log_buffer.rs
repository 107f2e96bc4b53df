//! Keeps log lines until a thread of their own has written them, so that a reader that stalls stops nothing else.

use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing::warn;

const MAX_BYTES: usize = 4 << 20;
/// How much of its size a buffer keeps after a burst.
const KEPT_BYTES: usize = 64 << 10;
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
        // A line at a time, since a pipe may mix a longer write with another process's.
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            if io::stderr().write_all(line).is_err() {
                STATE.lock().dropped += 1;
                reported += 1;
            }
        }
        lines.clear();
        lines.shrink_to(KEPT_BYTES);
    }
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
