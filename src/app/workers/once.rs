//! `REDRIVE_PROTOCOL=once`: a process for each message.

use std::io;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Buf;
use futures_util::future::{join, maybe_done};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::time::timeout;

use super::children::{Exit, Shell};
use super::output::{LAST_WORDS, Tail, WorkerLog, follow};
use crate::app::answer::Answer;
use crate::app::descriptors::{Counted, Descriptors};
use crate::app::envelope::Envelope;
use crate::config;
use crate::message::{Received, json};
use crate::policy::Outcome;
use crate::util::text;

/// Linux takes 128 KiB in one variable.
const MAX_HEADERS: usize = 120 << 10;
/// A command that the shell could not run counts as down for this long, unless a check can tell more.
const DOWN_FOR: Duration = Duration::from_secs(2);
const DOWN_WITHOUT_FILE: Duration = Duration::from_secs(30);
/// As interpreters say it.
const NOT_FOUND: [&str; 3] = ["No such file", "Can't open", "Cannot find module"];
/// The command waits for an empty line ahead of the body. By then the guard knows its group, and ends it if redrive is killed.
const WAIT_FOR_GUARD: &str = "read -r _ || exit";
const CANNOT_START: &str = "the command cannot start";
/// Fails, in the shell's own words, for a script that is not valid, or whose first word is not to be found.
const CHECK: &str = r#"/bin/sh -n -c "$1" && { [ -z "$2" ] || command -v -- "$2" >/dev/null || "$2"; }"#;

pub struct Once {
    shell: Shell,
    for_shell: String,
    timeout: Duration,
    log: WorkerLog,
    descriptors: Descriptors,
    counted: Counted,
    /// It has had an exit that was not the shell's "cannot run that". From then on, that may be a message's own doing.
    has_run: AtomicBool,
    /// When the shell last could not run it, and why.
    trouble: Mutex<Option<(Instant, String)>>,
}

impl Once {
    pub fn new(settings: &config::App, descriptors: &Descriptors) -> anyhow::Result<Self> {
        let shell = Shell::of(settings).context("REDRIVE_EXEC is not set")?;
        Ok(Self {
            for_shell: format!("{WAIT_FOR_GUARD}; {}", shell.script.for_shell()),
            shell,
            timeout: settings.timeout,
            log: WorkerLog::new(),
            descriptors: descriptors.clone(),
            counted: descriptors.add_pool(),
            has_run: AtomicBool::default(),
            trouble: Mutex::default(),
        })
    }

    pub fn max_by_descriptors(&self, now: Instant) -> Option<usize> {
        self.descriptors.max_connections(now)
    }

    pub async fn check(&self) -> Result<(), String> {
        let script = &self.shell.script;
        let command = self.shell.command(&["-c", CHECK, "sh", &script.0, script.program().unwrap_or_default()]);
        let down_for = if script.missing_file().is_some() { DOWN_WITHOUT_FILE } else { DOWN_FOR };
        let lasts = |(at, _): &&(Instant, String)| at.elapsed() < down_for;
        if let Some((_, cause)) = self.trouble.lock().as_ref().filter(lasts) {
            return Err(cause.clone());
        }
        match self.run(command, &[], false).await {
            Ok((Some(Exit::Code(0)), _)) => Ok(()),
            Ok((_, tail)) => Err(self.cannot_start(tail.explain(CANNOT_START))),
            Err(error) => Err(format!("cannot start the command: {error}")),
        }
    }

    pub async fn deliver(&self, envelope: &Envelope) -> Answer {
        let (mut command, _counted) = (self.shell.command(&["-c", &self.for_shell]), self.counted.clone());
        describe(&mut command, envelope);
        let (exit, tail) = match self.run(command, &envelope.received.message.body, true).await {
            Ok(ended) => ended,
            Err(error) if self.descriptors.explain(&error) => return Answer::not_tried(),
            Err(error) if error.kind() == io::ErrorKind::ArgumentListTooLong => {
                return Answer::without_status(
                    Outcome::Undeliverable,
                    "its subject and headers do not fit an environment",
                );
            }
            Err(error) => {
                return Answer::without_status(Outcome::Unreachable, format!("cannot start the command: {error}"));
            }
        };
        if let Some(cause) = exit.and_then(|exit| self.why_not_started(exit, &tail)) {
            return Answer::without_status(Outcome::Unreachable, self.cannot_start(cause));
        }
        let outcome = match exit {
            Some(Exit::Code(0)) => Outcome::Accepted,
            Some(Exit::Code(65)) => Outcome::Rejected,
            Some(Exit::Code(75)) => Outcome::NotNow { after: None },
            Some(Exit::Code(_)) => Outcome::Failed { after: None },
            Some(Exit::Signal(_)) => Outcome::Lost,
            None => Outcome::TimedOut,
        };
        self.has_run.store(true, Relaxed);
        let summary =
            exit.map_or_else(|| format!("no exit in {}", text::duration(self.timeout)), |exit| exit.to_string());
        let error = match (outcome, tail.text()) {
            (Outcome::Accepted, _) => String::new(),
            (_, said) if said.is_empty() => summary.clone(),
            (Outcome::TimedOut, said) => format!("{summary}\n{said}"),
            (_, said) => said,
        };
        Answer { summary: Some(summary.into()), ..Answer::without_status(outcome, error) }
    }

    /// The shell has codes for a program that it cannot run. An interpreter has none for a script that it cannot find.
    fn why_not_started(&self, exit: Exit, tail: &Tail) -> Option<String> {
        match exit {
            _ if self.has_run.load(Relaxed) => None,
            Exit::Code(126 | 127) => Some(tail.explain(CANNOT_START)),
            Exit::Code(1 | 2) => {
                let file = self.shell.script.missing_file()?;
                let tells = |line: &str| {
                    line.contains(file.trim_start_matches("./")) && NOT_FOUND.iter().any(|words| line.contains(words))
                };
                let path = std::path::absolute(file).ok().filter(|_| tail.text().lines().any(tells))?;
                Some(format!("{CANNOT_START}: there is no {}", path.display()))
            }
            _ => None,
        }
    }

    fn cannot_start(&self, cause: String) -> String {
        self.trouble.lock().insert((Instant::now(), cause)).1.clone()
    }

    /// Gives no exit if it ran out of time.
    async fn run(&self, command: Command, body: &[u8], is_logged: bool) -> io::Result<(Option<Exit>, Tail)> {
        let (stdin, input) = io::pipe()?;
        let mut input = Sender::from_owned_fd(input.into())?;
        let (mut child, output, errors) = self.shell.spawn(command, stdin)?;
        let tails = [(); 2].map(|()| Mutex::<Tail>::default());
        let log = is_logged.then_some(&self.log);
        let printed = join(follow(log, "stdout", output, &tails[0]), follow(log, "stderr", errors, &tails[1]));
        let mut printed = Box::pin(maybe_done(printed));
        // It need not read the body.
        let write = async move { drop(input.write_all_buf(&mut Buf::chain(&b"\n"[..], body)).await) };
        let exit = tokio::select! {
            exit = timeout(self.timeout, child.exit()) => exit.ok(),
            never = async { join(write, &mut printed).await; std::future::pending().await } => never,
        };
        child.kill();
        let _ = timeout(LAST_WORDS, printed).await;
        Ok((exit, std::mem::take(&mut tails[1].lock())))
    }
}

fn describe(command: &mut Command, Envelope { received, attempt, max_attempts, replays, reprocess, .. }: &Envelope) {
    let Received { origin, message, key } = &**received;
    let (headers, left_out) = headers_that_fit(json::headers(&message.headers));
    let variables = [
        ("ID", Some(origin.id())),
        ("SUBJECT", Some(json::text(&message.subject))),
        ("STREAM", Some(origin.stream.to_string())),
        ("CONSUMER", Some(origin.consumer.to_string())),
        ("SEQUENCE", Some(origin.sequence.to_string())),
        ("PUBLISHED", Some(origin.published.unwrap_or_default().to_string())),
        ("ATTEMPT", Some(attempt.to_string())),
        ("MAX_ATTEMPTS", Some(max_attempts.unwrap_or(0).to_string())),
        ("REPLAYS", Some(replays.to_string())),
        ("REPROCESS", reprocess.then(|| "true".into())),
        ("KEY", key.as_ref().map(ToString::to_string)),
        ("HEADERS", Some(headers)),
        ("HEADERS_LEFT_OUT", (left_out > 0).then(|| left_out.to_string())),
    ];
    for (name, value) in variables {
        match value {
            Some(value) => command.env(format!("MESSAGE_{name}"), value.replace('\0', "%00")),
            None => command.env_remove(format!("MESSAGE_{name}")),
        };
    }
}

/// As JSON, with how many were left out for want of room.
fn headers_that_fit(mut headers: serde_json::Map<String, Value>) -> (String, usize) {
    let (all, mut room) = (headers.len(), MAX_HEADERS);
    headers.retain(|name, values| {
        let size = Value::from(name.as_str()).to_string().len() + values.to_string().len() + 2;
        room.checked_sub(size).map(|left| room = left).is_some()
    });
    let left_out = all - headers.len();
    (Value::Object(headers).to_string(), left_out)
}
