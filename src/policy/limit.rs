//! How many requests may be in flight.
//!
//! The limit follows overload, not errors or latency: a rule that cuts on
//! those collapses when a few messages are bad, or when handler times vary.
//! It starts small and doubles each round, a round being one limit's worth of
//! answers. After the first cut it gains one a round, and waits longer before
//! it tries the level that was last refused. Where a round would take minutes,
//! it also doubles when the app has taken all requests and says nothing.

use std::time::{Duration, Instant};

use super::learned_rate::LearnedRate;

const START: usize = 4;
/// With a quick handler the limit would be at its maximum before the first refusal, and all of it be refused.
const DOUBLING: Duration = Duration::from_millis(10);
/// Accepted answers between two tries of a refused level, beyond four rounds. It keeps refusals near 2%.
const BETWEEN_TRIES: usize = 40;
/// A level accepted this often is not beyond the app's workers.
const PROOF: usize = 4;
/// An app that has no worker for a request says so well within this time.
const SILENCE: Duration = Duration::from_millis(1500);
/// Some keys may hang, and the others are not to wait for that.
const SILENCE_AMONG_KEYS: Duration = Duration::from_millis(150);
/// Under a shorter timeout, the rounds are quick enough.
const LONG_TIMEOUT: Duration = Duration::from_secs(10);

/// When a request was sent, and how many were then in flight, itself included.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub at: Instant,
    pub level: usize,
}

#[derive(Debug)]
pub struct Limit {
    max: usize,
    starts_at_max: bool,
    slow: Duration,
    began: Instant,
    current: usize,
    /// The level that was last too much. Until there is one, the limit doubles.
    ceiling: Option<usize>,
    /// The last cut: its time, and the limit before it.
    cut: Option<(Instant, usize)>,
    /// Answers that count towards the next raise.
    accepted: usize,
    /// The highest level accepted since the last cut, and how often.
    proven: (usize, usize),
    /// When a request last succeeded that had taken over half the timeout.
    last_slow: Option<Instant>,
    fastest: Duration,
    /// When the app last answered, and how long that answer took.
    last_answer: (Instant, Duration),
    has_timed_out: bool,
    /// Requests timed out while others were slow: the app queues what it has no worker for.
    overrun: bool,
    /// The limit before the refusals that have cut it since it last stood at that.
    before_refusals: Option<usize>,
    pub learned_rate: LearnedRate,
}

impl Limit {
    pub fn new(now: Instant, max: usize, timeout: Duration, starts_at_max: bool) -> Self {
        let current = if starts_at_max { max } else { max.min(START) };
        Self {
            max,
            starts_at_max,
            slow: timeout / 2,
            began: now,
            current,
            ceiling: None,
            cut: None,
            accepted: 0,
            proven: (0, 0),
            last_slow: None,
            fastest: Duration::MAX,
            last_answer: (now, Duration::ZERO),
            has_timed_out: false,
            overrun: false,
            before_refusals: None,
            learned_rate: LearnedRate::new(now),
        }
    }

    pub fn current(&self) -> usize {
        self.current
    }

    pub fn is_overrun(&self) -> bool {
        self.overrun
    }

    /// Whether even requests that succeeded were close to timing out, at that time or since.
    pub fn was_slow_near(&self, time: Instant) -> bool {
        self.last_slow.is_some_and(|last| last + 4 * self.slow >= time)
    }

    /// After an outage, what was learned during it says nothing of the app, unless too high a limit was its cause.
    pub fn restart(&mut self, now: Instant) {
        if !self.overrun {
            *self = Self {
                cut: Some((now, 0)),
                last_slow: self.last_slow,
                ..Self::new(now, self.max, self.slow * 2, self.starts_at_max)
            };
        }
    }

    /// For when the limit is reached, by a request sent at `last_sent`. Returns when to ask again, if ever.
    pub fn double_after_silence(&mut self, now: Instant, last_sent: Instant, among_keys: bool) -> Option<Instant> {
        let learns_otherwise = self.has_timed_out || (self.slow * 2 < LONG_TIMEOUT && !among_keys);
        if self.current == self.max || self.ceiling.is_some() || learns_otherwise {
            return None;
        }
        let silence = if among_keys { SILENCE_AMONG_KEYS } else { SILENCE };
        // An app that answers one after another is queueing them.
        let (answered, took) = self.last_answer;
        let due = (last_sent + silence).max(answered + silence.max(2 * took));
        if now >= due {
            self.current = self.max.min(2 * self.current);
        }
        Some(due).filter(|due| now < *due)
    }

    pub fn answered(&mut self, now: Instant, sent: Sent) {
        self.last_answer = (now, now - sent.at);
    }

    pub fn accepted(&mut self, now: Instant, sent: Sent) {
        let took = now - sent.at;
        self.answered(now, sent);
        self.learned_rate.accepted(now);
        self.fastest = self.fastest.min(took);
        if took > self.slow {
            self.last_slow = Some(now);
        }
        // It outlasted the timeout only because it was seen to wait in the app's queue.
        if took > 2 * self.slow && sent.level > 1 && !self.starts_at_max {
            return self.timed_out(now, sent);
        }
        if self.is_stale(sent) {
            return;
        }
        if sent.level >= self.proven.0 {
            self.proven = (sent.level, if sent.level == self.proven.0 { self.proven.1 + 1 } else { 1 });
        }
        // A job that is as slow at any level is not waiting for a worker.
        if took > self.slow && took > self.fastest * 3 / 2 {
            self.accepted = 0;
            return;
        }
        if sent.level * 2 < self.current {
            return;
        }
        self.accepted += 1;
        let needed = match self.ceiling {
            None if self.current >= START << ((now - self.began).as_millis() / DOUBLING.as_millis()).min(16) => return,
            None => 1,
            Some(ceiling) if self.current + 1 == ceiling => BETWEEN_TRIES + 4 * self.current,
            Some(_) => self.current.div_ceil(2),
        };
        if self.accepted >= needed {
            self.accepted = 0;
            self.current = self.max.min(self.current + 1);
            self.overrun &= self.current < self.max;
            self.before_refusals = self.before_refusals.filter(|before| self.current < *before);
        }
    }

    pub fn refused(&mut self, now: Instant, sent: Sent) {
        if self.is_stale(sent) {
            return;
        }
        // An app that refuses a level that it has been taking is counting requests, not workers.
        if sent.level == 1 || (sent.level + 1, 0) < self.proven || (sent.level, PROOF) <= self.proven {
            self.learned_rate.refused(now);
        } else {
            self.before_refusals.get_or_insert(self.current);
            let below = (sent.level - 1).max(self.current / 2);
            self.cut_to(now, sent, (self.current * 4 / 5).min(below));
        }
    }

    pub fn timed_out(&mut self, now: Instant, sent: Sent) {
        (self.has_timed_out, self.before_refusals) = (true, None);
        self.overrun |= self.was_slow_near(now);
        if !self.is_stale(sent) {
            self.cut_to(now, sent, self.current / 2);
        }
    }

    /// The refusals were one message's own, so the app was not overloaded after all.
    pub fn undo_last_cut(&mut self) {
        self.learned_rate.lift();
        if let Some((_, before)) = &mut self.cut {
            self.current = self.current.max(std::mem::take(before));
        }
    }

    /// The refusals are selective, so no cut for them was of any use.
    pub fn undo_cuts(&mut self) {
        self.learned_rate.lift();
        if let Some(before) = self.before_refusals.take() {
            (self.current, self.ceiling) = (before, None);
        }
    }

    /// A request sent before the last cut tells of the old limit. That makes it one cut a round.
    fn is_stale(&self, sent: Sent) -> bool {
        self.cut.is_some_and(|(at, _)| sent.at < at)
    }

    fn cut_to(&mut self, now: Instant, sent: Sent, limit: usize) {
        self.cut = Some((now, self.current));
        self.current = limit.max(1);
        self.ceiling = Some(sent.level.max(2));
        self.accepted = 0;
        self.proven = (0, 0);
    }
}
