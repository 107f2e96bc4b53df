//! One worker's life: its lines are written, its answers read, and what it leaves unanswered is accounted for.

use std::time::{Duration, Instant};

use futures_util::future::{OptionFuture, maybe_done};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::link::{Link, Unread};
use super::output::{LAST_WORDS, LineReader, Tail, WorkerLog, follow};
use super::pool::{Pool, Slot};
use super::reply::Reply;
use crate::app::answer::{Answer, Circumstance, Meanings};
use crate::policy::Outcome;
use crate::util::{LogThrottle, text};

const MAX_LINE: usize = 1 << 20;
const KEPT_BUFFER: usize = 512 << 10;
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// A process has at least this long to begin reading.
const BOOT_TIME: Duration = Duration::from_secs(10);
const HINT_AFTER: Duration = Duration::from_secs(5);
/// While a worker has this many in hand, its answers are left to gather for a moment, which spares system calls.
const PLENTY: usize = 256;
const GATHER: Duration = Duration::from_micros(500);
const BAD_ANSWER: &str = "a worker's line has an id and a status, but is not an answer";
const FLUSH: &str = "it has read its input and never answered; if it has done the work, have it flush its output after \
    each line, such as {\"id\": \"…\", \"status\": 200}";

/// What a consumer's workers have in common.
pub struct Common {
    pub pool: Mutex<Pool>,
    pub timeout: Duration,
    pub meanings: Meanings,
    pub log: WorkerLog,
    pub has_room: Box<dyn Fn() + Send + Sync>,
    pub strays: LogThrottle,
    pub hints: LogThrottle,
}

pub enum End {
    /// It never read a message. This is the cause.
    NeverStarted(String),
    Ended {
        has_answered: bool,
    },
}

pub struct Worker<'a> {
    pub common: &'a Common,
    pub index: usize,
}

impl Worker<'_> {
    /// Returns when the worker has ended. It gets messages once it has lasted for the `probation`.
    pub async fn run(&self, Link { input, output, process, unread }: Link, probation: Duration) -> End {
        let (began, tail, (mut child, errors)) = (Instant::now(), Mutex::default(), process.unzip());
        self.slot().group = child.as_ref().map(|child| child.group);
        let errors = OptionFuture::from(errors.map(|errors| follow(Some(&self.common.log), "stderr", errors, &tail)));
        let (mut answers, mut errors) = (Box::pin(maybe_done(self.read(output))), Box::pin(maybe_done(errors)));
        let hangs = tokio::select! {
            biased;
            () = &mut answers => false,
            Some(_) = OptionFuture::from(child.as_mut().map(|child| child.exit())) => false,
            () = self.write(input) => false,
            () = self.watch(&unread, probation) => true,
            () = async { (&mut errors).await; std::future::pending().await } => false,
        };
        self.slot().is_up = false;
        let exit = match &mut child {
            Some(child) if !hangs => timeout(LAST_WORDS, child.exit()).await.ok(),
            _ => None,
        };
        // A message is blamed only for what the worker has read by now.
        let read = self.bytes_read(&unread);
        let oldest = self.slot().given.front().map(|given| given.offset);
        child.iter().for_each(|child| child.kill());
        if child.is_some() || !hangs {
            let _ = timeout(LAST_WORDS, futures_util::future::join(answers, errors)).await;
        }
        let how = match (exit, &child) {
            _ if hangs => format!("no answer in {}", text::duration(self.common.timeout)),
            (Some(exit), _) => format!("the worker ended with {exit}"),
            (None, Some(_)) => "the worker closed its output".into(),
            (None, None) => "the connection was lost".into(),
        };
        let never_started = child.is_some() && read == 0 && (oldest.is_some() || began.elapsed() < BOOT_TIME);
        self.settle(&how, oldest.filter(|_| hangs), read, never_started, &tail.lock())
    }

    fn slot(&self) -> MappedMutexGuard<'_, Slot> {
        MutexGuard::map(self.common.pool.lock(), |pool| &mut pool.slots[self.index])
    }

    fn bytes_read(&self, unread: &Unread) -> u64 {
        self.slot().written.saturating_sub(unread.bytes().unwrap_or(0))
    }

    /// Returns if the input breaks. At a stop it closes it, and leaves the worker to exit.
    async fn write(&self, mut input: impl AsyncWrite + Unpin) {
        let (has_lines, mut lines) = (self.slot().has_lines.clone(), Vec::new());
        while !self.common.pool.lock().is_stopping {
            has_lines.notified().await;
            std::mem::swap(&mut self.slot().unwritten, &mut lines);
            let mut rest = &lines[..];
            while !rest.is_empty() {
                let Ok(written @ 1..) = input.write(rest).await else { return };
                rest = &rest[written..];
                self.slot().written += written as u64;
            }
            lines.clear();
            lines.shrink_to(KEPT_BUFFER);
        }
        let _ = input.shutdown().await;
        drop(input);
        std::future::pending().await
    }

    /// Returns when the output ends.
    async fn read(&self, output: impl AsyncRead + Unpin) {
        let (Common { pool, log, .. }, mut goes_on) = (self.common, true);
        let mut reader = LineReader::new(output, MAX_LINE);
        while goes_on {
            goes_on = reader.fill().await;
            log.pace().await;
            let has_plenty = {
                let (now, mut pool) = (Instant::now(), pool.lock());
                reader.lines(|line| self.take_line(now, line, &mut pool));
                pool.deal();
                pool.slots[self.index].given.len() >= PLENTY
            };
            if has_plenty { sleep(GATHER).await } else { tokio::task::consume_budget().await }
        }
    }

    fn take_line(&self, now: Instant, line: &[u8], pool: &mut Pool) {
        let Common { log, meanings, strays, hints, .. } = self.common;
        match Reply::parse(&String::from_utf8_lossy(line)) {
            Ok(Some(reply)) => match pool.take(now, self.index, &reply.id) {
                Some(done) => done(reply.answer(meanings)),
                None if strays.is_due() => {
                    let id = text::harmless(text::clip(&reply.id, 256));
                    warn!(id, "a worker's answer is ignored: it does not have that message, or has answered it before");
                }
                None => {}
            },
            Ok(None) => log.print("stdout", line),
            Err(why) => {
                log.print("stdout", line);
                pool.slots[self.index].bad_answer = Some(why);
                if hints.is_due() {
                    warn!("{BAD_ANSWER}: {why}");
                }
            }
        }
    }

    /// Returns when the worker has had its oldest message for too long.
    async fn watch(&self, unread: &Unread, probation: Duration) {
        let (Common { pool, timeout, hints, has_room, .. }, is_busy) = (self.common, self.slot().is_busy.clone());
        sleep(probation).await;
        self.slot().is_up = true;
        pool.lock().trouble = None;
        let mut has_begun = false;
        loop {
            pool.lock().deal();
            has_room();
            loop {
                while self.slot().given.is_empty() {
                    is_busy.notified().await;
                }
                sleep(LOOK_EVERY).await;
                let has_answered = pool.lock().has_answered;
                let (now, read, mut slot) = (Instant::now(), self.bytes_read(unread), self.slot());
                if read > 0 && !std::mem::replace(&mut has_begun, true) && unread.bytes().is_some() {
                    slot.oldest_since = slot.oldest_since.max(now - LOOK_EVERY);
                }
                let waited = if slot.given.is_empty() { Duration::ZERO } else { now - slot.oldest_since };
                if waited >= if has_begun { *timeout } else { BOOT_TIME.max(*timeout) } {
                    return;
                }
                if read < slot.written || slot.given.is_empty() {
                    continue;
                }
                if !has_answered && slot.bad_answer.is_none() && waited >= HINT_AFTER && hints.is_due() {
                    warn!("a worker is slow, or silent: {FLUSH}");
                }
                let silence = slot.last_active().map_or(Duration::ZERO, |last| now - last);
                if slot.given.len() >= slot.window.size && slot.window.is_silent(silence) {
                    break;
                }
            }
        }
    }

    /// Answers for what it had. `hung_on` is the offset of that message, and it had `read` so many bytes.
    fn settle(&self, how: &str, hung_on: Option<u64>, read: u64, never_started: bool, tail: &Tail) -> End {
        let mut pool = self.common.pool.lock();
        let fresh = Slot::new(pool.slots[self.index].window.anew());
        let Slot { given, last_answer, bad_answer, .. } = std::mem::replace(&mut pool.slots[self.index], fresh);
        let cause = match (hung_on, bad_answer) {
            (Some(_), _) if never_started => "the command does not read its standard input".into(),
            _ if never_started => tail.explain(&format!("the command cannot start ({how})")),
            (Some(_), Some(why)) => format!("{how}; {BAD_ANSWER}: {why}"),
            (Some(_), None) if !pool.has_answered => format!("{how}; {FLUSH}"),
            _ => how.to_owned(),
        };
        if !pool.is_stopping && !never_started && !given.is_empty() {
            warn!(worker = self.index + 1, messages = given.len(), "{cause}; the worker is replaced");
        }
        let error = if hung_on.is_some() { cause.clone() } else { format!("{how}\n{}", tail.text()).trim_end().into() };
        let answer =
            |outcome| Answer { summary: Some(cause.as_str().into()), ..Answer::without_status(outcome, &error) };
        // One that handles many at once may have been stopped by any of them, unless it went on answering.
        let was_alive = last_answer.is_some_and(|last| last.elapsed() < self.common.timeout / 10);
        let is_certain = was_alive || given.iter().filter(|message| message.offset < read).count() == 1;
        for message in given {
            (message.done)(match hung_on {
                _ if message.offset >= read => Answer::not_tried(),
                Some(offset) if is_certain && offset == message.offset => answer(Outcome::TimedOut),
                Some(_) if !is_certain => {
                    pool.suspect(message.id);
                    Answer::not_tried()
                }
                Some(_) => Answer::not_tried(),
                None => Answer { circumstance: Some(Circumstance::Crash), ..answer(Outcome::Lost) },
            });
        }
        if never_started { End::NeverStarted(cause) } else { End::Ended { has_answered: last_answer.is_some() } }
    }
}
