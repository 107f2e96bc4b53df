//! What to pull, and what to send next.

use std::time::{Duration, Instant};

use super::{Dispatcher, Phase, Request, Sent, State};

/// At most ten requests a second reach an app that is in trouble.
const PROBE_GAP: Duration = Duration::from_millis(100);
/// A busy app needs no new message to prove it, unless the ones in hand are the cause.
const FRESH_PROBE_GAP: Duration = Duration::from_secs(1);
/// Bounds the bookkeeping of small messages, which `REDRIVE_MEMORY` alone would not.
const MAX_WAITING: usize = 10_000;
/// A batch grows no further than this, which is what many HTTP servers accept by default.
const BATCH_BYTES: usize = 1 << 20;

impl<T> Dispatcher<T> {
    /// How many more messages there is work for, before subtracting what open pulls will bring.
    /// That is the free slots, and what the app clears in the `round_trip` of a pull.
    pub fn wanted(&mut self, now: Instant, round_trip: Duration) -> usize {
        let slots = self.limit.current() * self.rules.batch;
        if self.state() == State::Down
            || self.handing_back
            || now < self.pull_after
            || self.held.len() >= MAX_WAITING + slots
        {
            return 0;
        }
        if self.health.is_probing() {
            let due = self.state() != State::Busy || self.last_fresh.is_none_or(|last| now >= last + FRESH_PROBE_GAP);
            return usize::from(due && self.fresh.is_empty() && now >= self.send_after);
        }
        if self.isolating || !self.suspects.is_empty() {
            return 0;
        }
        let mut free = self.limit.current().saturating_sub(self.in_flight) * self.rules.batch;
        free += self.ahead.messages(now, round_trip).min(slots);
        if !self.again.is_empty() {
            // Retries take turns with new messages, so that a pile of bad ones starves nobody.
            free = free.saturating_sub(self.again.len()).max(self.rules.batch);
        }
        if let Some(rate) = &self.rate {
            free = free.min(rate.burst() + 1);
        }
        free.saturating_sub(self.fresh.len())
    }

    /// The next request that may go now. Call it until it returns `None`.
    pub fn next_request(&mut self, now: Instant) -> Option<Request> {
        self.wake = None;
        let probe = self.health.is_probing();
        let queued = self.fresh.len() + self.again.len() + self.suspects.len();
        let max = if probe { self.rules.concurrency } else { self.limit.current() };
        if self.state() == State::Down || self.in_flight >= max || self.isolating || (probe && self.probe_in_flight) {
            return None;
        }
        if queued == 0 {
            let fresh_due = self.last_fresh.map(|last| self.send_after.max(last + FRESH_PROBE_GAP));
            self.wake = fresh_due.filter(|due| probe && *due > now);
            return None;
        }
        let fresh = !self.fresh.is_empty() && (probe || self.fresh_has_turn || self.again.is_empty());
        let isolated = !self.suspects.is_empty() && !(probe && (fresh || !self.again.is_empty()));
        if isolated && self.in_flight > 0 {
            return None;
        }
        let earliest = self.earliest_send(probe);
        if now < earliest {
            self.wake = Some(earliest);
            return None;
        }

        let keys = self.gather(now, isolated, fresh, probe);
        if keys.is_empty() {
            return None;
        }
        self.in_flight += 1;
        self.isolating = isolated;
        self.probe_in_flight |= probe;
        self.fresh_has_turn = !fresh;
        self.last_sent = Some(now);
        if fresh {
            self.last_fresh = Some(now);
        }
        self.limit.pace.sent(now);
        Some(Request { keys, isolated, probe, sent: Sent { at: now, level: self.in_flight } })
    }

    fn earliest_send(&self, probe: bool) -> Instant {
        let spaced = self.last_sent.filter(|_| probe || self.health.is_refusing()).map(|last| last + PROBE_GAP);
        let paced = self.limit.pace.next_send().filter(|_| !probe);
        self.send_after.max(spaced.max(paced).unwrap_or(self.send_after))
    }

    /// Takes from the front of a queue what is there now. A batch never waits to fill.
    fn gather(&mut self, now: Instant, isolated: bool, fresh: bool, probe: bool) -> Vec<super::Key> {
        let queue = match (isolated, fresh) {
            (true, _) => &mut self.suspects,
            (_, true) => &mut self.fresh,
            _ => &mut self.again,
        };
        let mut keys = Vec::with_capacity(queue.len().min(self.rules.batch));
        let (mut share, mut bytes) = (None, 0);
        while let Some(held) = queue.front().and_then(|key| self.held.get_mut(key)) {
            bytes += held.arrival.batch_bytes;
            // The halves of a split batch stay apart from other messages.
            let share = *share.get_or_insert(held.share);
            if !keys.is_empty() && (probe || held.share != share || keys.len() >= share || bytes > BATCH_BYTES) {
                break;
            }
            if let Some(Err(permit_at)) = self.rate.as_mut().map(|rate| rate.take(now)) {
                self.wake = Some(permit_at);
                break;
            }
            held.phase = Phase::InFlight;
            keys.extend(queue.pop_front());
        }
        keys
    }
}
