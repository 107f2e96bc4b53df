//! Which of a key's ready messages move to the retry queue, untried and at no cost, and until when.

use std::time::{Duration, Instant};

use super::MessageId;
use super::attempts::jittered;
use super::key_health::KeyHealth;
use super::key_queues::{KeyQueue, KeyQueues};
use super::placement::{LONG_FREE_WAIT, WORTH_MOVING};

/// A key that is out keeps so many here, to be probed with.
const KEPT: usize = 4;
/// One that is only slow, or held by a limit, keeps what it sends in this time.
const KEPT_FOR: Duration = Duration::from_secs(1);
/// Where nobody knows when a key will go on, its messages wait half as long as it has been stuck, within these bounds.
const UNKNOWN_WAITS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
const LONGEST_BOOKING: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub struct Pressure {
    /// Half of the window, or of the memory, is taken.
    pub is_crowded: bool,
    /// The app could take more, if only other keys' messages could be pulled.
    pub has_idle_slots: bool,
    pub batch: usize,
}

/// Each with its due time.
pub fn overflow(
    now: Instant,
    keys: &mut KeyQueues,
    health: &KeyHealth,
    pressure: Pressure,
    random: &mut fastrand::Rng,
) -> Vec<(MessageId, Instant)> {
    let (rate, mut moves) = (keys.rules().rate, Vec::new());
    let least = if pressure.is_crowded { WORTH_MOVING } else { LONG_FREE_WAIT };
    for (key, queue) in keys.iter_mut().filter(|(_, queue)| queue.len() > 0) {
        let oldest_first = queue.retries.iter().chain(&queue.new).copied();
        if let Some(until) = health.paused_until(now, key).filter(|until| *until > now + least) {
            moves.extend(oldest_first.map(|id| (id, until)));
        } else if let Some(began) = health.outage(now, key).filter(|began| pressure.is_crowded || now > *began + least)
        {
            let surplus = oldest_first.take(queue.len().saturating_sub(KEPT));
            moves.extend(surplus.map(|id| (id, now + jittered(unknown_wait(now - began), random))));
        } else if pressure.is_crowded && pressure.has_idle_slots {
            book(now, queue, rate.unwrap_or_default(), pressure.batch, &mut moves);
        }
    }
    moves
}

/// They fall due at twice the key's pace, so that it is never left idle.
fn book(now: Instant, queue: &mut KeyQueue, rate: Duration, batch: usize, moves: &mut Vec<(MessageId, Instant)>) {
    let silence = if queue.in_flight > 0 { now - queue.last_heard } else { Duration::ZERO };
    let gap = rate.max(queue.latency.max(silence).div_f64((queue.in_flight.max(1) * batch) as f64));
    let kept = (KEPT_FOR.div_duration_f64(gap) as usize).max(KEPT);
    if gap.is_zero() || queue.len() / 2 <= kept {
        return;
    }
    let latest = now + if silence > rate.max(2 * queue.latency) { unknown_wait(silence) } else { LONGEST_BOOKING };
    for id in queue.retries.iter().chain(&queue.new).skip(kept) {
        queue.booked_until = (queue.booked_until.max(now + KEPT_FOR / 2) + gap / 2).min(latest);
        moves.push((*id, queue.booked_until));
    }
}

fn unknown_wait(stuck_for: Duration) -> Duration {
    (stuck_for / 2).clamp(UNKNOWN_WAITS.0, UNKNOWN_WAITS.1)
}
