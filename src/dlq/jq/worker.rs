//! The process in which an expression runs.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, setrlimit};

use super::evaluate::Expression;
use super::frames::{Mode, Output};

pub const FLAG: &str = "--jq-worker";
/// For one body.
pub const MAX_TIME: Duration = Duration::from_secs(5);
const MAX_MEMORY: u64 = 1 << 30;
/// The exit code after [`MAX_TIME`].
pub const TOO_SLOW: i32 = 3;

static BUSY_SINCE: Mutex<Option<Instant>> = Mutex::new(None);

/// `None` unless this process was started as the worker of another.
pub fn serve_if_worker() -> Option<ExitCode> {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let mode = [Mode::Where, Mode::Transform].into_iter().find(|mode| args == [FLAG, mode.flag()])?;
    for (resource, limit) in [(Resource::Data, MAX_MEMORY), (Resource::Core, 0)] {
        // This fails where the limit is lower already.
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    // It ends by itself, so that it cannot outlive a command that was killed.
    std::thread::spawn(|| {
        while BUSY_SINCE.lock().is_none_or(|since| since.elapsed() < MAX_TIME) {
            std::thread::sleep(MAX_TIME / 20);
        }
        std::process::exit(TOO_SLOW);
    });
    // The end of its input is how it is told to go.
    let _ = serve(mode);
    Some(ExitCode::SUCCESS)
}

fn serve(mode: Mode) -> io::Result<()> {
    let (mut input, mut out) = (BufReader::with_capacity(1 << 16, io::stdin()), BufWriter::new(io::stdout()));
    let mut expression: Option<Expression> = None;
    loop {
        if input.buffer().is_empty() {
            out.flush()?;
        }
        let mut length = [0; 8];
        input.read_exact(&mut length)?;
        let mut bytes = vec![0; u64::from_be_bytes(length) as usize];
        input.read_exact(&mut bytes)?;
        *BUSY_SINCE.lock() = Some(Instant::now());
        let output = match &expression {
            Some(expression) if mode == Mode::Where => expression.test(&bytes),
            Some(expression) => expression.rewrite(&bytes),
            None => {
                Expression::compile(mode, &String::from_utf8_lossy(&bytes)).map_or_else(Output::Failed, |compiled| {
                    expression = Some(compiled);
                    Output::Nothing
                })
            }
        };
        *BUSY_SINCE.lock() = None;
        let (tag, bytes) = output.encode();
        out.write_all(&[tag])?;
        out.write_all(&(bytes.len() as u32).to_be_bytes())?;
        out.write_all(bytes)?;
    }
}
